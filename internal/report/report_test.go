package report

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func fold(steps []string, events ...event.Event) *Report {
	r := New(steps)
	for _, e := range events {
		r.Add(e)
	}
	return r
}

func allowed(id int64, host string) event.Event {
	return event.Event{Connection: &event.Connection{ID: id, Host: host, Port: 443, Verdict: event.Allowed, Reason: event.ReasonRule}}
}

func denied(host string, reason event.Reason) event.Event {
	return event.Event{Lookup: &event.Lookup{Host: host, Verdict: event.Denied, Reason: reason}}
}

func TestEgressIsSummedAndDenialsNameTheirRule(t *testing.T) {
	r := fold(nil,
		allowed(1, "a.test"), event.Event{Closed: &event.Closed{ID: 1, Address: "x", BytesUp: 1, BytesDown: 10}},
		allowed(2, "a.test"), event.Event{Closed: &event.Closed{ID: 2, Address: "x", BytesUp: 2, BytesDown: 20}},
		allowed(3, "inside.test"), event.Event{Closed: &event.Closed{ID: 3, Refused: event.ReasonPrivate}},
		denied("b.test", event.ReasonNoRule),
		event.Event{Lookup: &event.Lookup{Host: "_http._tcp.b.test", Verdict: event.Denied, Reason: event.ReasonNoRule, Probe: true}},
		event.Event{Connection: &event.Connection{Host: "a.test", Port: 22, Verdict: event.Denied, Reason: event.ReasonPort}},
		allowed(4, "never-closed.test"), event.Event{Finished: &event.Outcome{Conclusion: event.Success}})
	var got []string
	for _, e := range r.Egress {
		got = append(got, fmt.Sprint(e.Target(), " ", e.Reason, " ", e.Count, e.BytesUp, e.BytesDown))
	}
	must.Equal(t, "egress", strings.Join(got, ", "),
		"a.test:443 rule 2 3 30, inside.test:443 private_address 1 0 0, b.test no_rule 1 0 0, a.test:22 port_not_allowed 1 0 0, never-closed.test:443 rule 1 0 0")
	must.Equal(t, "lines", r.AllowLines(), "egress:\n  allow:\n    - b.test\n    - a.test:22\n")
}

func TestStepsTakeTheJobsEnd(t *testing.T) {
	r := fold([]string{"a", "b", "c"},
		event.Event{StepStarted: &event.StepStarted{}}, event.Event{StepFinished: &event.StepFinished{}},
		event.Event{StepStarted: &event.StepStarted{Index: 1}}, event.Event{Finished: &event.Outcome{Conclusion: event.TimedOut}})
	must.Equal(t, "result", fmt.Sprint(r.ExitCode, " ", r.Steps[0].Result(), ",", r.Steps[1].Result(), ",", r.Steps[2].Result()), "124 success,timed out,skipped")
	must.Equal(t, "an unknown conclusion", fold(nil, event.Event{Finished: &event.Outcome{}}).ExitCode, ExitRunner)
}

func TestA26CheckIsInertAndWithinLimits(t *testing.T) {
	const hostile = "HOSTILE ``` | @octo <img src=x> [a](http://example.test)\n```\n# HOSTILE \x1b[2J\u202e🔥"
	for _, size := range []int{1, 3000} {
		text := strings.Repeat(hostile, size)
		events := []event.Event{{Finished: new(event.Fault(event.CauseVMLost, text))}}
		for i := range size {
			events = append(events, denied(fmt.Sprint(hostile, i), event.ReasonBadName), denied(fmt.Sprint(strings.Repeat("abcdefghi.", 24), "x", i), event.ReasonNoRule),
				refused("GET", fmt.Sprint("/", i, hostile), event.ReasonPath), refused(hostile, "/", event.ReasonMethod),
				refused("GET", fmt.Sprint("/HOSTILE```|@octo<b>", strings.Repeat("`", 200), i), event.ReasonPath),
				fetched(fmt.Sprint(hostile, i), strings.Repeat("`", 300)), event.Event{Access: &event.Access{Credentials: []string{fmt.Sprint("HOSTILE", i)}}})
		}
		events = append(events, event.Event{Cache: &event.Cache{State: event.CacheHit, Commit: hostile, Reason: hostile, Skipped: slices.Repeat([]string{hostile}, size)}})
		events = append(events, allowed(1, "reached.test"), event.Event{Closed: &event.Closed{ID: 1, Error: hostile}})
		r := fold(slices.Repeat([]string{hostile}, size), events...)
		r.News = new(r.Since(fold(nil, withNPM)))
		must.Lack(t, strings.Join(slices.Concat(r.Troubles(), r.Used(), r.News.Lines()), ""), "\x1b", "\u202e", "\n")
		check := r.Check(Context{
			Branch: text, BaseBranch: text, Notes: slices.Repeat([]string{text}, min(size, 50)), LogTail: text,
			Difference: slices.Repeat([]string{hostile}, min(size, 100)),
		})

		must.Lack(t, check.Title, "HOSTILE")
		must.Contain(t, check.Summary, "| `reached.test", "host reached.test", "| Refused request", "cache hit")
		for _, part := range []string{check.Summary, check.Text} {
			must.Equal(t, "fits", len(part) < MaxCheckText-64 && utf8.ValidString(part), true)
			var html bytes.Buffer
			must.Do(t, goldmark.New(goldmark.WithExtensions(extension.GFM)).Convert([]byte(part), &html))
			must.Contain(t, html.String(), "HOSTILE")
			must.Lack(t, html.String(), "\x1b", "\u202e")
			must.Lack(t, regexp.MustCompile(`(?s)<code.*?</code>`).ReplaceAllString(html.String(), ""), "HOSTILE", "@octo", "<a ", "<h1", "raw HTML")
		}
	}
}
