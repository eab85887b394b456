package runner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/report"
)

const (
	// maxEntries bounds what is kept of a job's traffic, and maxListed each list in its log.
	maxEntries = 1000
	maxListed  = 30
)

// traffic sums up a VM's network events, for the job's own log.
type traffic struct {
	mu     sync.Mutex
	report *report.Report
	cut    bool
}

func (t *traffic) add(e event.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cut = len(t.report.Egress)+len(t.report.Dropped) >= maxEntries; !t.cut && e.Package == nil {
		t.report.Add(e)
	}
}

// notices is for a job that has ended. service is left out of what an observed job reached.
func (t *traffic) notices(terms Terms, service policy.Policy) (notices []notice) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report.Add(event.Event{Finished: &event.Outcome{}}) // which counts the connections that are still open
	denied := t.denied(terms.Pool)
	if terms.Observing {
		reached := t.reached(service)
		notices = append(notices, notice{text: fmt.Sprintf("Firebreak observed this job. Hosts that it reached beyond GitHub's: %d", len(reached))})
		notices = append(notices, some(reached)...)
	} else if len(denied) == 0 {
		notices = append(notices, notice{text: "Firebreak denied nothing."})
	}
	if notices = append(notices, some(denied)...); t.cut {
		notices = append(notices, notice{text: "The job tried too many hosts to count here; Firebreak's record of it has them."})
	}
	return notices
}

func some(notices []notice) []notice {
	if len(notices) <= maxListed {
		return notices
	}
	return append(notices[:maxListed], notice{text: fmt.Sprintf("%d more are in Firebreak's record of this job.", len(notices)-maxListed)})
}

func (t *traffic) denied(pool string) (notices []notice) {
	seen := map[string]bool{}
	add := func(target, what string, reason event.Reason, rule string) {
		if seen[target] {
			return
		}
		seen[target] = true
		text := fmt.Sprintf("Firebreak denied %s: %s.", what, reason.Explain())
		if rule != "" {
			text += fmt.Sprintf(" To allow it, the operator adds this under egress.allow of the pool %s: - %s", pool, rule)
		}
		notices = append(notices, notice{warning: true, text: text})
	}
	for _, e := range t.report.Egress {
		if e.Verdict == event.Allowed {
			continue
		}
		if i := slices.IndexFunc(t.report.Refused, func(q *report.Refused) bool { return q.Host == e.Host && q.Port == e.Port }); i >= 0 {
			q := t.report.Refused[i]
			add(e.Target(), q.String(), q.Reason, q.Allow)
		} else {
			add(e.Target(), e.Target(), e.Reason, e.Allow)
		}
	}
	for _, d := range t.report.Dropped {
		what := cmp.Or(d.Protocol, "some") + " packets"
		if d.Address != "" {
			what += " to " + strings.TrimSuffix(fmt.Sprintf("%s, port %d", d.Address, d.Port), ", port 0")
		}
		add(what, what, event.ReasonPacketProtocol, "")
	}
	return notices
}

func (t *traffic) reached(service policy.Policy) (notices []notice) {
	for _, e := range t.report.Egress {
		host, err := policy.ParseHost(e.Host)
		if err != nil || e.Verdict != event.Allowed || service.Connect(host, e.Port).Allowed() {
			continue
		}
		if n := (notice{text: "- " + policy.RuleFor(host, e.Port).String()}); !slices.Contains(notices, n) {
			notices = append(notices, n)
		}
	}
	return notices
}
