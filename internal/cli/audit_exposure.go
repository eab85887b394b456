package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func (v *auditView) exposureCommand() *cobra.Command {
	cmd := v.question("exposure [PRESET:]PACKAGE[@VERSION]", "List the jobs that fetched a package or had it in a cache, and what each did then", 1,
		[]string{"host", "package", "version", "verdict", "text", "kind"}, func(ctx context.Context, q *question, x *audit.Index) error {
			q.query.Limit = cmp.Or(q.query.Limit, audit.MaxLimit)
			e, err := x.SearchExposure(ctx, q.query)
			if err != nil {
				return err
			} else if q.asJSON {
				return writeJSON(os.Stdout, e)
			}
			out := bufio.NewWriter(os.Stdout)
			writeExposure(out, e)
			return out.Flush()
		})
	cmd.Flags().Lookup("limit").Usage = fmt.Sprintf("print at most `N` jobs (default %d)", audit.MaxLimit)
	return cmd
}

// writeExposure has the coverage in the report itself, which people pass on.
func writeExposure(w io.Writer, e audit.Exposure) {
	if e.Total == 0 {
		fmt.Fprintf(w, "No job had %s in what could be seen.\n", e.Package)
	} else {
		fmt.Fprintf(w, "%s had %s.\n", counted(e.Total, "job"), e.Package)
	}
	for _, job := range e.Jobs {
		fmt.Fprintf(w, "\n%s  %s  %.8s  %s  by %s  %s\n",
			attemptName(job.Job, job.Attempt.Attempt), subjectOf(job.Attempt), text.Line(job.Commit), text.Line(job.Name), authorOf(job.Attempt), conclusionOf(job.Attempt))
		writeExposed(func(label, format string, args ...any) {
			fmt.Fprintf(w, "  %-11s %s\n", label, text.Line(fmt.Sprintf(format, args...)))
		}, job)
	}
	if len(e.StoredCaches) > 0 {
		fmt.Fprintln(w, "\nThese caches still hold it. `firebreak cache remove ID` removes one.")
	}
	for _, c := range e.StoredCaches {
		fmt.Fprintf(w, "  %s  %s %s\n", c.ID, text.Line(c.Repository), text.Line(c.Name))
	}
	fmt.Fprintln(w)
	writeCoverage(w, e.Next, e.Coverage)
}

func writeExposed(line func(label, format string, args ...any), job audit.Exposed) {
	line("from", "%s, event %d", localTime(job.Time), job.Seq)
	if c := job.Cache; c != nil {
		line("restored", "the cache that %s saved; %s fetched it, %s back%s%s", attemptName(c.SavedBy.Job, c.SavedBy.Attempt),
			attemptName(c.FetchedBy.Job, c.FetchedBy.Attempt), counted(c.Hops, "save"),
			either(c.Inferred, " (linked by job name and commit)", ""), either(c.Doubtful, " (perhaps)", ""))
	}
	for _, p := range job.Packages {
		line("fetched", "%s", p)
	}
	if job.MorePackages {
		line("fetched", "and more")
	}
	a := job.After
	if a == nil {
		line("then", "unknown: the record can no longer be read, or does not match its seal")
		return
	}
	line("then", "%s sent, %s", units.Size(a.BytesUp), counted(a.Denials, "denial"))
	for _, h := range a.Hosts {
		line("host", "%s: %s sent%s", h, units.Size(h.BytesUp), either(h.Denied > 0, "; "+joined(h.Reasons), ""))
	}
	if a.MoreHosts > 0 {
		line("host", "and %d more, which the record lists", a.MoreHosts)
	}
	for _, c := range a.Credentials {
		line("credential", "%s, in %s to %s", c.Name, counted(c.Requests, "request"), c.Host)
	}
	for _, f := range a.Files {
		line("wrote", "%s, %s, %s", f.Name, units.Size(f.Bytes), either(f.Stored, "still stored", "removed"))
	}
	for _, c := range a.Caches {
		line("wrote", "cache %s, %s, %s", c.ID, units.Size(c.Bytes), either(c.Stored, "still stored", "replaced or removed"))
	}
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
