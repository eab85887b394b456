package ledger_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"database/sql"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

// host is a state folder with its ledger.
type host struct {
	*ledger.Ledger
	t      testing.TB
	state  string
	config *config.Config
}

// newHost has its ledger in PostgreSQL if the test's name says so. Its records are in the state folder all the same.
func newHost(t testing.TB) host {
	c := &config.Config{StateDir: t.TempDir()}
	if strings.Contains(t.Name(), "OnPostgreSQL") {
		c.Database.URL, c.Audit.KeySecretFile = newDatabase(t), records.KeySecretFile(t)
	}
	return openHost(t, c)
}

// newDatabase gives a benchmark one whose commits wait for the disk.
func newDatabase(t testing.TB) string {
	if _, measured := t.(*testing.B); measured {
		return postgres.NewServer(t, postgres.Options{Durable: true}).Database(t)
	}
	return postgres.New(t)
}

func openHost(t testing.TB, c *config.Config) host {
	l := must.Get(ledger.Open(t.Context(), c))
	t.Cleanup(func() { _ = l.Close() })
	return host{l, t, c.StateDir, c}
}

// again opens the ledger as another process would.
func (h host) again() host { return openHost(h.t, h.config) }

// clone copies the host as a backup would. The caller closes it.
func (h host) clone() host {
	c := *h.config
	c.StateDir = filepath.Join(h.t.TempDir(), "state")
	must.Do(h.t, os.CopyFS(c.StateDir, os.DirFS(h.state)))
	if c.Fleet() {
		schema := "clone_" + strings.ToLower(rand.Text())
		script := "CREATE SCHEMA " + schema + ";"
		for _, table := range []string{"state", "entries", "hashes", "keys"} {
			script += fmt.Sprintf("CREATE TABLE %[1]s.ledger_%[2]s (LIKE ledger_%[2]s INCLUDING ALL); INSERT INTO %[1]s.ledger_%[2]s TABLE ledger_%[2]s;", schema, table)
		}
		h.sql(script)
		c.Database.URL += "&search_path=" + schema
	}
	return host{must.Get(ledger.Open(h.t.Context(), &c)), h.t, c.StateDir, &c}
}

var created = time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)

func jobOf(id string) event.Job {
	return event.Job{ID: id, Attempt: 1, Name: "test", Created: created, Repository: "acme/app", PullRequest: 7, Commit: strings.Repeat("c", 40), Trust: "fork"}
}

// activity is that of a job with every kind of file, and this many lookups.
func activity(id string, lookups int) []event.Event {
	events := []event.Event{
		{Machine: &event.Machine{ID: id, Backend: "firecracker", Kernel: "sha256:k", Image: "sha256:i"}},
		{Console: &event.Console{Data: []byte("console of " + id + "\n")}},
		{StepStarted: &event.StepStarted{Name: "test"}},
		{Output: &event.Output{Data: []byte("log of " + id + "\n")}},
	}
	for i := range lookups {
		events = append(events, event.Event{Lookup: &event.Lookup{Host: fmt.Sprintf("h%d.example.test", i), Type: "A", Verdict: event.Denied, Reason: event.ReasonNoRule}})
	}
	events = append(events, event.Event{StepFinished: &event.StepFinished{}})
	events = append(events, records.Blob(event.Artifacts, []byte("artifacts of "+id))...)
	return append(events, records.Blob(event.JUnit, []byte("junit of "+id))...)
}

func (h host) run(id string, lookups int) ledger.Entry {
	return records.Write(h.t, h.Ledger, h.state, jobOf(id), activity(id, lookups)...)
}

func (h host) dir(id string) joblog.Dir { return joblog.Of(h.state, id, 1) }

func (h host) key() record.PublicKey { return must.Get(h.PublicKeys(h.t.Context()))[0].Public }

func (h host) keyFile() string { return filepath.Join(h.state, "audit", "signing.key") }

func (h host) privateKey() ed25519.PrivateKey {
	var block *pem.Block
	must.Do(h.t, h.Still(h.t.Context(), func(key []byte) error {
		block, _ = pem.Decode(key)
		return nil
	}))
	return must.Get(x509.ParsePKCS8PrivateKey(block.Bytes)).(ed25519.PrivateKey)
}

func (h host) export(id string) []byte {
	var file bytes.Buffer
	must.Do(h.t, h.ExportWith(h.t.Context(), &file, id, 1, ledger.ExportOptions{Artifacts: true}))
	return file.Bytes()
}

func (h host) exportLog() []byte {
	var file bytes.Buffer
	must.Do(h.t, h.ExportLog(h.t.Context(), &file))
	return file.Bytes()
}

func (h host) problems(anchors ...record.Anchor) string {
	health := must.Get(h.Check(h.t.Context(), anchors...))
	must.Equal(h.t, "valid", health.Status == record.Valid, len(health.Problems) == 0)
	return strings.Join(health.Problems, "\n")
}

var (
	tableName = regexp.MustCompile(`(FROM|INTO|UPDATE) (entries|hashes|keys)\b`)
	blob      = regexp.MustCompile(`x'([0-9a-f]*)'`)
	functions = strings.NewReplacer("zeroblob(32)", "sha256('')", "unhex(replace(hex(leaf), '6F70', '6F71'))", "convert_to(replace(convert_from(leaf, 'UTF8'), 'op', 'oq'), 'UTF8')")
)

// sql changes the ledger behind its back. The statement is SQLite's.
func (h host) sql(statement string, args ...any) {
	var db *sql.DB
	if h.config.Fleet() {
		db = must.Get(database.Connect(h.t.Context(), h.config.Place()))
		statement = functions.Replace(blob.ReplaceAllString(tableName.ReplaceAllString(statement, "$1 ledger_$2"), `'\x$1'`))
	} else {
		db = must.Get(sql.Open("sqlite", filepath.Join(h.state, "audit", "ledger.db")+"?_pragma=synchronous(OFF)"))
	}
	defer db.Close()
	must.Get(db.ExecContext(h.t.Context(), statement, args...))
}

// rebuild makes the ledger hold just these entries, numbered anew. With sign, the forger has the key too.
func (h host) rebuild(entries []ledger.Entry, sign bool) {
	tree := must.Get(must.Get(h.Checkpoint(h.t.Context())).Tree())
	script := "DELETE FROM entries; DELETE FROM hashes;"
	var stored hashes
	for i, e := range entries {
		e.Index = int64(i)
		leaf := must.Get(json.Marshal(e))
		stored = append(stored, must.Get(tlog.StoredHashes(e.Index, leaf, stored))...)
		script += fmt.Sprintf("INSERT INTO entries VALUES (%d, x'%x', '%s', %d);", i, leaf, e.Seal.Job, e.Seal.Attempt)
	}
	for i, hash := range stored {
		script += fmt.Sprintf("INSERT INTO hashes VALUES (%d, x'%x');", i, hash[:])
	}
	if sign {
		tree.Size = int64(len(entries))
		tree.Root = must.Get(tlog.TreeHash(tree.Size, stored))
		script += fmt.Sprintf("UPDATE keys SET checkpoint = '%s';", must.Get(tree.Sign(h.privateKey())))
	}
	h.sql(script)
}

type hashes []tlog.Hash

func (s hashes) ReadHashes(positions []int64) (found []tlog.Hash, _ error) {
	for _, p := range positions {
		found = append(found, s[p])
	}
	return found, nil
}

// files is an export, unpacked.
type files map[record.Name][]byte

func unpack(export []byte) files {
	all := files{}
	for archive := tar.NewReader(must.Get(gzip.NewReader(bytes.NewReader(export)))); ; {
		h, err := archive.Next()
		if err != nil {
			return all
		}
		all[record.Name(h.Name)] = must.Get(io.ReadAll(archive))
	}
}

var exportOrder = append([]record.Name{record.ManifestFile, record.SealFile}, record.Covered...)

func (f files) pack(order ...record.Name) []byte {
	if order == nil {
		order = exportOrder
	}
	var members []record.Member
	for _, name := range order {
		if data, there := f[name]; there {
			members = append(members, record.MemberOf(name, data))
		}
	}
	var file bytes.Buffer
	if err := record.WriteArchive(&file, created, members...); err != nil {
		panic(err)
	}
	return file.Bytes()
}

func (f files) editManifest(edit func(*record.Manifest)) {
	var m record.Manifest
	if err := json.Unmarshal(f[record.ManifestFile], &m); err != nil {
		panic(err)
	}
	edit(&m)
	f[record.ManifestFile] = must.Get(json.Marshal(m))
}

func verify(export []byte, keys ...record.PublicKey) record.Verdict {
	return must.Get(record.Verify(bytes.NewReader(export), record.Trust{Keys: keys}))
}

func is(t testing.TB, v record.Verdict, status record.Status, problem string) {
	t.Helper()
	if v.Status != status || !strings.Contains(v.Problem, problem) {
		t.Errorf("the verdict is %s (%s), want %s (%s)", v.Status, v.Problem, status, problem)
	}
}
