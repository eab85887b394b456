package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// maxListed bounds each list that is shown to people. The JSON has all of it.
const maxListed = 40

// Target returns "host:port", or the host alone where the port is not known.
func (e *Egress) Target() string {
	switch {
	case e.Host == "":
		return "(no name)"
	case e.Port == 0:
		return e.Host
	default:
		return fmt.Sprintf("%s:%d", e.Host, e.Port)
	}
}

// Outcome says in words how the attempts went.
func (e *Egress) Outcome() string {
	switch {
	case e.Verdict != event.Allowed:
		return "denied: " + e.Reason.Explain()
	case e.Error != "":
		return "allowed, but " + e.Error
	default:
		return "allowed"
	}
}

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
	for _, e := range r.Egress {
		if e.Allow != "" && len(lines) < maxListed {
			lines = append(lines, "    - "+e.Allow+"\n")
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return "egress:\n  allow:\n" + strings.Join(lines, "")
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
	for _, l := range r.Limits {
		remarks = append(remarks, fmt.Sprintf("%s (%s)", text.Line(l.Message), l.Setting))
	}
	return append(remarks, r.uncollected()...)
}

// Troubles returns, a line each, the hosts that the job did not reach, and then the Remarks.
func (r *Report) Troubles() []string {
	var lines []string
	for _, e := range r.Egress {
		if e.Verdict == event.Allowed && e.Error == "" {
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
	return append(lines, r.Remarks()...)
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
	event.CauseNeeds:    "Not run: a job that it needs did not pass",
}
