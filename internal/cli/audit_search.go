package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// queryFlags are named as the API's parameters are.
var queryFlags = []struct{ name, usage string }{
	{"host", "jobs that looked up, named or reached `NAME`: also an address, a URL or *.suffix"},
	{"package", "jobs that fetched `[PRESET:]NAME[@VERSION]`; the name may end in *"},
	{"version", "the package's `VERSION`"},
	{"repository", "jobs of `OWNER/NAME`, of OWNER/*, or of a repository's id"},
	{"author", "jobs of an author, by `LOGIN` or id"},
	{"commit", "jobs of the commit that starts with `HASH`"},
	{"verdict", "jobs that got the `VERDICT` allowed or denied: on --host, or else on any"},
	{"conclusion", "jobs that ended with `CONCLUSION`, such as failure"},
	{"since", "jobs that ran at or after `TIME`: a date in UTC, a timestamp, or how long ago, such as 7d"},
	{"until", "jobs that ran at or before `TIME`; a date includes that day"},
	{"text", "jobs whose log has `TEXT`, in any case"},
	{"kind", "findings of one `KIND`: denied_egress, first_seen_host, upload_over_budget, full_cpu or damaged_record"},
	{"limit", fmt.Sprintf("print at most `N` (default %d, at most %d)", audit.DefaultLimit, audit.MaxLimit)},
	{"cursor", "go on from the `CURSOR` that the last page ended with"},
}

// parameter is a flag that keeps every value, so that a second cannot silently replace the first.
type parameter struct {
	values url.Values
	name   string
}

func (p parameter) String() string { return p.values.Get(p.name) }
func (p parameter) Type() string   { return "string" }

// Set refuses what an unset shell variable gives, which would match every job.
func (p parameter) Set(s string) error {
	if s == "" || (p.name != "text" && strings.TrimSpace(s) == "") {
		return errors.New("it is empty")
	}
	p.values.Add(p.name, s)
	return nil
}

// question is a command that asks the index.
type question struct {
	*auditView
	values                       url.Values
	query                        audit.Query
	asCSV, allGaps, coverageJSON bool
}

// question returns a command with all of queryFlags but some. Its argument, if it takes one, is the package.
func (v *auditView) question(use, short string, args int, without []string, run func(context.Context, *question, *audit.Index) error) *cobra.Command {
	q := &question{auditView: v, values: url.Values{}}
	cmd := v.command(use, short, q.parse(args), func(ctx context.Context, _ []string) error {
		return v.withIndex(ctx, func(x *audit.Index) error {
			slow := time.AfterFunc(3*time.Second, func() {
				if !q.coverageJSON {
					say("the index is catching up with the records")
				}
			})
			err := x.CatchUp(ctx)
			if slow.Stop(); err != nil {
				return err
			}
			return run(ctx, q, x)
		})
	})
	for _, f := range queryFlags {
		if !slices.Contains(without, f.name) {
			cmd.Flags().Var(parameter{q.values, f.name}, f.name, f.usage)
		}
	}
	cmd.Flags().BoolVar(&q.allGaps, "all-gaps", false, "list every record that could not be seen into")
	if args == 0 {
		cmd.Flags().BoolVar(&q.asCSV, "csv", false, "print CSV that is safe in a spreadsheet")
		cmd.Flags().BoolVar(&q.coverageJSON, "coverage-json", false, "write the coverage and the next cursor to stderr as one line of JSON")
	}
	return cmd
}

func (q *question) parse(count int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) (err error) {
		if err := cobra.ExactArgs(count)(cmd, args); err != nil {
			return err
		} else if q.asCSV && q.asJSON {
			return errors.New("choose one of --json and --csv")
		}
		if count > 0 && (parameter{q.values, "package"}).Set(args[0]) != nil {
			return errors.New("name a package, as NAME or NAME@VERSION")
		}
		q.query, err = audit.ParseQuery(q.values)
		q.query.AllGaps = q.allGaps
		if bad, is := errors.AsType[*audit.QueryError](err); is && cmd.Flags().Lookup(bad.Field) != nil {
			return fmt.Errorf("--%w", err)
		}
		return err
	}
}

func (v *auditView) withIndex(ctx context.Context, run func(*audit.Index) error) error {
	x, err := audit.Open(ctx, v.config, v.ledger)
	if err != nil {
		return err
	}
	defer x.Close()
	return run(x)
}

// rows is a page of them.
type rows interface {
	WriteJSONLines(io.Writer) error
	WriteCSV(io.Writer) error
}

// print keeps stdout to the rows in every format.
func (q *question) print(page rows, table func(io.Writer), next string, c audit.Coverage) (err error) {
	switch {
	case q.asJSON:
		err = page.WriteJSONLines(os.Stdout)
	case q.asCSV:
		err = page.WriteCSV(os.Stdout)
	default:
		w := newTable()
		table(w)
		err = w.Flush()
	}
	if err != nil {
		return err
	} else if q.coverageJSON {
		return writeCoverageJSON(os.Stderr, next, c)
	}
	writeCoverage(os.Stderr, next, c)
	return nil
}

func (v *auditView) searchCommand() *cobra.Command {
	return v.question("search", "Find jobs by host, package, repository, author, commit, verdict, time or log text", 0, []string{"kind"},
		func(ctx context.Context, q *question, x *audit.Index) error {
			r, err := x.Search(ctx, q.query)
			if err != nil {
				return err
			}
			return q.print(r, func(w io.Writer) { writeRows(w, r.Rows) }, r.Next, r.Coverage)
		})
}

func writeRows(w io.Writer, rows []audit.Row) {
	if len(rows) == 0 {
		fmt.Fprintln(w, "No job matches in what could be seen.")
		return
	}
	fmt.Fprintln(w, "JOB\tFOR\tCOMMIT\tNAME\tAUTHOR\tBEGAN\tCONCLUSION\tDENIALS\tSENT\tMATCH")
	for _, r := range rows {
		match := slices.DeleteFunc([]string{r.HostList(), r.PackageList()}, func(s string) bool { return s == "" })
		if r.Log != nil {
			match = append(match, fmt.Sprintf("line %d: %s", r.Log.Line, r.Log.Text))
		}
		fmt.Fprintf(w, "%s\t%s\t%.8s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\n", attemptName(r.Job, r.Attempt.Attempt), subjectOf(r.Attempt), text.Line(r.Commit), text.Line(r.Name),
			authorOf(r.Attempt), localTime(r.Began), conclusionOf(r.Attempt), r.Denials, units.Size(r.BytesUp), text.Line(strings.Join(match, " | ")))
	}
}

func attemptName(job string, attempt int) string {
	if attempt > 1 {
		return fmt.Sprintf("%s (attempt %d)", text.Line(job), attempt)
	}
	return text.Line(job)
}

func subjectOf(a audit.Attempt) string {
	if a.PullRequest != 0 {
		return fmt.Sprintf("%s#%d", text.Line(a.Repository), a.PullRequest)
	} else if a.Branch != "" {
		return text.Line(a.Repository) + "@" + text.Head(text.Line(a.Branch), 40)
	}
	return text.Line(a.Repository)
}

func authorOf(a audit.Attempt) string {
	if a.Author.Login == "" {
		return fmt.Sprint(a.Author.ID)
	}
	return text.Line(a.Author.Login)
}

func conclusionOf(a audit.Attempt) string {
	if a.Conclusion == "" {
		return "-"
	}
	return text.Line(string(a.Conclusion))
}

func (v *auditView) findingsCommand() *cobra.Command {
	return v.question("findings", "List denied egress, first-seen hosts, large uploads and full CPUs", 0, nil,
		func(ctx context.Context, q *question, x *audit.Index) error {
			l, err := x.SearchFindings(ctx, q.query)
			if err != nil {
				return err
			}
			return q.print(l, func(w io.Writer) { writeFindings(w, l.Findings) }, l.Next, l.Coverage)
		})
}

func writeFindings(w io.Writer, findings []audit.Finding) {
	if len(findings) == 0 {
		fmt.Fprintln(w, "No finding matches in what could be seen.")
		return
	}
	fmt.Fprintln(w, "TIME\tKIND\tJOB\tFOR\tAUTHOR\tEVENT\tFINDING")
	for _, f := range findings {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%d\t%s\n",
			localTime(f.Time), f.Kind, attemptName(f.Job, f.Attempt.Attempt), subjectOf(f.Attempt), authorOf(f.Attempt), f.Seq, text.Line(f.Message))
	}
}

func (v *auditView) reindexCommand() *cobra.Command {
	return v.command("reindex", "Rebuild the search index, checking every record's events against its seal", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		return v.withIndex(ctx, func(x *audit.Index) error {
			if err := x.Reindex(ctx); err != nil {
				return err
			}
			r, err := x.Search(ctx, audit.Query{Limit: 1, AllGaps: true})
			if err != nil {
				return err
			} else if v.asJSON {
				return writeJSON(os.Stdout, r.Coverage)
			}
			writeCoverage(os.Stdout, "", r.Coverage)
			return nil
		})
	})
}
