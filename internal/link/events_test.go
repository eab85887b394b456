package link

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// workersKinds has an event of each kind that a worker sends.
var workersKinds = []string{
	`"machine":{"start":"warm"}`, `"phase":{"name":"boot"}`, `"step_started":{"index":1}`, `"step_skipped":{}`, `"step_finished":{}`,
	`"output":{"data":"YQ=="}`, `"console":{}`, `"blob":{"kind":"junit"}`, `"collected":{"kind":"artifacts"}`, `"cache":{"state":"hit"}`, `"access":{}`,
	`"lookup":{"verdict":"denied","reason":"no_rule"}`, `"connection":{"verdict":"allowed"}`, `"closed":{"protocol":"tls"}`, `"request":{"verdict":"allowed"}`,
	`"reply":{}`, `"package":{}`, `"drop":{}`, `"limit":{}`, `"usage":{}`, `"guest_claim":{"processes":[{"id":2,"parent":1}]}`,
}

var controlsKinds = []string{`"job":{}`, `"finished":{"conclusion":"success"}`, `"teardown":{"confirmed":true}`, `"fetched":{}`, `"call":{}`, `"returned":{}`}

func TestAWorkerSendsOnlyItsOwnKindsOfEvent(t *testing.T) {
	must.Equal(t, "kinds, each of which needs a decision here", len(workersKinds)+len(controlsKinds), reflect.TypeFor[event.Event]().NumField()-1)
	for _, kind := range workersKinds {
		must.Get(DecodeEvent([]byte("{"+kind+"}"), 2))
	}
	refused := map[string]string{
		``: "of 0 kinds", `"output":null`: "of 0 kinds", `"output":{},"finished":{}`: "of 2 kinds", `"output":{},"usage":{}`: "of 2 kinds",
		`"seq":1,"output":{}`: "unknown field", `"output":{}}{"output":{}`: "follow its end",
		`"step_started":{"index":2}`: "no step 2", `"step_finished":{"index":-1}`: "no step -1", `"step_skipped":{"index":9}`: "no step 9",
		`"blob":{"kind":"../x"}`: "no kind of blob", `"collected":{}`: "no kind of blob", `"phase":{"name":"total"}`: "no phase", `"machine":{"start":"x"}`: "no start",
		`"cache":{}`: "no state", `"lookup":{}`: "no verdict", `"connection":{"verdict":"allowed","reason":"x"}`: "no reason", `"request":{"verdict":"x"}`: "no verdict",
		`"closed":{"protocol":"x"}`: "no protocol", `"reply":{"refused":"x"}`: "no reason", `"guest_claim":{"processes":[{"id":1,"parent":1}]}`: "after its parent",
	}
	for _, kind := range controlsKinds {
		refused[kind] = "only control writes"
	}
	for fields, want := range refused {
		_, err := DecodeEvent([]byte("{"+fields+"}"), 2)
		must.Fail(t, err, want)
		must.Equal(t, "the code", CodeOf(err), Refused)
	}
}

func TestAWorkerGivesOnlyItsOwnOutcomes(t *testing.T) {
	must.Do(t, CheckOutcome(event.Outcome{Conclusion: event.Success}))
	for _, c := range []event.Conclusion{"", "passed", event.Skipped, event.ActionRequired} {
		must.Fail(t, CheckOutcome(event.Outcome{Conclusion: c}), "no conclusion")
	}
	for _, c := range []event.Cause{"x", event.CauseApproval, event.CauseSuperseded, event.CauseNeeds} {
		must.Fail(t, CheckOutcome(event.Outcome{Conclusion: event.Failure, Cause: c}), "no cause")
	}
	long := strings.Repeat("a", MaxMessage+1)
	must.Fail(t, CheckOutcome(event.Fault(event.CauseSetup, long)), "is over")
	must.Fail(t, CheckTeardown(event.Teardown{Error: long}), "is over")
}

func TestNoBytesGetAForbiddenEventPastTheDecoder(t *testing.T) {
	kinds := rapid.SampledFrom(slices.Concat(workersKinds, controlsKinds, []string{`"Job":{}`, `"OUTPUT":null`, `"job":null`, `"time":"2030-01-02T03:04:05Z"`}))
	rapid.Check(t, func(t *rapid.T) {
		data := []byte("{" + strings.Join(rapid.SliceOfN(kinds, 1, 2).Draw(t, "fields"), ",") + "}")
		for range rapid.IntRange(0, 2).Draw(t, "changes") {
			at := rapid.IntRange(0, len(data)-1).Draw(t, "at")
			data = slices.Replace(data, at, at+rapid.IntRange(0, 1).Draw(t, "cut"), rapid.SampledFrom([]byte("{}[]\":,-09e\\\x00\xff")).Draw(t, "byte"))
		}
		e, err := DecodeEvent(data, 2)
		if err != nil {
			return
		}
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(must.Get(json.Marshal(e)), &fields); err != nil || len(fields) != 2 || e.Job != nil || e.Finished != nil || e.Teardown != nil || e.Fetched != nil {
			t.Fatalf("%s was taken as %s", data, must.Get(json.Marshal(e)))
		}
		_ = NewAllowance(jobfile.RecordLimits{}).Spend(e)
	})
}

func TestAnAllowanceBoundsEveryKind(t *testing.T) {
	limits := jobfile.RecordLimits{Artifacts: 10, Console: 20, NetworkEvents: 3, Processes: 4}
	blob := func(kind event.BlobKind, size int) event.Event {
		return event.Event{Blob: &event.Blob{Kind: kind, Data: make([]byte, size)}}
	}
	for _, c := range []struct {
		e     event.Event
		fits  int
		limit string
	}{
		{blob(event.Artifacts, 5), 2, "limits.artifacts"},
		{blob(event.JUnit, 8<<20), 2, "JUnit"},
		{event.Event{Collected: &event.Collected{Kind: event.JUnit}}, 1, "has ended"},
		{event.Event{Console: &event.Console{Data: make([]byte, 5)}}, 4, "limits.console"},
		{event.Event{Lookup: &event.Lookup{}}, 4, "limits.network_events"},
		{event.Event{Reply: &event.Reply{}}, 6, "limits.network_events"},
		{event.Event{GuestClaim: &event.GuestClaim{Processes: make([]event.Process, 2)}}, 2, "limits.processes"},
		// The record spells each of these with six bytes.
		{event.Event{Limit: &event.Limit{Message: strings.Repeat("<", 512<<10)}}, 2, "the room for a job's events"},
	} {
		a := NewAllowance(limits)
		for range c.fits {
			must.Do(t, a.Spend(c.e))
		}
		must.Fail(t, a.Spend(c.e), c.limit)
	}

	collected := func(content []byte) event.Event {
		return event.Event{Collected: &event.Collected{Kind: event.Artifacts, Size: 5, SHA256: fmt.Sprintf("%x", sha256.Sum256(content))}}
	}
	honest, lying := NewAllowance(limits), NewAllowance(limits)
	must.Do(t, honest.Spend(blob(event.Artifacts, 5)))
	must.Do(t, honest.Spend(collected(make([]byte, 5))))
	must.Fail(t, honest.Spend(blob(event.Artifacts, 1)), "has ended")
	must.Do(t, lying.Spend(blob(event.Artifacts, 5)))
	must.Fail(t, lying.Spend(collected([]byte("other"))), "not that of the blob")
}

func TestCredentialsSurviveTheWireAndAreNotPrinted(t *testing.T) {
	const secret = "a-long-enough-secret"
	b := credential.Binding{
		Name: "deploy", Header: "Authorization", Scheme: credential.Basic, User: "me", TokenFor: must.Get(policy.ParseRule("registry.example.test:443")), Variable: "TOKEN",
		Route: policy.RequestRule{
			Host: must.Get(policy.ParseRule("api.example.test:443")), Methods: []policy.Method{"GET"}, Paths: []policy.PathPattern{must.Get(policy.ParsePathPattern("/a/**"))},
		},
	}
	for field, value := range reflect.ValueOf(b).Fields() {
		must.Equal(t, field.Name+" is left out of this test", value.IsZero(), false)
	}
	plain := credential.Binding{Name: "plain", Header: "X-Key", Route: policy.RequestRule{Host: b.Route.Host}}
	set := credential.Set{must.Get(b.Bind(secret)), must.Get(plain.Bind(secret))}
	var arrived Assignment
	must.Do(t, decode(must.Get(json.Marshal(Assignment{Credentials: Pack(set)})), &arrived))
	got := must.Get(arrived.Credentials.Unpack())
	must.Equal(t, "the same", reflect.DeepEqual(got, set), true)
	header := http.Header{}
	got[1].Put(header)
	must.Equal(t, "the header", header.Get("X-Key"), secret)
	must.Lack(t, fmt.Sprintf("%v %+[1]v %#[1]v %[2]v %#[2]v", arrived, got), secret)
}
