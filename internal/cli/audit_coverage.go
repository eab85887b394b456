package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/text"
)

func writeCoverageJSON(w io.Writer, next string, c audit.Coverage) error {
	line, err := json.Marshal(struct {
		Next     string         `json:"next,omitempty"`
		Coverage audit.Coverage `json:"coverage"`
	}{next, c})
	if err == nil {
		_, err = w.Write(text.JSON(append(line, '\n')))
	}
	return err
}

func writeCoverage(w io.Writer, next string, c audit.Coverage) {
	stamp := func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }
	if next != "" {
		fmt.Fprintf(w, "There are more. Raise --limit, or go on with --cursor %s\n", next)
	}
	switch {
	case c.From.IsZero():
		fmt.Fprintln(w, "No record is kept, so this covers no period.")
	case c.From.After(c.To):
		fmt.Fprintf(w, "This covers no period: it would begin at %s and end at %s.\n", stamp(c.From), stamp(c.To))
	default:
		fmt.Fprintf(w, "This covers %s, from %s to %s.\n", counted(c.Records, "record"), stamp(c.From), stamp(c.To))
	}
	if c.Removed > 0 {
		fmt.Fprintf(w, "Retention has removed %s, sealed up to %s.\n", counted(c.Removed, "record"), stamp(c.RemovedThrough))
	}
	for _, note := range c.Notes {
		fmt.Fprintln(w, text.Line(note))
	}
	if c.Unseen == 0 {
		return
	}
	fmt.Fprintf(w, "It could not see all of %s:\n", counted(c.Unseen, "record"))
	for _, r := range c.Reasons {
		fmt.Fprintf(w, "  %s (%d): %s\n", r.Reason, r.Records, r.Explanation)
	}
	for _, g := range c.Gaps {
		line := fmt.Sprintf("%s  %s %s  %s  %s", attemptName(g.Job, g.Attempt), g.Repository, g.Name, joined(g.Reasons), g.Detail)
		fmt.Fprintln(w, "    "+text.Line(strings.TrimSpace(line)))
	}
	if more := c.Unseen - len(c.Gaps); more > 0 {
		fmt.Fprintf(w, "    and %d more, which --all-gaps lists\n", more)
	}
}

func joined[T ~string](items []T) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = string(item)
	}
	return strings.Join(parts, ", ")
}

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
