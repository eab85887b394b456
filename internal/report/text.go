package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// maxListed bounds each list that is shown to people. The JSON has all of it.
	maxListed = 40
	// maxNamed bounds a list that shares one line.
	maxNamed = 10
	// maxAllowLines is in bytes.
	maxAllowLines = 4 << 10
)

// Duration prints how long the step took, or nothing if it never ran to an end.
func (s Step) Duration() string {
	if s.DurationMS == 0 && s.ExitCode == nil {
		return ""
	}
	return units.Duration(time.Duration(s.DurationMS) * time.Millisecond)
}

// Result prints the step's state, with the exit status of a failure.
func (s Step) Result() string {
	if s.ExitCode != nil && *s.ExitCode != 0 {
		return fmt.Sprintf("%s (exit %d)", s.Conclusion, *s.ExitCode)
	}
	return strings.ReplaceAll(string(s.Conclusion), "_", " ")
}

// AllowLines returns the job-file lines that would allow what was denied for want of a rule, or "".
func (r *Report) AllowLines() string {
	var lines []string
	size := 0
	add := func(rule string) {
		if line := "    - " + rule + "\n"; rule != "" && len(lines) < maxListed && size+len(line) <= maxAllowLines && !slices.Contains(lines, line) {
			lines, size = append(lines, line), size+len(line)
		}
	}
	for _, e := range r.Egress {
		add(e.Allow)
	}
	for _, q := range r.Refused {
		add(q.Allow)
	}
	if len(lines) == 0 {
		return ""
	}
	return "egress:\n  allow:\n" + strings.Join(lines, "")
}

// Used returns, a line each, the packages, credentials and cache that the job used.
func (r *Report) Used() (lines []string) {
	if len(r.Packages) > 0 {
		var names []string
		for _, p := range r.Packages[:min(len(r.Packages), maxNamed)] {
			names = append(names, p.String())
		}
		lines = append(lines, "packages fetched: "+some(names, len(r.Packages)))
	}
	return slices.Concat(lines, r.credentialLines(), r.cacheLines())
}

func (r *Report) credentialLines() (lines []string) {
	for _, c := range r.Credentials {
		line := fmt.Sprintf("credential %s was added to %s", text.Line(c.Name), count(c.Requests, "request"))
		if c.Masked > 0 {
			line += fmt.Sprintf(", and masked in the replies to %d", c.Masked)
		}
		lines = append(lines, line)
	}
	return lines
}

// Unseen names the hosts whose traffic the host could not read, or returns "".
func (r *Report) Unseen() string {
	var names []string
	for _, e := range r.Egress {
		if e.Unseen {
			names = append(names, text.Line(e.Target()))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "passed through, not seen into: " + some(names[:min(len(names), maxNamed)], len(names))
}

func some(names []string, total int) string {
	if total > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
	}
	return strings.Join(names, ", ")
}

// RefusedLines returns, a line each, the first requests that were refused.
func (r *Report) RefusedLines() (lines []string) {
	for _, q := range r.Refused[:min(len(r.Refused), maxListed)] {
		line := fmt.Sprintf("%s was refused: %s", q, q.Reason.Explain())
		if q.Allow != "" {
			line += fmt.Sprintf("; to allow it, add this under egress.allow: - %s", q.Allow)
		}
		lines = append(lines, line)
	}
	if len(r.Refused) > maxListed {
		lines = append(lines, "more refused requests are in the full report")
	}
	return lines
}

// Remarks returns, a line each, the packets dropped and the limits reached.
func (r *Report) Remarks() []string {
	var remarks []string
	var packets int64
	for _, d := range r.Dropped {
		packets += d.Packets
	}
	if packets > 0 {
		remarks = append(remarks, fmt.Sprintf("packets dropped: %d (%s)", packets, event.ReasonPacketProtocol.Explain()))
	}
	if r.Stripped > 0 {
		remarks = append(remarks, fmt.Sprintf("the job's own credentials were left out of %s; only the operator can give one to a preset", count(r.Stripped, "request")))
	}
	if r.MorePackages > 0 {
		remarks = append(remarks, fmt.Sprintf("the job fetched over %d packages, and the rest are neither listed nor compared", maxPackages))
	}
	for _, l := range r.Limits {
		remarks = append(remarks, fmt.Sprintf("%s (%s)", text.Line(l.Message), l.Setting))
	}
	if lack := r.Fetched.Lack(); lack != "" {
		remarks = append(remarks, text.Line(lack))
	}
	return append(remarks, r.uncollected()...)
}

// Troubles returns, a line each, the hosts that the job did not reach, the requests that were refused, and then the Remarks.
func (r *Report) Troubles() []string {
	var lines []string
	listed := map[egressKey]bool{}
	for _, q := range r.Refused[:min(len(r.Refused), maxListed)] {
		listed[egressKey{Host: q.Host, Port: q.Port, Verdict: event.Denied, Reason: q.Reason, Inspected: true}] = true
	}
	for _, e := range r.Egress {
		if (e.Verdict == event.Allowed && e.Error == "") || listed[e.egressKey] {
			continue
		}
		if len(lines) == maxListed {
			lines = append(lines, "more hosts are in the full report")
			break
		}
		line := text.Line(e.Target() + " was " + e.Outcome())
		if e.Allow != "" {
			line += fmt.Sprintf(`; to allow it, add "- %s" under egress.allow, or pass --allow %s`, e.Allow, e.Allow)
		}
		lines = append(lines, line)
	}
	return slices.Concat(lines, r.RefusedLines(), r.Remarks())
}

// Headline says in one line how the job ended, and whose failure it was. A message
// that may quote the guest or the job file is left out, to go where it can be fenced.
func (r *Report) Headline() string {
	if headline, ok := headlines[r.Cause]; ok && r.Conclusion != event.Error {
		return headline
	}
	message, _, _ := strings.Cut(r.Message, "\n")
	message = text.Head(text.Line(message), 200)
	switch r.Conclusion {
	case event.Success:
		return "Passed"
	case event.Failure:
		return "Failed: " + message
	case event.TimedOut:
		return "Timed out: " + message
	case event.Cancelled:
		return "Cancelled"
	case event.Skipped:
		return "Skipped"
	case event.ActionRequired:
		return "Needs approval"
	case "":
		return "Not finished"
	default:
		return "The runner failed (" + strings.ReplaceAll(string(r.Cause), "_", " ") + ")"
	}
}

var headlines = map[event.Cause]string{
	event.CauseJobFile:  "Failed: the job file has a mistake",
	event.CauseImage:    "Failed: the image cannot be used",
	event.CauseCheckout: "Failed: the checkout could not be completed",
	event.CauseConflict: "Failed: the commit does not merge into its base",
	event.CauseDenied:   "Failed: something was denied, and the job has on_denied: fail",
	event.CausePreset:   "Failed: a preset cannot be used",
	event.CauseRefused:  "Failed: the pool may not run this job",
	event.CauseService:  "Failed: a service did not start",
	event.CauseNeeds:    "Not run: a job that it needs did not pass",
}
