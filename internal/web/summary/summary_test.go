package summary

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

var began = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// fileOf has the events 10 ms apart.
func fileOf(events []event.Event) *bytes.Reader {
	var file bytes.Buffer
	for i, e := range events {
		e.Time = began.Add(time.Duration(i) * 10 * time.Millisecond)
		_ = json.NewEncoder(&file).Encode(e)
	}
	return bytes.NewReader(file.Bytes())
}

func sum(t *testing.T, events ...event.Event) *Summary {
	s, file := New([]string{"one", "two"}), fileOf(events)
	must.Do(t, s.Extend(t.Context(), file, file.Size()))
	return s
}

func connect(id int, host string) event.Event {
	return event.Event{Connection: &event.Connection{ID: int64(id), Host: host, Port: 443, Verdict: event.Allowed, Reason: event.ReasonRule, Rule: "*.example.test"}}
}

func disconnect(id int) event.Event {
	return event.Event{Closed: &event.Closed{ID: int64(id), Protocol: event.TLS, Address: "192.0.2.1", BytesUp: 3, BytesDown: 50}}
}

func deny(host string) event.Event {
	return event.Event{Lookup: &event.Lookup{Host: host, Verdict: event.Denied, Reason: event.ReasonNoRule}}
}

func TestA26TheNetworkHasDenialsFirstAndAsText(t *testing.T) {
	inspected := connect(4, "mods.example.test")
	inspected.Connection.Inspected, inspected.Connection.Rule = true, ""
	s := sum(t,
		event.Event{StepStarted: &event.StepStarted{Index: 0}}, connect(1, "a.example.test"), event.Event{StepStarted: &event.StepStarted{Index: 1}}, disconnect(1),
		connect(2, "a.example.test"), deny("b.example.test"), deny("\x1b[2J\u202e\n"), event.Event{Lookup: &event.Lookup{Host: "probe", Verdict: event.Denied, Probe: true}},
		connect(3, "inside.example.test"), event.Event{Closed: &event.Closed{ID: 3, Refused: event.ReasonPrivate}},
		inspected, event.Event{Request: &event.Request{ID: 1, Connection: 4, Verdict: event.Allowed, Preset: "go", Credential: "mods"}},
		event.Event{Package: &event.Package{Request: 1, Preset: "go", Name: "m", Version: "v1"}}, event.Event{Package: &event.Package{Request: 1, Preset: "go", Name: "m", Version: "v1"}},
		event.Event{Request: &event.Request{ID: 2, Connection: 4, Host: "mods.example.test", Port: 443, Method: "PUT", Path: "/up", Verdict: event.Denied, Reason: event.ReasonReadOnly}},
		disconnect(4), event.Event{Drop: &event.Drop{Protocol: "udp", Address: "192.0.2.9", Port: 123, Packets: 5}},
	)
	n := s.Network(Circumstances{Running: true})
	var got strings.Builder
	for _, h := range n.Hosts {
		fmt.Fprintln(&got, h.ID, h.Host, h.Port, h.Reason, h.Steps, h.Count, h.Requests, h.Packages, h.BytesDown, h.Unseen, h.Rule+"|"+h.Allow)
		must.Equal(t, "the explanation", h.Explanation, h.Reason.Explain())
	}
	for _, m := range n.Timeline {
		fmt.Fprintln(&got, m.Host, m.Kind, m.Verdict, *m.Step, m.StartedAt.Sub(began), m.DurationMS, m.Open)
	}
	must.Equal(t, "the network", got.String(), `1 b.example.test 0 no_rule [1] 1 0 0 0 false |b.example.test
2 \x1b[2J\u202e\n 0 no_rule [1] 1 0 0 0 false |
4 inside.example.test 443 private_address [1] 1 0 0 0 false |
6 mods.example.test 443 read_only [1] 1 0 0 0 false |
7 192.0.2.9 123 not_tcp [1] 5 0 0 0 false |
0 a.example.test 443 rule [0 1] 2 0 0 50 true *.example.test|
5 mods.example.test 443 rule [1] 1 1 1 50 false preset: go|
0 connection allowed 0 10ms 20 false
0 connection allowed 1 40ms 0 true
1 lookup denied 1 50ms 0 false
2 lookup denied 1 60ms 0 false
4 connection denied 1 90ms 0 false
5 connection allowed 1 100ms 50 false
6 request denied 1 140ms 0 false
7 packet denied 1 160ms 0 false
`)
	must.Equal(t, "the totals", n.Totals, api.NetworkTotals{Hosts: 2, Connections: 3, Requests: 1, Denials: 9, Packages: 1, BytesUp: 6, BytesDown: 100})
	must.Equal(t, "the rest", fmt.Sprint(n.Credentials, len(n.Packages), n.Refused[0].Path), "[{mods 1}] 1/up")
	must.Contain(t, n.Allow, "- b.example.test\n", "PUT")
	must.Equal(t, "a connection that a crash left open", s.Network(Circumstances{}).Timeline[1].DurationMS, 120)
}

func TestAFloodIsBoundedAndCannotBuryADenial(t *testing.T) {
	var events []event.Event
	for i := range 3 * maxAllowedMarks {
		events = append(events, connect(i, fmt.Sprintf("h%d.example.test", i%(maxAllowedHosts+100))), disconnect(i))
	}
	events = append(events, deny("late.example.test"))
	for i := range 2 * maxDeniedMarks {
		events = append(events, deny(fmt.Sprintf("%d.%s", i%(maxDeniedHosts+50), strings.Repeat("x", 600))))
	}
	s := sum(t, events...)
	n := s.Network(Circumstances{})
	marked := n.LeftOut
	for _, m := range n.Timeline {
		marked += m.Count
	}
	must.Equal(t, "what is marked or said to be left out", marked, n.Totals.Connections+n.Totals.Denials)
	must.Equal(t, "the hosts", fmt.Sprint(len(n.Hosts), n.Hosts[0].Host, len(n.Hosts[1].Host)), fmt.Sprint(maxAllowedHosts+maxDeniedHosts, "late.example.test", maxField))
	if len(n.Timeline) > maxAllowedMarks+maxDeniedMarks || n.Totals.BytesDown != 50*3*maxAllowedMarks || s.Memory() > 4<<20 {
		t.Errorf("%d marks in %d bytes, and %+v", len(n.Timeline), s.Memory(), n.Totals)
	}
}

func TestReadingInPiecesIsReadingAtOnceAndAgreesWithTheReport(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var events []event.Event
		r, open := report.New(nil), []int{}
		for id, kind := range rapid.SliceOfN(rapid.IntRange(0, 5), 0, 3*markEvery).Draw(t, "events") {
			switch host := fmt.Sprintf("h%d.example.test", id%3); {
			case kind < 2:
				events, open = append(events, connect(id, host)), append(open, id)
			case kind == 2 || len(open) == 0:
				events = append(events, deny(host))
			case kind == 3:
				events, open = append(events, event.Event{Closed: &event.Closed{ID: int64(open[0]), Refused: event.ReasonPrivate}}), open[1:]
			default:
				events, open = append(events, disconnect(open[0])), open[1:]
			}
		}
		for range rapid.IntRange(0, 2*markEvery).Draw(t, "more") {
			events = append(events, event.Event{Usage: &event.Usage{}})
		}
		events = append(events, event.Event{Finished: &event.Outcome{Conclusion: event.Success}})
		file, whole, pieces := fileOf(events), New(nil), New(nil)
		for _, size := range append(rapid.SliceOfN(rapid.Int64Range(0, file.Size()), 0, 6).Draw(t, "sizes"), file.Size()) {
			_ = pieces.Extend(t.Context(), file, size)
		}
		if _ = whole.Extend(t.Context(), file, file.Size()); !reflect.DeepEqual(whole.Network(Circumstances{}), pieces.Network(Circumstances{})) {
			t.Fatal("they differ")
		}
		got, want := map[string]string{}, map[string]string{}
		for _, e := range events {
			r.Add(e)
		}
		for _, e := range r.Egress {
			want[fmt.Sprint(e.Host, e.Reason)] = fmt.Sprint(e.Count, e.BytesUp, e.BytesDown, e.Allow)
		}
		for _, h := range pieces.Network(Circumstances{}).Hosts {
			got[fmt.Sprint(h.Host, h.Reason)] = fmt.Sprint(h.Count, h.BytesUp, h.BytesDown, h.Allow)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		seq := int64(1)
		for from, limit := seq, rapid.IntRange(50, 200).Draw(t, "limit"); from != 0; {
			page := must.Get(pieces.Events(file, from, limit))
			for _, line := range page.Events {
				if line.Seq != seq || line.Time.Sub(began) != time.Duration(seq-1)*10*time.Millisecond {
					t.Fatalf("event %d is %+v", seq, line)
				}
				seq++
			}
			from = page.Next
		}
		if int(seq-1) != len(events) {
			t.Fatalf("the pages have %d of %d events", seq-1, len(events))
		}
	})
}

func FuzzEvents(f *testing.F) {
	f.Add(`{"step_started":{"index":1,"log_offset":-5}}` + "\n" + `{"connection":{"id":1,"verdict":"allowed"}}` + "\n" + `{"closed":{"id":1,"refused":"rule"}}` + "\n" +
		`{"guest_claim":{"processes":[{"command":["\u001b"]}]}}` + "\n" + `{"finished":{"message":"\u202e"}}` + "\n" + `{"phase":`)
	f.Fuzz(func(t *testing.T, events string) {
		s, file := New([]string{"one", "two"}), strings.NewReader(events)
		must.Do(t, s.Extend(t.Context(), file, file.Size()))
		must.Equal(t, "what was read", int(s.Bytes()), strings.LastIndexByte(events, '\n')+1)
		s.Attempt(Circumstances{})
		must.Get(s.Events(file, 1, 10))
		for _, p := range must.Get(Processes(t.Context(), file, file.Size(), s.Claims())).Processes {
			must.Lack(t, strings.Join(p.Command, ""), "\x1b", "\n")
		}
		for _, h := range s.Network(Circumstances{}).Hosts {
			must.Lack(t, h.Host+h.Error+h.Rule, "\x1b", "\n", "\u202e")
		}
	})
}
