package ratio

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Table lays results out in Markdown: the ratios, the phases, the notes, and what could not run.
func Table(results []Result) string {
	var table, phases, notes, skipped strings.Builder
	listed := map[string]bool{}
	for _, r := range results {
		if r.Skipped != "" {
			fmt.Fprintf(&skipped, "- %s: %s\n", r.Measure, r.Skipped)
			continue
		}
		table.WriteString(row(r.Measure, r.Rival.Name, r.Target.text(), r.ratioText(), r.Unit.text(r.Ours.Value), r.Unit.text(r.Rival.Value),
			strconv.Itoa(r.Rounds), r.verdict(), map[bool]string{true: "yes", false: "no"}[r.Emulated]))
		for i, side := range []Summary{r.Ours, r.Rival} {
			// A side can be in several comparisons.
			if text := side.phasesText(); text != "" && !listed[text] {
				listed[text] = true
				phases.WriteString(row([]string{r.Measure, r.Measure + ": " + side.Name}[i], text))
			}
		}
		if r.Note != "" {
			fmt.Fprintf(&notes, "- %s: %s\n", r.Measure, r.Note)
		}
	}
	var parts []string
	for _, part := range [][2]string{
		{head("Measure", "Against", "Target", "Median ratio (quartiles)", "Firebreak", "The other", "Rounds", "Result", "Emulated"), table.String()},
		{head("Measure", "Median time of each phase"), phases.String()},
		{"Notes:\n\n", notes.String()},
		{"Could not run:\n\n", skipped.String()},
	} {
		if part[1] != "" {
			parts = append(parts, part[0]+part[1])
		}
	}
	return strings.Join(parts, "\n")
}

func head(cells ...string) string {
	return row(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}

func row(cells ...string) string {
	line := "|"
	for _, cell := range cells {
		line += " " + strings.ReplaceAll(cell, "|", `\|`) + " |"
	}
	return line + "\n"
}

func (r Result) ratioText() string {
	if r.Ratio == 0 {
		return "-"
	}
	return fmt.Sprintf("%sx (%s to %s)", digits(r.Ratio), digits(r.Low), digits(r.High))
}

func (r Result) verdict() string {
	switch {
	case r.Ratio == 0 || r.Target == Target{}:
		return "-"
	case r.Target.met(r.Ratio):
		return "met"
	}
	return "**missed**"
}

func (s Summary) phasesText() string {
	var parts []string
	for _, p := range s.Phases {
		parts = append(parts, p.Name+" "+digits(p.Took.Seconds()*1000)+" ms")
	}
	return strings.Join(parts, ", ")
}

func (t Target) text() string {
	bound := func(v float64) string {
		if v == math.Trunc(v) {
			return fmt.Sprintf("%.1fx", v)
		}
		return fmt.Sprintf("%gx", v)
	}
	switch {
	case t.Most != 0:
		return "at most " + bound(t.Most)
	case t.Least != 0:
		return "at least " + bound(t.Least)
	}
	return "none"
}

func (u Unit) text(v float64) string {
	switch {
	case v == 0:
		return "-"
	case u == Seconds && v < 1:
		return digits(v*1000) + " ms"
	case u == Bytes || u == BytesPerSecond:
		return digits(v/(1<<20)) + " Mi" + string(u)
	case u == PerSecond:
		return digits(v) + string(u)
	}
	return digits(v) + " " + string(u)
}

// digits keeps three significant digits, and all of those before the point.
func digits(v float64) string {
	if v == 0 {
		return "0"
	}
	return strconv.FormatFloat(v, 'f', min(max(2-int(math.Floor(math.Log10(math.Abs(v)))), 0), 4), 64)
}
