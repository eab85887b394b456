package ledger_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

func linesOf(data []byte) [][]byte { return slices.Collect(bytes.Lines(bytes.Clone(data))) }

// rechain numbers and links lines anew, as a forger would.
func rechain(lines [][]byte) []byte {
	var file bytes.Buffer
	chain := record.NewChain(&file)
	for line, err := range record.Lines(bytes.NewReader(bytes.Join(lines, nil))) {
		if err != nil || chain.Append(line.Event, line.Step) != nil {
			panic("a line is no event")
		}
	}
	return file.Bytes()
}

// eventForgeries each change line i. All but the last leave every line an event.
var eventForgeries = []struct {
	name  string
	forge func(t *rapid.T, lines [][]byte, i int) [][]byte
}{
	{"edit", func(_ *rapid.T, lines [][]byte, i int) [][]byte {
		lines[i] = bytes.Replace(lines[i], []byte(`"time":"2026`), []byte(`"time":"2025`), 1)
		return lines
	}},
	{"drop", func(_ *rapid.T, lines [][]byte, i int) [][]byte { return slices.Delete(lines, i, i+1) }},
	{"cut", func(_ *rapid.T, lines [][]byte, i int) [][]byte { return lines[:i] }},
	{"reorder", func(t *rapid.T, lines [][]byte, i int) [][]byte {
		j := (i + rapid.IntRange(1, len(lines)-1).Draw(t, "distance")) % len(lines)
		lines[i], lines[j] = lines[j], lines[i]
		return lines
	}},
	{"duplicate", func(t *rapid.T, lines [][]byte, i int) [][]byte {
		return slices.Insert(lines, rapid.IntRange(0, len(lines)).Draw(t, "to"), lines[i])
	}},
	{"damage", func(t *rapid.T, lines [][]byte, i int) [][]byte {
		at := rapid.IntRange(0, len(lines[i])-1).Draw(t, "byte")
		if rapid.Bool().Draw(t, "cut there") {
			return append(lines[:i], lines[i][:at])
		}
		lines[i][at] ^= rapid.ByteRange(1, 255).Draw(t, "bits")
		return lines
	}},
}

func TestA16AnyChangeToTheEventsFailsAndIsNamed(t *testing.T) {
	h := newHost(t)
	var exports []files
	sizes := []int{0, 9, 60, 600}
	if testing.Short() {
		sizes = []int{0, 3, 9, 260}
	}
	for _, lookups := range sizes {
		id := fmt.Sprint("job", lookups)
		h.run(id, lookups)
		exports = append(exports, unpack(h.export(id)))
		is(t, verify(exports[len(exports)-1].pack(), h.key()), record.Valid, "")
	}
	key := h.key()
	for _, forgery := range eventForgeries {
		t.Run(forgery.name, rapid.MakeCheck(func(t *rapid.T) {
			f := maps.Clone(exports[rapid.IntRange(0, len(exports)-1).Draw(t, "job")])
			sealed := linesOf(f[record.EventsFile])
			forged := forgery.forge(t, linesOf(f[record.EventsFile]), rapid.IntRange(0, len(sealed)-1).Draw(t, "line"))
			rebuilt := forgery.name != "damage" && rapid.Bool().Draw(t, "rebuild the chain")
			if f[record.EventsFile] = bytes.Join(forged, nil); rebuilt {
				f[record.EventsFile] = rechain(forged)
			}
			first := int64(1)
			for i, line := range linesOf(f[record.EventsFile]) {
				if i == len(sealed) || !bytes.Equal(line, sealed[i]) {
					break
				}
				first++
			}
			v := verify(f.pack(rapid.Permutation(exportOrder).Draw(t, "order")...), key)
			// Of 608 events the seal marks every fourth. What leaves the chain whole is then narrowed down to the stretch between two.
			exact := len(sealed) <= 256 || !rebuilt && first < int64(len(linesOf(f[record.EventsFile])))
			last := max(v.Event, v.Through)
			switch {
			case v.Status != record.Invalid || v.TeardownConfirmed:
				t.Fatalf("a forgery passes: %+v", v)
			case first < v.Event || last < first || last-v.Event > 3 || exact && last != v.Event:
				t.Fatalf("event %d of %d is the first wrong one, but %d to %d are named: %s", first, len(sealed), v.Event, last, v.Problem)
			case !strings.Contains(v.Problem, fmt.Sprintf(" %d ", v.Event)):
				t.Fatalf("%q does not name event %d", v.Problem, v.Event)
			}
		}))
	}
}

func TestA16AnyOtherFileThatChangesFails(t *testing.T) {
	h := newHost(t)
	h.run("one", 2)
	h.run("two", 2)
	one, two, key := unpack(h.export("one")), unpack(h.export("two")), h.key()
	for _, name := range exportOrder {
		t.Run(string(name), rapid.MakeCheck(func(t *rapid.T) {
			f, data := maps.Clone(one), bytes.Clone(one[name])
			at := rapid.IntRange(0, len(data)-2).Draw(t, "byte")
			changes := []string{"swap", "cut", "add", "flip", "remove"}
			if name == record.ManifestFile {
				changes = []string{"swap", "cut", "remove"} // it is not signed, so its spacing may change
			} else if name.Part() == record.Artifacts {
				changes = changes[:4] // an export need not have them
			}
			switch rapid.SampledFrom(changes).Draw(t, "change") {
			case "swap":
				f[name] = two[name]
			case "cut":
				f[name] = data[:at]
			case "add":
				f[name] = append(data, '\n')
			case "flip":
				data[at] ^= rapid.ByteRange(1, 255).Draw(t, "bits")
				f[name] = data
			case "remove":
				delete(f, name)
			}
			v := verify(f.pack(rapid.Permutation(exportOrder).Draw(t, "order")...), key)
			named := name.Part() == record.Events || strings.HasPrefix(v.Problem, string(name)+" is ")
			if v.Status != record.Invalid || !named {
				t.Fatalf("%s: %s", v.Status, v.Problem)
			}
		}))
	}
}

func TestA16AForgedSealFails(t *testing.T) {
	h := newHost(t)
	before := h.clone()
	defer before.Close()
	shown := h.run("job", 3).Seal.Digest
	honest := unpack(h.export("job"))
	_, other, _ := ed25519.GenerateKey(nil)

	forger := newHost(t)
	forger.run("job", 0)
	v := verify(forger.export("job"), h.key())
	is(t, v, record.Invalid, "not signed by the key given")
	must.Equal(t, "what an unknown key says is not passed on", v.Predicate, nil)

	f := unpack(forger.export("job"))
	f.editManifest(func(m *record.Manifest) {
		m.Proofs = append(m.Proofs, m.Proofs[0])
		m.Proofs[1].Key = h.key()
	})
	is(t, verify(f.pack(), h.key()), record.Invalid, "the checkpoint is not signed by key")

	f = maps.Clone(honest)
	statement := must.Get(record.ReadSeal(f[record.SealFile]))
	f[record.SealFile] = must.Get(statement.Sign(other))
	is(t, verify(f.pack(), h.key()), record.Invalid, "signature is wrong")

	// The right key is not enough: a seal counts only if it is in the ledger.
	statement.Predicate.Sealed = created
	f[record.SealFile] = must.Get(statement.Sign(h.privateKey()))
	is(t, verify(f.pack(), h.key()), record.Invalid, "not the one in entry 0")
	f.editManifest(func(m *record.Manifest) {
		leaf := &m.Proofs[0].Entries[0].Leaf
		*leaf = strings.Replace(*leaf, string(shown), string(record.DigestOf(f[record.SealFile])), 1)
	})
	is(t, verify(f.pack(), h.key()), record.Invalid, "entry 0 is not in the ledger")
	f.editManifest(func(m *record.Manifest) { m.Proofs = nil })
	is(t, verify(f.pack(), h.key()), record.Invalid, "nothing proves")
	delete(f, record.SealFile)
	is(t, verify(f.pack(), h.key()), record.Incomplete, "nothing in it is signed")
	is(t, must.Get(record.Verify(bytes.NewReader(f.pack()), record.Trust{Keys: []record.PublicKey{h.key()}, Seal: shown})), record.Invalid, "the seal is missing")

	f = maps.Clone(honest)
	f.editManifest(func(m *record.Manifest) { m.Job = "another" })
	is(t, verify(f.pack(), h.key()), record.Invalid, "not that of the job")

	// Root on the host can make everything anew. Only what has left the host shows that.
	before.run("job", 0)
	trust := record.Trust{Keys: []record.PublicKey{h.key()}, Seal: shown}
	is(t, verify(before.export("job"), h.key()), record.Valid, "")
	is(t, must.Get(record.Verify(bytes.NewReader(before.export("job")), trust)), record.Invalid, "not the one expected")
	is(t, must.Get(record.Verify(bytes.NewReader(honest.pack()), trust)), record.Valid, "")
}

func TestASealIsNotTakenAtItsWord(t *testing.T) {
	for problem, lie := range map[string]func(*record.Predicate){
		"the seal calls the record whole, but the events end at event 1": func(p *record.Predicate) { p.Incomplete = "" },
		"the seal does not say what the events say":                      func(p *record.Predicate) { p.Outcome.ExitCode++ },
	} {
		h := newHost(t)
		if strings.Contains(problem, "whole") {
			records.Begin(t, h.state, jobOf("job"))
		} else {
			h.run("job", 0)
		}
		entry := must.Get(h.Seal(t.Context(), jobOf("job"), ""))
		statement, _, err := h.dir("job").Statement()
		must.Do(t, err)
		lie(&statement.Predicate)
		seal := must.Get(statement.Sign(h.privateKey()))
		must.Write(t, h.dir("job").Seal(), string(seal))
		entry.Seal.Digest = record.DigestOf(seal)
		h.rebuild([]ledger.Entry{entry}, true)
		is(t, verify(h.export("job"), h.key()), record.Invalid, problem)
	}
}

func TestA16AJobCannotVanish(t *testing.T) {
	const jobs = 5
	honest := newHost(t)
	var entries []ledger.Entry
	var kept [][]record.Anchor // what had left the host after each job
	for i := range jobs {
		id := fmt.Sprint("job", i)
		entries = append(entries, honest.run(id, 0))
		anchors := []record.Anchor{{Name: "the Check", Seal: entries[i].Seal.Digest}}
		for _, file := range [][]byte{
			[]byte(must.Get(honest.Checkpoint(t.Context()))), honest.export(id), honest.exportLog(), must.Get(os.ReadFile(honest.dir(id).Seal())),
		} {
			anchors = append(anchors, must.Get(record.ReadAnchor("a file", bytes.NewReader(file))))
		}
		kept = append(kept, anchors)
	}
	keys := []record.PublicKey{honest.key()}
	must.Equal(t, "problems of the honest ledger", honest.problems(slices.Concat(kept...)...), "")
	must.Equal(t, "its export", must.Get(record.VerifyLog(bytes.NewReader(honest.exportLog()), keys, slices.Concat(kept...))).Status, record.Valid)

	rapid.Check(t, func(r *rapid.T) {
		h := honest.clone()
		defer h.Close()
		gone := rapid.IntRange(0, jobs-1).Draw(r, "job")
		anchor := rapid.SampledFrom(slices.Concat(kept[gone:]...)).Draw(r, "anchor")
		rest := slices.Delete(slices.Clone(entries), gone, gone+1)
		way := rapid.SampledFrom([]string{"folder", "entry", "tail", "rebuilt", "signed", "signed tail", "sealed anew"}).Draw(r, "way")
		for i := gone; i < jobs; i++ {
			if i == gone && way != "entry" || strings.HasSuffix(way, "tail") {
				must.Do(t, os.RemoveAll(filepath.Dir(string(h.dir(entries[i].Seal.Job)))))
			}
		}
		switch way {
		case "entry":
			h.sql(`DELETE FROM entries WHERE position = ?`, gone)
		case "tail":
			h.sql(`DELETE FROM entries WHERE position >= ?`, gone)
		case "rebuilt", "signed":
			h.rebuild(rest, way == "signed")
		case "signed tail":
			h.rebuild(rest[:gone], true)
		case "sealed anew":
			h.rebuild(rest[:gone], true)
			for _, e := range rest[gone:] {
				must.Get(h.Seal(t.Context(), jobOf(e.Seal.Job), ""))
			}
		}
		// Whoever has the key can leave a ledger that agrees with itself.
		flawless := way == "signed tail" || way == "sealed anew" || way == "signed" && gone == jobs-1
		if alone := h.problems(); (alone == "") != flawless || way == "folder" && !strings.Contains(alone, entries[gone].Seal.Job) {
			r.Fatalf("without an anchor the problems are %q", alone)
		}
		if h.problems(anchor) == "" {
			r.Fatalf("the job has vanished unseen")
		}
		var log bytes.Buffer
		if way == "folder" || h.ExportLog(t.Context(), &log) != nil {
			return
		}
		v := must.Get(record.VerifyLog(&log, keys, []record.Anchor{anchor}))
		// Off the host a bare digest comes without the seal that names the history, and the verdict says so.
		if bare := anchor.Seal != "" && anchor.Before == nil; v.Status == record.Valid && (!bare || len(v.Warnings) == 0) {
			r.Fatalf("the job has vanished from the exported log unseen")
		}
	})
}

func TestA16AnyChangeToAnExportedLogFails(t *testing.T) {
	h := newHost(t)
	h.run("one", 0)
	must.Get(h.Rotate(t.Context(), "unix:op", false))
	h.run("two", 0)
	must.Do(t, h.LogRemoval(t.Context(), ledger.Removal{Job: "one", Attempt: 1, Parts: []ledger.Part{ledger.Logs}}))
	log, keys := h.exportLog(), []record.PublicKey{h.key()}
	v := must.Get(record.VerifyLog(bytes.NewReader(log), keys, nil))
	must.Equal(t, "verdict", fmt.Sprint(v.Status, v.Seals, v.Actions, v.Removals), "valid2 1 1")
	windows := "\ufeff" + strings.ReplaceAll(string(log), "\n", "\r\n") + "\r\n"
	must.Equal(t, "as Windows saves it", must.Get(record.VerifyLog(strings.NewReader(windows), keys, nil)).Status, record.Valid)
	retired := must.Get(h.PublicKeys(t.Context()))[1].Public
	must.Equal(t, "with the old key", must.Get(record.VerifyLog(bytes.NewReader(log), []record.PublicKey{retired}, nil)).NeedsKey, keys[0].ID())

	rapid.Check(t, func(t *rapid.T) {
		lines := linesOf(log)
		leaves, i := lines[1:], rapid.IntRange(0, len(lines)-2).Draw(t, "leaf")
		if forgery := rapid.IntRange(0, 4).Draw(t, "forgery"); forgery > 0 {
			leaves = eventForgeries[forgery].forge(t, leaves, i)
		} else {
			leaves[i][rapid.IntRange(0, len(leaves[i])-2).Draw(t, "byte")] ^= rapid.ByteRange(1, 255).Draw(t, "bits")
		}
		if v := must.Get(record.VerifyLog(bytes.NewReader(slices.Concat(lines[0], bytes.Join(leaves, nil))), keys, nil)); v.Status != record.Invalid {
			t.Fatalf("a forgery passes: %+v", v)
		}
	})
	extra := append(must.Get(json.Marshal(ledger.Entry{Index: 4, Action: &ledger.Action{Actor: "unix:op", Verb: "job.cancel"}})), '\n')
	must.Contain(t, fmt.Sprint(must.Get(record.VerifyLog(bytes.NewReader(slices.Concat(log, extra)), keys, nil)).Problems), "no checkpoint signs the entries from 4 on")
}

func TestA16ATornRecordIsIncomplete(t *testing.T) {
	h := newHost(t)
	h.run("job", 1)
	whole := unpack(h.export("job"))
	events, key := whole[record.EventsFile], h.key()
	others := must.Get(record.ReadSeal(whole[record.SealFile])).Files[1:]
	for size := range len(events) + 1 {
		if nearLineEnd := bytes.Contains(events[max(size-2, 0):min(size+2, len(events))], []byte("\n")); testing.Short() && !nearLineEnd && size%16 != 0 {
			continue
		}
		p := must.Get(record.Scan(bytes.NewReader(events[:size]))).Statement(jobOf("job"), others, "").Predicate
		if (p.Incomplete == "") != (size == len(events)) || p.Events != int64(bytes.Count(events[:size], []byte("\n"))) {
			t.Fatalf("torn at byte %d of %d, it has %d events and lacks %q", size, len(events), p.Events, p.Incomplete)
		}
	}
	n := 0
	rapid.Check(t, func(r *rapid.T) {
		n++
		id := fmt.Sprint("torn", n)
		h := host{h.Ledger, t, h.state, h.config}
		records.Begin(t, h.state, jobOf(id), append(activity(id, 1), ending...)...)
		size := must.Get(os.Stat(h.dir(id).Events())).Size()
		must.Do(t, os.Truncate(h.dir(id).Events(), size-rapid.Int64Range(1, size).Draw(r, "bytes lost")))
		var unsealed bytes.Buffer
		must.Do(t, h.ExportWith(t.Context(), &unsealed, id, 1, ledger.ExportOptions{Unsealed: true}))
		must.Get(h.Seal(t.Context(), jobOf(id), "the daemon died"))
		for _, v := range []record.Verdict{verify(unsealed.Bytes(), key), verify(h.export(id), key)} {
			if v.Status != record.Incomplete || v.TeardownConfirmed {
				r.Fatalf("%+v", v)
			}
		}
		// What there is of it is still protected, and it cannot be mended afterwards.
		f := unpack(h.export(id))
		f[record.EventsFile] = append(f[record.EventsFile], '\n')
		if v := verify(f.pack(), key); v.Status != record.Invalid {
			r.Fatalf("%+v", v)
		}
	})
}

func TestARecordThatIsSealedTwiceIsFound(t *testing.T) {
	h := newHost(t)
	entry := h.run("job", 0)
	h.rebuild([]ledger.Entry{entry, entry}, true)
	must.Contain(t, h.problems(), `attempt 1 of job "job" is sealed twice, in entries 0 and 1`)
}
