package audit

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// hostsPerKind bounds a job's findings of one kind, since it chooses its host names. One more stands for the rest.
	hostsPerKind = 10
	// busyShare is a full CPU, less what the VMM and the scheduler take.
	busyShare = 0.9
)

// watch looks for findings in one record.
type watch struct {
	budget config.Findings
	// denied and reached have a finding for each host, in the order of the record.
	denied, reached []Finding
	deniedAt        map[string]int
	hasReached      map[string]bool
	upload, cpu     *Finding

	cpus int
	// window has the latest samples that together last for the budget, and sum their total.
	window []event.Usage
	sum    event.Usage
	busy   bool
}

func newWatch(budget config.Findings) *watch {
	return &watch{budget: budget, deniedAt: map[string]int{}, hasReached: map[string]bool{}}
}

// add takes a line, the host that it is about if any, and what the job has sent so far.
func (w *watch) add(l record.Line, about *HostUse, sent int64) {
	var host string
	if about != nil {
		host = about.Host
	}
	at := func(kind FindingKind) Finding { return Finding{Kind: kind, Seq: l.Seq, Time: l.Time, Host: host} }
	if reason := l.Denial(); reason != "" {
		if _, known := w.deniedAt[host]; !known {
			f := at(DeniedEgress)
			f.Reason, f.Message = reason, fmt.Sprintf("%s was denied: %s", cmp.Or(host, "traffic"), reason.Explain())
			w.deniedAt[host], w.denied = len(w.denied), append(w.denied, f)
		}
		w.denied[w.deniedAt[host]].Count++
	}
	if about != nil && about.Reached && !w.hasReached[host] {
		w.hasReached[host], w.reached = true, append(w.reached, at(FirstSeenHost))
	}
	switch {
	case l.Job != nil && l.Job.Actions != nil:
		// GitHub spreads jobs over dozens of these.
		for _, rule := range l.Job.Actions.Service {
			name, _, _ := strings.Cut(rule, ":")
			w.hasReached[name] = true
		}
	case l.Machine != nil:
		w.cpus = l.Machine.CPUs
	case l.Usage != nil:
		w.addUsage(l)
	case w.upload != nil:
	case l.Limit != nil && strings.Contains(l.Limit.Setting, "upload"):
		w.upload = new(at(LargeUpload))
		w.upload.Message = fmt.Sprintf("%s (%s)", l.Limit.Message, l.Limit.Setting)
	case w.budget.Upload > 0 && units.Size(sent) > w.budget.Upload:
		w.upload = new(at(LargeUpload))
	}
}

// addUsage goes by the mean over the budget's length, so that a pause of a moment does not start the count afresh.
func (w *watch) addUsage(l record.Line) {
	budget := w.budget.FullCPU.Milliseconds()
	if w.cpus == 0 || budget <= 0 || l.Usage.IntervalMS <= 0 {
		return
	}
	w.window = append(w.window, *l.Usage)
	w.sum.IntervalMS, w.sum.CPUMS = w.sum.IntervalMS+l.Usage.IntervalMS, w.sum.CPUMS+l.Usage.CPUMS
	for w.sum.IntervalMS-w.window[0].IntervalMS >= budget {
		w.sum.IntervalMS, w.sum.CPUMS = w.sum.IntervalMS-w.window[0].IntervalMS, w.sum.CPUMS-w.window[0].CPUMS
		w.window = w.window[1:]
	}
	switch full := w.sum.IntervalMS >= budget && float64(w.sum.CPUMS) >= busyShare*float64(w.sum.IntervalMS)*float64(w.cpus); {
	case full && w.cpu == nil:
		w.cpu, w.busy = &Finding{Kind: FullCPU, Seq: l.Seq, Time: l.Time, DurationMS: w.sum.IntervalMS}, true
	case full && w.busy:
		w.cpu.DurationMS += l.Usage.IntervalMS
	default:
		w.busy = false
	}
}

func (w *watch) finish(sent int64) (findings, reached []Finding) {
	findings = bounded(w.denied, "were denied")
	if f := w.upload; f != nil {
		f.BytesUp = sent
		f.Message = cmp.Or(f.Message, fmt.Sprintf("the job sent %s, and the budget is %s", units.Size(sent), w.budget.Upload))
		findings = append(findings, *f)
	}
	if f := w.cpu; f != nil {
		f.Message = fmt.Sprintf("the job kept all its CPUs (%d) busy for %s", w.cpus, units.Duration(time.Duration(f.DurationMS)*time.Millisecond))
		findings = append(findings, *f)
	}
	return findings, w.reached
}

// bounded keeps a job's share of findings, and adds one for the rest.
func bounded(all []Finding, what string) []Finding {
	if len(all) <= hostsPerKind {
		return all
	}
	rest := all[hostsPerKind:]
	more := Finding{Kind: rest[0].Kind, Seq: rest[0].Seq, Time: rest[0].Time, MoreHosts: len(rest), Message: fmt.Sprintf("further hosts %s: %d", what, len(rest))}
	for _, f := range rest {
		more.Count, more.NewToRunner = more.Count+f.Count, more.NewToRunner || f.NewToRunner
	}
	return append(all[:hostsPerKind:hostsPerKind], more)
}

// of completes a finding, which is stored without what its record's header has.
func (f Finding) of(a Attempt) Finding {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %s %q %t", a.Job, a.Attempt, f.Kind, f.Host, f.MoreHosts > 0))
	f.ID, f.Attempt = fmt.Sprintf("%x", sum[:12]), a
	return f
}
