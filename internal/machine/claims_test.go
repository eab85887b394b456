package machine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const secret = "s3cret-\"0123456789"

func batch(programs ...guest.Program) []byte {
	return must.Get(json.Marshal(guest.Programs{Started: programs}))
}

// claimed returns the events of a step in which a guest sends these frames.
func claimed(limit int, frames ...[]byte) (events []event.Event) {
	c := newClaims(limit, mask.New(secret), func(e event.Event) error {
		events = append(events, e)
		return nil
	})
	for _, frame := range frames {
		c.take(frame)
	}
	c.endStep()
	return events
}

func describe(events []event.Event) string {
	var all []string
	for _, e := range events {
		if e.Limit != nil {
			all = append(all, e.Limit.Setting)
			continue
		}
		claim := string(e.GuestClaim.Method)
		for _, p := range e.GuestClaim.Processes {
			claim += fmt.Sprintf(" %d<%d", p.ID, p.Parent)
		}
		all = append(all, claim+fmt.Sprint(" missed ", e.GuestClaim.Missed))
	}
	return strings.Join(all, "; ")
}

func TestAGuestsTreeIsBoundedAndHasNoCycles(t *testing.T) {
	p := func(id, parent uint32) guest.Program { return guest.Program{ID: id, Parent: parent} }
	for want, frames := range map[string][][]byte{
		"connector 1<0 2<1 missed 0; connector 3<1 missed 0": {batch(p(7, 0), p(9, 7)), batch(p(8, 7))},
		"connector 1<0 2<1 3<0 missed 0":                     {batch(p(1, 2), p(2, 1), p(3, 3))},
		"connector 1<0 2<0 missed 0":                         {batch(p(0, 0), p(1, 0))},
		"connector 1<0 2<1 3<2 missed 0; limits.processes":   {batch(p(1, 1), p(1, 1), p(1, 1), p(1, 1)), batch(p(5, 0)), []byte("x")},
		"connector 1<0 missed 2":                             {[]byte(`{"started":`), batch(make([]guest.Program, guest.MaxPrograms+1)...), batch(p(1, 0))},
		"limits.processes; connector missed 4":               slices.Repeat([][]byte{[]byte(`{"missed":1}`)}, 1000),
		fmt.Sprint("polling missed ", math.MaxInt32):         {[]byte(`{"polled":true,"missed":4294967295}`), []byte(`{"missed":-1}`)},
		"connector 1<0 2<0 3<0 missed 0; limits.processes":   {batch(p(1, 0), p(2, 0), p(3, 0)), batch(p(4, 0))},
	} {
		must.Equal(t, "events", describe(claimed(3, frames...)), want)
	}
}

func TestA25CommandsAreMaskedInertAndCut(t *testing.T) {
	colours := strings.Repeat("\x1b[m", (guest.MaxCommandLine-12)/3)
	for _, c := range []struct {
		line string
		cut  bool
		want string
	}{
		{"a\x00\x00b c\x00", false, `["a" "" "b c"] false`},
		{"name", true, `["name"] true`},
		{"\x1b]0;\xff\n\u202e", false, `["\\x1b]0;\\xff\\n\\u202e"] false`},
		{"-u\x00" + secret, false, `["-u" "******************"] false`},
		{secret[:5] + "\x1b[m" + secret[5:], false, `["******************"] false`},
		{strings.Repeat("x", 1016) + secret, false, `["` + strings.Repeat("x", 1016) + `*****"] true`},
	} {
		got := claimed(1, batch(guest.Program{CommandLine: []byte(c.line), Cut: c.cut}))[0].GuestClaim.Processes[0]
		must.Equal(t, "command", fmt.Sprintf("%q %v", got.Command, got.Cut), c.want)
	}
	halved := claimed(1, batch(guest.Program{CommandLine: []byte(colours + secret)[:guest.MaxCommandLine], Cut: true}))
	must.Lack(t, fmt.Sprint(halved[0].GuestClaim), secret[:4])
}

func FuzzGuestClaims(f *testing.F) {
	f.Add([]byte(`{"started":[{"id":1,"parent":1,"pid":-1,"command_line":"/wA="}]}`+"\n"+`{"missed":3}`), []byte("sh\x00-c\x00"+secret))
	for _, filler := range []string{"<", "\x00", "\xff", `"`, "\u2028", "é"} {
		f.Add([]byte("null\n[]"), bytes.Repeat([]byte(filler), 3000))
	}
	f.Fuzz(func(t *testing.T, frames, line []byte) {
		const limit = 4
		first := batch(guest.Program{ID: 1, PID: math.MaxInt32, UID: math.MaxUint32, CommandLine: line})
		events := claimed(limit, append([][]byte{first}, bytes.Split(frames, []byte("\n"))...)...)
		var count int64
		for _, e := range events {
			if e.GuestClaim == nil {
				continue
			}
			stored := must.Get(json.Marshal(record.Line{Seq: math.MaxInt32, Prev: record.Digest(strings.Repeat("0", 71)), Step: new(999), Event: e}))
			reserved := config.Limits{Processes: max(len(e.GuestClaim.Processes), 1)}.RecordSize() - config.Limits{}.RecordSize()
			must.Equal(t, "it fits in what RecordSize reserves", len(stored) < int(reserved), true)
			for _, p := range e.GuestClaim.Processes {
				command := strings.Join(p.Command, " ")
				if count++; p.ID != count || p.Parent < 0 || p.Parent >= p.ID || p.PID < 0 || p.UID < 0 || len(p.Command) == 0 ||
					!utf8.ValidString(command) || strings.ContainsFunc(command, unicode.IsControl) || strings.Contains(command, secret) {
					t.Fatalf("process %d is %+v", count, p)
				}
			}
		}
		if count > limit || len(events) > limit+2 {
			t.Fatalf("%d processes in %d events", count, len(events))
		}
	})
}

func TestA25WithoutArgumentsOnlyAProgramsNameIsKept(t *testing.T) {
	var kept []string
	c := newClaims(9, mask.New(secret), withoutArguments(func(e event.Event) error {
		for _, p := range e.GuestClaim.Processes {
			kept = append(kept, fmt.Sprint(p.Command, p.Cut))
		}
		return nil
	}))
	c.take(batch(guest.Program{CommandLine: []byte("curl\x00-H\x00Bearer unknown\x00")}, guest.Program{CommandLine: []byte("npm login unknown\x00")}, guest.Program{CommandLine: []byte("ls\x00")}))
	must.Equal(t, "programs", strings.Join(kept, ", "), "[curl] true, [npm] true, [ls] false")
}
