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

	maxDifference  = 10 << 10
	maxPackageList = 16 << 10
)

// Check is a report in Markdown. All that a stranger wrote is inside code spans and blocks.
type Check struct{ Title, Summary, Text string }

// Context is what a Check says beside the report. All of it is plain text.
type Context struct {
	// Branch and BaseBranch say what the job is for.
	Branch, BaseBranch string
	// Waiting, if set, says why the job has not started.
	Waiting string
	Notes   []string
	// Difference is what an approval would change.
	Difference []string
	LogTail    string
}

// ShowsAll reports whether a Check has room for the whole of a difference. Nobody may be asked to approve what is not shown.
func ShowsAll(difference []string) bool {
	return len(text.Block(strings.Join(difference, "\n"), 2*maxDifference)) <= maxDifference
}

// Check renders the report.
func (r *Report) Check(c Context) Check {
	// Each part has a share of the limit, and is cut between rows, so that no cut can open a span.
	parts := []string{
		r.verdictPart(c.Waiting), differencePart(c.Difference), r.newsPart(),
		table("| Step | Result | Time |\n|---|---|---|\n", r.stepRows(), 12<<10),
		table("| Host | Verdict | Sent | Received |\n|---|---|---|---|\n", r.hostRows(), 8<<10),
		table("| Refused request | Why | Times |\n|---|---|---|\n", r.refusedRows(), 4<<10),
		r.usedPart(), r.cachePart(),
	}
	if lines := r.AllowLines(); lines != "" {
		parts = append(parts, "To allow what was denied, add this to the job in `"+jobfile.Name+"` on the default branch:\n\n"+text.Block(lines, maxAllowLines+512))
	}
	if remarks := slices.Concat(c.Notes, r.Remarks()); len(remarks) > 0 {
		for i := range remarks {
			remarks[i] = text.Head(text.Line(remarks[i]), 512)
		}
		parts = append(parts, "Notes:\n\n"+text.Block(strings.Join(remarks, "\n"), 6<<10))
	}
	if c.Branch != "" {
		subject := "For " + shortCode(c.Branch)
		if c.BaseBranch != "" {
			subject += ", into " + shortCode(c.BaseBranch)
		}
		parts = append(parts, subject+".\n")
	}
	if vm := r.VM; vm.ID != "" {
		how := ""
		if vm.Start != "" {
			how = ", " + string(vm.Start) + " start"
		}
		if vm.Emulated {
			how += ", under software emulation"
		}
		parts = append(parts, fmt.Sprintf("In a VM of its own: %s %s, %d vCPU, %s%s.\n", vm.Backend, vm.Version, vm.CPUs, units.Size(vm.MemoryMiB)*units.MiB, how))
	}
	check := Check{Title: r.title(c.Waiting), Summary: strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "\n")}
	if c.LogTail != "" {
		check.Text = "End of the log:\n\n" + text.Block(c.LogTail, MaxCheckText-maxPackageList-256)
	}
	if len(r.Packages) > 0 {
		var lines []string
		for _, p := range r.sortedPackages() {
			lines = append(lines, p.String())
		}
		check.Text = strings.TrimPrefix(check.Text+"\nPackages fetched:\n\n"+list(lines, maxPackageList), "\n")
	}
	return check
}

func shortCode(s string) string { return text.Code(text.Head(text.Line(s), 256)) }

// title has nothing in it that a stranger wrote.
func (r *Report) title(waiting string) string {
	switch running := slices.IndexFunc(r.Steps, func(s Step) bool { return s.Conclusion == Running }); {
	case r.Conclusion != "":
		return r.Headline()
	case waiting != "":
		return "Waiting to start"
	case running >= 0:
		return fmt.Sprintf("Running step %d of %d", running+1, len(r.Steps))
	default:
		return "Running"
	}
}

func differencePart(difference []string) string {
	switch {
	case len(difference) == 0:
		return ""
	case !ShowsAll(difference):
		return "This commit asks for more than can be shown here. The operator can read it with `firebreak jobs show`, and grant it with `firebreak jobs approve`.\n"
	default:
		return "Someone with write access can approve the following for this commit alone, with the button that this Check has once it is complete:\n\n" +
			text.Block(strings.Join(difference, "\n"), maxDifference)
	}
}

func (r *Report) verdictPart(waiting string) string {
	switch {
	case waiting != "":
		return "The job waits: " + text.Code(text.Head(text.Line(waiting), 1024)) + "\n"
	case r.Conclusion == "":
		return "The job is running.\n"
	case r.Conclusion == event.Error:
		return "The runner failed, so this result says nothing about the code.\n\n" + text.Block(text.Head(r.Message, 4<<10), 8<<10)
	case r.Cause == event.CauseJobFile:
		return "Nothing ran, because of the job file:\n\n" + text.Block(text.Head(r.Message, 7<<10), 8<<10)
	case strings.Contains(r.Message, "\n"):
		return text.Block(text.Head(r.Message, 4<<10), 8<<10)
	case r.Message != "":
		return text.Code(text.Head(text.Line(r.Message), 2048)) + "\n"
	default:
		return "Every step passed.\n"
	}
}

func (r *Report) newsPart() string {
	if r.News == nil {
		return ""
	}
	earlier := "the default branch's last passing run, of " + text.Code(fmt.Sprintf("%.12s", r.News.Commit))
	if lines := r.News.Lines(); len(lines) > 0 {
		return "New since " + earlier + ":\n\n" + list(lines, 5<<10)
	}
	return "Nothing that was seen is new since " + earlier + ".\n"
}

func (r *Report) usedPart() string {
	lines := r.credentialLines()
	if len(r.Packages) > 0 {
		lines = slices.Insert(lines, 0, count(len(r.Packages), "package")+" fetched, listed under the log")
	}
	if len(lines) == 0 {
		return ""
	}
	return "Used:\n\n" + list(lines, 1<<10)
}

func (r *Report) cachePart() string {
	if len(r.Cache) == 0 {
		return ""
	}
	return list(r.cacheLines(), 2<<10)
}

func (r *Report) refusedRows() (rows []string) {
	for _, q := range r.Refused {
		rows = append(rows, fmt.Sprintf("| %s | %s | %d |\n", text.Cell(q.String()), q.Reason.Explain(), q.Count))
	}
	return rows
}

// list puts as many of the first lines as fit into a code block.
func list(lines []string, limit int) string {
	room := limit - limit/16 - 128 // for the fences, the last line, and the spaces that break up runs of backticks
	for i, line := range lines {
		if room -= len(line) + 1; room < 0 {
			lines = append(lines[:i:i], fmt.Sprintf("and %d more, which `firebreak jobs show --json` lists", len(lines)-i))
			break
		}
	}
	return text.Block(strings.Join(lines, "\n"), limit)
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
			outcome := e.verdict()
			if e.Error != "" {
				outcome += ", but " + text.Cell(text.Head(e.Error, maxField)) // it can quote a server
			}
			allowed = append(allowed, fmt.Sprintf("| %s | %s | %s | %s |\n", text.Cell(e.Target()), outcome, units.Size(e.BytesUp), units.Size(e.BytesDown)))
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
