package audit

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// WriteJSONLines writes the rows, one to a line. The caller must pass on Next and Coverage in some other way.
func (r Result) WriteJSONLines(w io.Writer) error { return writeJSONLines(w, r.Rows) }

// WriteJSONLines writes the findings, one to a line.
func (l FindingList) WriteJSONLines(w io.Writer) error { return writeJSONLines(w, l.Findings) }

func writeJSONLines[T Row | Finding](w io.Writer, rows []T) error {
	out := bufio.NewWriter(w)
	for _, row := range rows {
		line, err := json.Marshal(row)
		if err != nil {
			return err
		}
		_, _ = out.Write(text.JSON(append(line, '\n'))) // Flush reports it
	}
	return out.Flush()
}

var attemptColumns = []string{"job", "attempt", "name", "repository", "commit", "pull_request", "author", "author_id", "trust", "began", "ended", "conclusion", "seal"}

func (a Attempt) cells() []string {
	return []string{
		a.Job, strconv.Itoa(a.Attempt), a.Name, a.Repository, a.Commit, unlessZero(int64(a.PullRequest)), a.Author.Login, strconv.FormatInt(a.Author.ID, 10),
		a.Trust, stamp(a.Began), stamp(a.Ended), string(a.Conclusion), string(a.Seal),
	}
}

func unlessZero(n int64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(n, 10)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// WriteCSV writes a heading and the rows, with no cell that a spreadsheet would take for a formula.
func (r Result) WriteCSV(w io.Writer) error {
	table := [][]string{append(attemptColumns[:len(attemptColumns):len(attemptColumns)], "denials", "bytes_up", "hosts", "packages", "log_line", "log_text")}
	for _, row := range r.Rows {
		var log LogMatch
		if row.Log != nil {
			log = *row.Log
		}
		table = append(table, append(row.cells(),
			strconv.FormatInt(row.Denials, 10), strconv.FormatInt(row.BytesUp, 10), row.HostList(), row.PackageList(), unlessZero(log.Line), log.Text))
	}
	return writeCSV(w, table)
}

// WriteCSV is that of a Result, for findings.
func (l FindingList) WriteCSV(w io.Writer) error {
	table := [][]string{append([]string{"id", "kind", "time", "seq", "host", "message"}, attemptColumns...)}
	for _, f := range l.Findings {
		table = append(table, append([]string{f.ID, string(f.Kind), stamp(f.Time), strconv.FormatInt(f.Seq, 10), f.Host, f.Message}, f.cells()...))
	}
	return writeCSV(w, table)
}

func writeCSV(w io.Writer, table [][]string) error {
	for _, row := range table {
		for i := range row {
			row[i] = inertCell(row[i])
		}
	}
	return csv.NewWriter(w).WriteAll(table)
}

// formulaStart also looks after a semicolon or a comma, since a spreadsheet that expects the one splits there whatever the quotes say.
var formulaStart = lazy.MustCompile(`(^|[;,])([\s\p{Z}\p{Cf}"'` + "`" + `]*[-=+@＝＋－＠])`)

func inertCell(s string) string { return formulaStart().ReplaceAllString(text.Line(s), "$1'$2") }

// HostList has the row's hosts on one line. It is not made inert.
func (r Row) HostList() string { return list(r.Hosts, r.MoreHosts) }

// PackageList has the row's packages on one line. It is not made inert.
func (r Row) PackageList() string { return list(r.Packages, r.MorePackages) }

func list[T fmt.Stringer](items []T, more bool) string {
	var parts []string
	for _, item := range items {
		parts = append(parts, item.String())
	}
	if more {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, " | ")
}

func (u HostUse) String() string {
	switch {
	case u.Denied == 0:
		return u.Host + " (allowed)"
	case u.Allowed == 0:
		return u.Host + " (denied)"
	default:
		return u.Host + " (allowed and denied)"
	}
}

func (u PackageUse) String() string {
	s := u.Preset + ":" + u.Name
	if u.Version != "" {
		s += "@" + u.Version
	}
	if u.Doubt != "" {
		s += " (perhaps: " + u.Doubt + ")"
	}
	return s
}
