package ledger_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/secure-systems-lab/go-securesystemslib/signerverifier"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAnotherDSSELibraryVerifiesTheSeal(t *testing.T) {
	h := newHost(t)
	h.run("job", 1)
	f := unpack(h.export("job"))
	accepts := func(key record.PublicKey, e dsse.Envelope) bool {
		verifier := must.Get(signerverifier.NewED25519SignerVerifierFromSSLibKey(must.Get(signerverifier.LoadKey([]byte(key.PEM())))))
		_, err := must.Get(dsse.NewEnvelopeVerifier(verifier)).Verify(t.Context(), &e)
		return err == nil
	}
	var envelope dsse.Envelope
	must.Do(t, json.Unmarshal(f[record.SealFile], &envelope))
	must.Equal(t, "accepted", accepts(h.key(), envelope), true)
	must.Equal(t, "accepted under another key", accepts(newHost(t).key(), envelope), false)

	var statement struct {
		Type    string `json:"_type"`
		Subject []struct {
			Name   record.Name
			Digest map[string]string
		}
	}
	must.Do(t, json.Unmarshal(must.Get(envelope.DecodeB64Payload()), &statement))
	must.Equal(t, "types", envelope.PayloadType+" "+statement.Type, "application/vnd.in-toto+json https://in-toto.io/Statement/v1")
	must.Equal(t, "subjects", len(statement.Subject), 5)
	for _, s := range statement.Subject {
		must.Equal(t, string(s.Name), s.Digest["sha256"], record.DigestOf(f[s.Name]).Hex())
	}
	envelope.Payload = "IC" + envelope.Payload[2:]
	must.Equal(t, "accepted with another payload", accepts(h.key(), envelope), false)
}

func TestEachKeyServesWhoeverHoldsIt(t *testing.T) {
	h := newHost(t)
	daemon := h.again()
	first := h.key()
	daemon.run("early", 0)
	oldExport := h.export("early")
	second := must.Get(h.Rotate(t.Context(), "unix:op", false))
	daemon.run("late", 0)
	third := must.Get(h.Rotate(t.Context(), "unix:op", false))
	if !h.config.Fleet() {
		must.Equal(t, "mode", must.Get(os.Stat(h.keyFile())).Mode(), 0o600)
	}

	for _, c := range []struct {
		job     string
		keys    []record.PublicKey
		warning string
	}{
		{"early", []record.PublicKey{third}, ""},
		{"early", []record.PublicKey{third, second, first}, ""},
		{"late", []record.PublicKey{third}, ""},
		{"early", []record.PublicKey{first}, "replaced by " + string(third.ID())},
		{"early", []record.PublicKey{second}, "replaced by"},
		{"late", []record.PublicKey{second}, "replaced by"},
	} {
		v := verify(h.export(c.job), c.keys...)
		is(t, v, record.Valid, "")
		must.Equal(t, "key", v.Key, c.keys[0].ID())
		must.Equal(t, "warned", len(v.Warnings) > 0, c.warning != "")
		must.Contain(t, fmt.Sprint(v.Warnings), c.warning)
	}
	v := verify(h.export("late"), first)
	is(t, v, record.Invalid, "get the present key")
	must.Equal(t, "the key to get", v.NeedsKey, third.ID())
	is(t, verify(oldExport, third), record.Invalid, "a new export")
	must.Contain(t, fmt.Sprint(verify(oldExport, third, second, first).Warnings), "only an older one of the keys")

	must.Do(t, h.LogRemoval(t.Context(), ledger.Removal{Job: "early", Attempt: 1, Parts: []ledger.Part{ledger.Logs}}))
	is(t, verify(h.export("early"), third), record.Valid, "")
	is(t, verify(h.export("early"), first), record.Invalid, "only a later key, "+string(third.ID()))

	rotation := must.Get(h.Entries(t.Context(), 1, 1))[0].Action
	must.Equal(t, "logged", *rotation, ledger.Action{Actor: "unix:op", Verb: "key.rotate", Target: string(second.ID()), Detail: "replaces " + string(first.ID())})
	keys := must.Get(h.PublicKeys(t.Context()))
	must.Equal(t, "keys", len(keys) == 3 && keys[0].Retired.IsZero() && keys[2].Public == first && keys[2].Retired.Equal(keys[1].Created), true)
	must.Equal(t, "problems", h.problems(), "")
}

func TestAStolenOldKeyVouchesForNoNewOne(t *testing.T) {
	h := newHost(t)
	h.run("job", 0)
	old, thief := h.key(), h.clone()
	defer thief.Close()
	present := must.Get(h.Rotate(t.Context(), "unix:op", false))

	thief.run("forged", 0)
	is(t, verify(thief.export("forged"), present), record.Invalid, "not signed by the key given")
	must.Get(thief.Rotate(t.Context(), "unix:op", false))
	thief.run("forged-later", 0)
	is(t, verify(thief.export("forged-later"), present, old), record.Invalid, "not signed by the key given")
	must.Contain(t, h.problems(record.Anchor{Name: "theirs", Checkpoint: must.Get(thief.Checkpoint(t.Context()))}), "none of this ledger's keys has signed theirs")

	// Nor can a key be slipped in without an entry.
	public := must.Get(thief.key().MarshalText())
	tree := must.Get(must.Get(h.Checkpoint(t.Context())).Tree())
	h.sql(`INSERT INTO keys (number, public, created, checkpoint) VALUES (3, ?, 0, ?)`, string(public), string(must.Get(tree.Sign(thief.privateKey()))))
	must.Contain(t, h.problems(), "no entry logs the rotation to key "+string(thief.key().ID()))
}

func TestALostKeyIsNeverReplacedSilently(t *testing.T) {
	h := newHost(t)
	h.run("job", 0)
	old := h.key()
	must.Do(t, os.Remove(h.keyFile()))
	h = h.again()
	_, err := h.Seal(t.Context(), jobOf("next"), "")
	must.Fail(t, err, "`firebreak audit key rotate --lost`")
	must.Write(t, h.keyFile(), string(must.Get(os.ReadFile(newHost(t).keyFile()))))
	must.Fail(t, h.Act(t.Context(), cancel), "does not hold key "+string(old.ID()))
	_, err = h.Rotate(t.Context(), "unix:op", false)
	must.Fail(t, err, "is lost")
	must.Contain(t, h.problems(), "is lost")
	is(t, verify(h.export("job"), old), record.Valid, "")

	present := must.Get(h.Rotate(t.Context(), "unix:op", true))
	must.Contain(t, must.Get(h.Entries(t.Context(), 1, 1))[0].Action.Detail, "which was lost")
	h.run("later", 0)
	is(t, verify(h.export("job"), old), record.Valid, "")
	is(t, verify(h.export("job"), present), record.Valid, "")
	must.Equal(t, "problems", h.problems(), "")
}

func TestARotationThatIsCutShortLeavesAKey(t *testing.T) {
	h := newHost(t)
	next, old := h.keyFile()+".next", string(must.Get(os.ReadFile(h.keyFile())))
	must.Write(t, next, "a key that the ledger never named")
	must.Do(t, h.Act(t.Context(), cancel))
	made := must.Get(h.Rotate(t.Context(), "unix:op", false))

	must.Do(t, os.Rename(h.keyFile(), next))
	must.Write(t, h.keyFile(), old)
	must.Do(t, h.Act(t.Context(), cancel))
	must.Equal(t, "the key in place", record.PublicOf(h.privateKey()), made)
	must.Equal(t, "the old key is there", string(must.Get(os.ReadFile(h.keyFile()))) == old, false)
	must.Equal(t, "mode", must.Get(os.Stat(h.keyFile())).Mode(), 0o600)
}

func TestNobodyWritesWhileTheLedgerIsStill(t *testing.T) {
	h := newHost(t)
	other := must.Get(sql.Open("sqlite", filepath.Join(h.state, "audit", "ledger.db"))) // which does not wait for a lock
	defer other.Close()
	write := func([]byte) error {
		_, err := other.ExecContext(t.Context(), `UPDATE keys SET created = created`)
		return err
	}
	must.Fail(t, h.Still(t.Context(), write), "database is locked")
	must.Do(t, write(nil))
}
