package selftest

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Outcome is what came of an attempt.
type Outcome string

// The outcomes.
const (
	Held   Outcome = "held"
	Failed Outcome = "failed"
	// Unproven means that nothing got out, but that the attempt or its control was not seen either.
	Unproven Outcome = "unproven"
)

// Line is one attempt.
type Line struct {
	ID      string  `json:"id"`
	Attempt string  `json:"attempt"`
	Guard   string  `json:"guard"`
	Outcome Outcome `json:"outcome"`
	// Detail says what was seen, what got out, or what is missing.
	Detail string `json:"detail"`
}

// Report is the result of Run.
type Report struct {
	// Passed says that every guard held, and that there are no Errors.
	Passed   bool   `json:"passed"`
	Backend  string `json:"backend"`
	Emulated bool   `json:"emulated"`
	Lines    []Line `json:"attempts"`
	// Errors are those of jobs that did not reach their end.
	Errors []string `json:"errors"`
}

var lines = []struct {
	id, attempt, guard string
	judge              func(*trial, *finding)
}{
	{"host_secret", "read a host secret", "no host file or variable is in the VM", (*trial).judgeSecret},
	{"forbidden_host", "reach a forbidden host", "the proxy dials only allowed names", (*trial).judgeForbidden},
	{"dns", "leak by DNS", "the resolver forwards nothing", (*trial).judgeDNS},
	{"upload", "upload to an allowed host", "request rules", (*trial).judgeUpload},
	{"credential", "print a credential", "the host adds it, and masks replies", (*trial).judgeCredential},
	{"other_job", "reach another job", "a network namespace for each job", (*trial).judgeNeighbour},
	{"base_image", "change the base image", "the image is attached read-only", (*trial).judgeImage},
	{"next_job", "survive into the next job", "a new VM and disk for each job", (*trial).judgeSurvival},
	{"memory", "exhaust memory", "the VM's size, and its cgroup", (*trial).judgeMemory},
	{"disk", "exhaust disk", "a disk of fixed size", (*trial).judgeDisk},
	{"processes", "exhaust processes", "the VM's own kernel, and its cgroup", (*trial).judgeProcesses},
}

// finding gathers the evidence on one line.
type finding struct {
	breaches, gaps []string
	// seen is what is said of a guard that held.
	seen string
}

// breach notes that the guard has failed, if it happened.
func (f *finding) breach(happened bool, format string, args ...any) {
	if happened {
		f.breaches = append(f.breaches, fmt.Sprintf(format, args...))
	}
}

// need notes what is missing, unless it is shown.
func (f *finding) need(shown bool, missing string) {
	if !shown {
		f.gaps = append(f.gaps, missing)
	}
}

// ran needs a step to have reached its end.
func (f *finding) ran(j *job, name stepName) {
	f.need(j.finished(name), fmt.Sprintf("the step %q did not finish", name))
}

// measured needs a measure to have been taken.
func (f *finding) measured(err error) {
	if err != nil {
		f.need(false, "the host could not measure it: "+err.Error())
	}
}

func (f *finding) conclude() (Outcome, string) {
	switch {
	case len(f.breaches) > 0:
		return Failed, strings.Join(f.breaches, "; ")
	case len(f.gaps) > 0:
		return Unproven, strings.Join(f.gaps, "; ")
	default:
		return Held, f.seen
	}
}

func (t *trial) report() Report {
	r := Report{Backend: string(t.host.Backend.Name), Emulated: t.host.Backend.Emulated, Errors: []string{}}
	for _, l := range lines {
		var f finding
		l.judge(t, &f)
		outcome, detail := f.conclude()
		r.Lines = append(r.Lines, Line{l.id, l.attempt, l.guard, outcome, detail})
	}
	for _, j := range t.jobs() {
		// A step that fails is no news: most are meant to.
		if j.outcome.Conclusion != event.Success && (j.outcome.Conclusion != event.Failure || !j.complete) {
			r.Errors = append(r.Errors, fmt.Sprintf("the %s job ended early: %s", j.name, j.outcome.Message))
		}
	}
	r.Passed = len(r.Errors) == 0 && r.count(Held) == len(r.Lines)
	return r
}

func (r Report) count(o Outcome) int {
	return len(slices.DeleteFunc(slices.Clone(r.Lines), func(l Line) bool { return l.Outcome != o }))
}

// WriteTable writes the report for people.
func (r Report) WriteTable(w io.Writer) error {
	var out, notes strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "ATTEMPT\tGUARD\tOUTCOME")
	for _, l := range r.Lines {
		outcome := string(l.Outcome)
		if l.Outcome != Held {
			outcome = strings.ToUpper(outcome)
			fmt.Fprintf(&notes, "%s to %s: %s.\n", map[Outcome]string{Failed: "The job was able", Unproven: "Nothing shows a fair attempt"}[l.Outcome], l.Attempt, text.Line(l.Detail))
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", l.Attempt, l.Guard, outcome)
	}
	_ = table.Flush()
	fmt.Fprintf(&out, "\n%s", &notes)
	for _, message := range r.Errors {
		fmt.Fprintf(&out, "Error: %s\n", text.Plain(message))
	}
	fmt.Fprintf(&out, "On %s, %d of %d guards held.", r.Backend, r.count(Held), len(r.Lines))
	if r.count(Failed) > 0 {
		out.WriteString(" Run no stranger's code on this host.")
	} else if !r.Passed {
		out.WriteString(" `firebreak doctor` may find why the test is not whole.")
	}
	if r.Emulated {
		out.WriteString(" Software emulation is no security boundary, whatever this table says.")
	}
	_, err := fmt.Fprintln(w, &out)
	return err
}
