package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// MaxCheckText is GitHub's limit on a Check's summary and on its text, in bytes.
	MaxCheckText = 65535
	// LogTail is how much of the end of a log a Check can use.
	LogTail = 32 << 10
)

// Check is a report in Markdown. All that a stranger wrote is inside code spans and blocks.
type Check struct{ Title, Summary, Text string }

// Check renders the report. notes are plain text from planning, and logTail is the end of the log.
func (r *Report) Check(notes []string, logTail string) Check {
	// Each part has a share of the limit, and is cut between rows, so that no cut can open a span.
	parts := []string{
		r.verdictPart(),
		table("| Step | Result | Time |\n|---|---|---|\n", r.stepRows(), 16<<10),
		table("| Host | Verdict | Sent | Received |\n|---|---|---|---|\n", r.hostRows(), 16<<10),
	}
	if lines := r.AllowLines(); lines != "" {
		parts = append(parts, "To allow what was denied, add this to the job in `"+jobfile.Name+"` on the default branch:\n\n"+text.Block(lines, 12<<10))
	}
	if remarks := slices.Concat(notes, r.Remarks()); len(remarks) > 0 {
		for i := range remarks {
			remarks[i] = text.Head(text.Line(remarks[i]), 512)
		}
		parts = append(parts, "Notes:\n\n"+text.Block(strings.Join(remarks, "\n"), 8<<10))
	}
	if vm := r.VM; vm.ID != "" {
		how := ""
		if vm.Emulated {
			how = ", under software emulation"
		}
		parts = append(parts, fmt.Sprintf("Ran in its own VM: %s %s, %d vCPU, %s%s.\n", vm.Backend, vm.Version, vm.CPUs, units.Size(vm.MemoryMiB)*units.MiB, how))
	}
	check := Check{Title: r.Headline(), Summary: strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "\n")}
	if logTail != "" {
		check.Text = "End of the log:\n\n" + text.Block(logTail, MaxCheckText-64)
	}
	return check
}

func (r *Report) verdictPart() string {
	switch {
	case r.Conclusion == event.Error:
		return "The runner failed, so this result says nothing about the code.\n\n" + text.Block(text.Head(r.Message, 4<<10), 8<<10)
	case r.Cause == event.CauseJobFile:
		return "Nothing ran, because of the job file:\n\n" + text.Block(text.Head(r.Message, 7<<10), 8<<10)
	case r.Message != "":
		return text.Code(text.Head(r.Message, 1024)) + "\n"
	default:
		return "Every step passed.\n"
	}
}

func (r *Report) stepRows() []string {
	var rows []string
	for _, s := range r.Steps {
		rows = append(rows, fmt.Sprintf("| %s | %s | %s |\n", text.Cell(s.Name), s.Result(), s.Duration()))
	}
	return rows
}

// hostRows puts allowed hosts first: a job cannot then bury what it reached under what it did not.
func (r *Report) hostRows() []string {
	var allowed, denied []string
	for _, e := range r.Egress {
		if e.Verdict == event.Allowed {
			allowed = append(allowed, fmt.Sprintf("| %s | %s | %s | %s |\n", text.Cell(e.Target()), e.Outcome(), units.Size(e.BytesUp), units.Size(e.BytesDown)))
		} else {
			denied = append(denied, fmt.Sprintf("| %s | %s | | |\n", text.Cell(e.Target()), e.Outcome()))
		}
	}
	return append(allowed, denied...)
}

func table(header string, rows []string, limit int) string {
	if len(rows) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString(header)
	for i, row := range rows {
		if b.Len()+len(row) > limit {
			fmt.Fprintf(&b, "\nAnd %d more, which `firebreak jobs show --json` lists.\n", len(rows)-i)
			break
		}
		b.WriteString(row)
	}
	return b.String()
}
