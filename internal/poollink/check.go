package poollink

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
)

var digestForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// checkOffer keeps of the program only what goes into a record or the status. It changes no phrase, since the worker must know them again.
func checkOffer(o terms.Offer) (terms.Offer, error) {
	p := o.Program
	switch {
	case !program.IsVersion(p.Version) || !digestForm.MatchString(p.Digest):
		return terms.Offer{}, fmt.Errorf("%w: its runner program has no version or digest", errProtocol)
	case slices.ContainsFunc(o.Private, func(phrase string) bool { return phrase != inert(phrase) }),
		slices.ContainsFunc(o.Registries, func(r preset.Registry) bool {
			return !slices.Contains(preset.Kinds, r.Kind) || r.Address == preset.Address{}
		}):
		return terms.Offer{}, fmt.Errorf("%w: its offer is malformed", errProtocol)
	}
	o.Program = program.Program{Version: p.Version, Digest: p.Digest, Expires: p.Expires.UTC()}
	return o, nil
}

// eventCheck holds a worker's events about one runner to what it may send about a native job, less what no runner has.
type eventCheck struct {
	sink      event.Sink
	began     time.Time
	allowance *link.Allowance
	console   bool
}

func newEventCheck(sink event.Sink, limits jobfile.RecordLimits) *eventCheck {
	return &eventCheck{sink: sink, began: time.Now(), allowance: link.NewAllowance(limits)}
}

func (c *eventCheck) check(data []byte) (event.Event, error) {
	e, err := link.DecodeEvent(data, 0)
	switch {
	case err != nil:
		return e, err
	case e.Output != nil, e.Blob != nil, e.Collected != nil, e.Cache != nil, e.Console != nil && c.console:
		return e, fmt.Errorf("%w: an event that no runner has", errProtocol)
	}
	c.console = c.console || e.Console != nil
	// Searches go by time, so a worker's clock may not move an event out of its runner's life.
	if now := time.Now(); e.Time.After(now) {
		e.Time = now
	} else if e.Time.Before(c.began) {
		e.Time = c.began
	}
	e.Time = e.Time.UTC()
	return e, c.allowance.Spend(e)
}

// signalCheck holds a worker's signals about one runner to what a VM can give.
type signalCheck struct{ listening, took bool }

func (c *signalCheck) check(s runner.Signal) (runner.Signal, error) {
	switch {
	case s.Ended != nil:
		end, err := checkEnd(*s.Ended)
		return runner.Signal{Ended: &end}, err
	case s.Took != nil && !c.took:
		c.took = true
		return runner.Signal{Took: new(s.Took.Checked())}, nil
	case s.Listening && !c.listening:
		c.listening = true
		return runner.Signal{Listening: true}, nil
	}
	return runner.Signal{}, fmt.Errorf("%w: a signal is empty or repeated", errProtocol)
}

// checkEnd lets a worker end a job, and never pass one: that takes GitHub's word.
func checkEnd(end runner.End) (runner.End, error) {
	plain := func(s string) string { return text.Head(text.Plain(text.Head(s, maxText)), maxText) }
	end.Message = plain(end.Message)
	switch o := end.Outcome; {
	case o == nil && slices.Contains([]runner.Exit{runner.Done, runner.Outdated, runner.Failed}, end.Exit):
	case o != nil && end.Exit == runner.Stopped && o.Conclusion != event.Success && link.CheckOutcome(*o) == nil:
		end.Outcome = &event.Outcome{Conclusion: o.Conclusion, Cause: o.Cause, ExitCode: o.ExitCode, Message: plain(o.Message)}
	default:
		return runner.End{}, fmt.Errorf("%w: a runner's end is not one that a VM can have", errProtocol)
	}
	return end, nil
}
