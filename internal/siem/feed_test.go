package siem

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func kinds(lines []line) string {
	var all []string
	for _, l := range lines {
		all = append(all, strings.TrimSuffix(string(l.Kind)+":"+l.Type, ":"))
	}
	return strings.Join(all, " ")
}

func TestEveryKindOfLine(t *testing.T) {
	c := newCollector(t, nil)
	r := newRig(t, c.key())
	trigger := store.Trigger{Commit: store.Commit{RepositoryID: 1, HeadSHA: "abc"}, Repository: "acme/app", Author: 9, AuthorLogin: "octo"}
	id := must.Get(r.DB.Revise(t.Context(), trigger.Commit, store.QueueLimits{Repository: 1, Author: 1}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{{Trigger: trigger, Name: "test"}}}
	}))[0].ID
	sealed := r.write(id, denied("evil.example.test"))
	must.Do(t, r.Ledger.Act(t.Context(), ledger.Action{Actor: "unix:ops", Verb: "job.retry", Target: id}))
	must.Do(t, r.Ledger.LogRemoval(t.Context(), ledger.Removal{Job: id, Attempt: 1, Parts: []ledger.Part{ledger.Logs}, Reason: "old"}))
	must.Equal(t, "behind", r.status().Behind, 3)
	r.deliver()

	lines := c.of()
	must.Equal(t, "lines", kinds(lines),
		"event:job event:lookup event:finished event:teardown seal:seal seal:envelope finding:denied_egress action:job.retry removal checkpoint")
	ids := map[string]bool{}
	for _, l := range lines[:9] {
		must.Equal(t, l.ID, fmt.Sprint(l.Job, l.Repository, l.Commit, l.Author, l.AuthorID), id+"acme/appabcocto9")
		ids[l.ID] = true
	}
	must.Equal(t, "different ids", len(ids), 9)
	must.Equal(t, "the event", lines[1].Event.Lookup.Host, "evil.example.test")
	must.Equal(t, "the seal", *lines[4].Seal, seal{Digest: sealed.Seal.Digest, Events: 4, Conclusion: event.Success})
	must.Equal(t, "the envelope", record.DigestOf([]byte(lines[5].Envelope)), sealed.Seal.Digest)
	must.Equal(t, "the finding", lines[6].Finding.Host, "evil.example.test")
	tree := must.Get(lines[9].Checkpoint.Open(must.Get(r.Ledger.PublicKeys(t.Context()))[0].Public))
	must.Equal(t, "the checkpoint", fmt.Sprint(tree.Origin, tree.Size), lines[0].Ledger+"3")

	// A restart sends nothing again, and a resend has the same ids.
	r.write("next")
	r.deliver()
	must.Equal(t, "events", len(c.of(config.EventLines)), 4+3)
	must.Get(Control{r.Config, r.DB, r.Ledger, "main", "unix:ops"}.Resend(t.Context(), new(int64)))
	before := len(c.of())
	r.deliver()
	for _, l := range c.of()[before:][:9] {
		must.Equal(t, "seen before: "+l.ID, ids[l.ID], true)
	}
}

func TestDestinationsChooseAndDoNotWaitForEachOther(t *testing.T) {
	findings, late := newCollector(t, nil), newCollector(t, nil)
	down := newCollector(t, func(http.ResponseWriter, *http.Request, []byte) int { return http.StatusServiceUnavailable })
	r := newRig(t, findings.key())
	r.configure("audit: {siem: {main: {" + findings.key() + "kinds: finding}, down: {" + down.key() + "}, late: {" + late.key() + "from: now, kinds: seal}}}")
	r.write("old", denied("a.example.test"))
	r.start()
	must.Eventually(t, "a cursor", func() bool { _, begun, _ := r.DB.SIEMCursor(t.Context(), "late"); return begun })
	r.write("new", denied("b.example.test"))
	r.write("clean")
	r.awaitAll()
	must.Equal(t, "findings", kinds(findings.of()), "finding:denied_egress finding:denied_egress")
	must.Eventually(t, "the late one's", func() bool { return late.lacks([]string{"clean/1/seal"}) == "" })
	must.Equal(t, "the late one lacks", late.lacks([]string{"old/1/seal", "new/1/seal", "new/1/1"}), "old/1/seal new/1/1")
	must.Equal(t, "behind", must.Get(Statuses(t.Context(), r.Config, r.DB, r.Ledger))[1].Behind, 3)
}

func TestFindingsWaitForTheIndex(t *testing.T) {
	c := newCollector(t, nil)
	r := newRig(t, c.key()+"kinds: finding")
	r.index = 0
	r.seal("a", denied("a.example.test"))
	r.start()
	r.awaitError("search index")
	must.Equal(t, "behind", r.status().Behind, 1)
	must.Do(t, r.Index.CatchUp(t.Context()))
	r.awaitAll()
	must.Equal(t, "findings", len(c.of()), 1)
}

func TestCheckpointsFollowNewEntries(t *testing.T) {
	c := newCollector(t, nil)
	r := newRig(t, c.key()+"kinds: checkpoint")
	r.checkpoint = 0
	stop := r.start()
	must.Eventually(t, "the first", func() bool { return len(c.of()) > 0 })
	r.write("a")
	r.awaitAll()
	stop()
	must.Equal(t, "checkpoints", len(c.of()), 2)
	r.heartbeat = 0
	r.start()
	must.Eventually(t, "heartbeats", func() bool { return len(c.of()) > 4 })
}

func TestADamagedRecordHoldsUpNoOther(t *testing.T) {
	c := newCollector(t, nil)
	r := newRig(t, c.key())
	for _, id := range []string{"spoilt", "vanished", "retired", "whole"} {
		r.write(id, saying("fine"))
	}
	events := joblog.Of(r.dir, "spoilt", 1).Events()
	must.Write(t, events, strings.Replace(string(must.Get(os.ReadFile(events))), `"fine"`, "\x00", 1))
	must.Do(t, r.Ledger.LogRemoval(t.Context(), ledger.Removal{Job: "retired", Attempt: 1, Parts: []ledger.Part{ledger.Events}}))
	must.Do(t, errors.Join(os.RemoveAll(r.dir+"/jobs/vanished"), os.RemoveAll(r.dir+"/jobs/retired")))
	r.deliver()
	must.Equal(t, "lacks", c.lacks([]string{"spoilt/1/1", "spoilt/1/2", "spoilt/1/3", "vanished/1/seal", "retired/1/seal", "whole/1/4"}), "spoilt/1/1 spoilt/1/2 spoilt/1/3")
	var gaps []string
	for _, l := range c.of(gapLines) {
		gaps = append(gaps, l.Job)
	}
	must.Equal(t, "gaps", fmt.Sprint(gaps), "[spoilt vanished]")
	must.Contain(t, r.status().Trouble(), "from 2 of the ledger's entries", "not those that were sealed")
}

func (c *collector) gaps() (all string) {
	for _, l := range c.of(gapLines) {
		all += l.Job + ": " + strings.TrimSuffix(l.Gap.Reason, "; see `firebreak audit check`") + "\n"
	}
	return all
}

func edit(t testing.TB, path, from, to string) {
	must.Write(t, path, strings.Replace(string(must.Get(os.ReadFile(path))), from, to, 1))
}

func TestOnlySealedEventsAreSent(t *testing.T) {
	c := newCollector(t, nil)
	r := newRig(t, c.key()+"kinds: event")
	r.write("edited", saying("fine"))
	r.write("resealed")
	for _, id := range []string{"old", "lost"} {
		dir := records.Begin(t, r.dir, event.Job{ID: id, Attempt: 1})
		must.Write(t, dir.Events(), `{"time":"2026-03-01T12:00:00Z","limit":{"message":"unchained"}}`+"\n")
		must.Get(r.Ledger.Seal(t.Context(), event.Job{ID: id, Attempt: 1}, "old"))
	}
	edit(t, joblog.Of(r.dir, "edited", 1).Events(), "fine", "fake")
	edit(t, joblog.Of(r.dir, "resealed", 1).Seal(), "{", "{ ")
	must.Do(t, os.Remove(joblog.Of(r.dir, "lost", 1).Events()))
	r.deliver()
	must.Equal(t, "gaps", c.gaps(), `edited: the record's events are not those that were sealed
resealed: the record's seal is not the one that the ledger has
lost: the record's events.jsonl cannot be read: no such file or directory
`)
	must.Equal(t, "events", len(c.of(config.EventLines)), 1)
	must.Equal(t, "lacks", c.lacks([]string{"old/1/1"}), "")
}

func TestEventsThatChangeWhileTheyAreSentGetANotice(t *testing.T) {
	var r *rig
	c := newCollector(t, func(http.ResponseWriter, *http.Request, []byte) int {
		edit(t, joblog.Of(r.dir, "a", 1).Events(), "fine", "fake")
		return http.StatusOK
	})
	r = newRig(t, c.key()+"kinds: event, batch: 8KiB, max_line: 4KiB")
	r.write("a", append(many(100), saying("fine"))...)
	r.deliver()
	must.Equal(t, "gaps", c.gaps(), "a: the record's events are not those that were sealed\n")
}

func TestAnUnreadableRecordGetsANoticeAndCanBeSentOnceMended(t *testing.T) {
	c := newCollector(t, nil)
	r := newRig(t, c.key())
	for _, id := range []string{"a", "b", "whole"} {
		r.write(id)
	}
	paths := []string{joblog.Of(r.dir, "a", 1).Events(), joblog.Of(r.dir, "b", 1).Seal()}
	for _, path := range paths {
		must.Do(t, errors.Join(os.Rename(path, path+".away"), os.Mkdir(path, 0o700)))
	}
	r.deliver()
	must.Equal(t, "gaps", c.gaps(), "a: the record's events.jsonl cannot be read: is a directory\nb: the record's seal.json cannot be read: is a directory\n")
	must.Equal(t, "lacks", c.lacks(r.want), "a/1/1 a/1/2 a/1/3 b/1/1 b/1/2 b/1/3 b/1/envelope")
	for _, path := range paths {
		must.Do(t, errors.Join(os.Remove(path), os.Rename(path+".away", path)))
	}
	must.Get(Control{r.Config, r.DB, r.Ledger, "main", "unix:ops"}.Resend(t.Context(), nil))
	r.deliver()
	must.Equal(t, "lacks", c.lacks(r.want), "")
}

func TestARecordThatCannotBeReadJustNowIsNotSkipped(t *testing.T) {
	r := newRig(t, "url: 'http://127.0.0.1:1'") // nothing is sent
	entry := r.write("a")
	s := &sender{Options: r.Options, Destination: r.Config.Audit.SIEM[0], room: 1 << 20}
	var limit syscall.Rlimit
	must.Do(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must.Do(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	sealErr, eventsErr := s.feed(t.Context(), entry), s.feedEvents(t.Context(), line{Subject: Subject{Job: "a", Attempt: new(1)}}, record.Statement{})
	must.Do(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	must.Equal(t, "the seal is tried again", errors.Is(sealErr, syscall.EMFILE), true)
	must.Equal(t, "the events are tried again", errors.Is(eventsErr, syscall.EMFILE), true)
	must.Equal(t, "lines", len(s.batch), 0)
}

func TestALedgerThatHasBecomeShorterIsSentAgain(t *testing.T) {
	c := newCollector(t, nil)
	r := newRig(t, c.key())
	r.write("a")
	must.Do(t, r.DB.BeginSIEM(t.Context(), "main", 50))
	r.start()
	must.Eventually(t, "its lines", func() bool { return c.lacks(r.want) == "" })
}

// hostile tries to end a JSON string, a line and a syslog frame, and to begin others.
const hostile = "\"}\n{\"id\":\"forged\"}\r\n\x00 45 <108>1 - - firebreak - finding - {\"id\":\"forged\"}\u2028\u0085\u202e\x1b[2J\x7f"

func FuzzLinesStayWholeAndOnOneLine(f *testing.F) {
	f.Add(hostile, uint16(0))
	f.Add(hostile, uint16(300))
	f.Add("\xff<é", uint16(2000))
	f.Fuzz(func(t *testing.T, words string, times uint16) {
		const limit = 4096 - framing
		words = strings.Repeat(words[:min(len(words), 200)], int(times%512)+1)
		job := event.Job{ID: "a", Name: words, Repository: words, Commit: words, Author: event.Account{Login: words}, Actions: &event.Actions{Pool: words, JobID: 71}}
		sent := line{Version: version, ID: "a/1/1", Kind: config.EventLines, Subject: subjectOf(job), Event: &record.Line{Event: saying(words)}}
		var in inbox
		for _, m := range must.Get(sent.messages(limit)) {
			if len(m.json) > limit || bytes.ContainsFunc(m.json, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) }) {
				t.Fatalf("%d bytes: %q", len(m.json), m.json)
			}
			in.store(t, m.json)
		}
		must.Equal(t, "lines", len(in.lines), 1)
		var want line
		must.Do(t, json.Unmarshal(must.Get(json.Marshal(sent)), &want))
		must.Equal(t, "GitHub's id of the job", in.lines[0].ActionsJob, 71)
		must.Equal(t, "the text", in.lines[0].Event.Limit.Message, want.Event.Limit.Message)
	})
}
