// Package ratio compares Firebreak with a rival, side by side in one run.
//
// A machine's speed drifts, so the sides take turns, and what counts is the median of the
// ratios within each round. It is for benchmarks that run with -benchtime 1x:
//
//	func BenchmarkRatioNamespace(b *testing.B) {
//		ratio.Run(b, 21, ratio.Comparison{
//			ID: "namespace", Measure: "Namespace, tap and rules made and removed",
//			Ours:  &ratio.Side{Name: "netns", Run: ratio.Timed(withNetlink)},
//			Rival: &ratio.Side{Name: "the same with `ip` and `nft`", Run: ratio.Timed(withPrograms)},
//			Unit:  ratio.Seconds, Target: ratio.AtMost(0.5),
//		})
//	}
//
// Each result is a line on standard output, from which scripts/bench.sh makes its table.
package ratio

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"
)

// The variables that change a run.
const (
	roundsVariable = "FIREBREAK_BENCH_ROUNDS" // a count, in place of each benchmark's own
	rowsVariable   = "FIREBREAK_BENCH_ROWS"   // a regular expression for the whole of a comparison's ID
	aloneVariable  = "FIREBREAK_BENCH_ALONE"  // if set, no rival runs: values and phases, but no ratio
)

// Sample is one measurement.
type Sample struct {
	Value  float64 // in the comparison's unit
	Phases []Phase
}

// Phase is a named part of the time that a sample took.
type Phase struct {
	Name string        `json:"name"`
	Took time.Duration `json:"ns"`
}

// Side is one way to do the work. Comparisons that share a *Side share its samples.
type Side struct {
	Name string // a rival's is the table's "Against"
	Run  func() Sample
}

// Comparison is a row of the table.
type Comparison struct {
	ID          string // short, for choosing rows
	Measure     string
	Ours, Rival *Side
	Unit        Unit
	Target      Target // for ours divided by the rival's; the zero value is none
	Emulated    bool
	Note        string
}

// Timed makes a side's Run from work whose whole time counts.
func Timed(work func()) func() Sample {
	return func() Sample {
		start := time.Now()
		work()
		return Sample{Value: time.Since(start).Seconds()}
	}
}

// Mark is the moment at which a phase ended.
type Mark struct {
	Phase string
	At    time.Time
}

// Between returns the time from start to the last mark, with a phase for each mark.
func Between(start time.Time, marks ...Mark) Sample {
	var s Sample
	last := start
	for _, m := range marks {
		s.Phases = append(s.Phases, Phase{m.Phase, m.At.Sub(last)})
		last = m.At
	}
	s.Value = last.Sub(start).Seconds()
	return s
}

// Chosen reports whether any of these comparisons is to run, so that a benchmark can spare their set-up.
func Chosen(b testing.TB, ids ...string) bool {
	b.Helper()
	rows := os.Getenv(rowsVariable)
	pattern, err := regexp.Compile("^(?:" + rows + ")$")
	if err != nil {
		b.Fatalf("%s is no regular expression: %v", rowsVariable, err)
	}
	return rows == "" || slices.ContainsFunc(ids, pattern.MatchString)
}

// Alone reports whether rivals are left out.
func Alone() bool { return os.Getenv(aloneVariable) != "" }

// Run measures the comparisons together, and prints and returns their results.
// Each side runs once as a warm-up, and then once in each round.
func Run(b testing.TB, rounds int, comparisons ...Comparison) []Result {
	b.Helper()
	if text := os.Getenv(roundsVariable); text != "" {
		var err error
		if rounds, err = strconv.Atoi(text); err != nil || rounds < 1 {
			b.Fatalf("%s is %q: it must be a count of 1 or more", roundsVariable, text)
		}
	}
	var chosen []Comparison
	var sides []*Side
	for _, c := range comparisons {
		if !Chosen(b, c.ID) {
			continue
		}
		chosen = append(chosen, c)
		if !slices.Contains(sides, c.Ours) {
			sides = append(sides, c.Ours)
		}
		if !Alone() && !slices.Contains(sides, c.Rival) {
			sides = append(sides, c.Rival)
		}
	}
	samples, err := interleave(sides, rounds)
	if err != nil {
		b.Fatal(err)
	}
	var results []Result
	for _, c := range chosen {
		var rival []Sample
		if !Alone() {
			rival = samples[c.Rival]
		}
		results = append(results, Report(c, samples[c.Ours], rival))
	}
	return results
}

// Report prints the result of samples that were taken without Run. The rival has one for each of ours, one for all, or none.
func Report(c Comparison, ours, rival []Sample) Result {
	result := c.result()
	result.summarise(ours, rival)
	result.Print()
	return result
}

// interleave reverses the order in every other round, so that no side always follows the same one.
func interleave(sides []*Side, rounds int) (map[*Side][]Sample, error) {
	samples := map[*Side][]Sample{}
	for round := -1; round < rounds; round++ {
		for _, side := range sides {
			s := side.Run()
			if !(s.Value > 0) || math.IsInf(s.Value, 0) {
				return nil, fmt.Errorf("%s measured %v, of which no ratio can be made", side.Name, s.Value)
			}
			if round >= 0 {
				samples[side] = append(samples[side], s)
			}
		}
		slices.Reverse(sides)
	}
	return samples, nil
}

// Skip reports that the comparisons cannot run, and why. The benchmark goes on.
func Skip(b testing.TB, reason string, comparisons ...Comparison) {
	b.Helper()
	for _, c := range comparisons {
		if Chosen(b, c.ID) {
			result := c.result()
			result.Skipped = reason
			result.Print()
		}
	}
}

func (c Comparison) result() Result {
	r := Result{ID: c.ID, Measure: c.Measure, Unit: c.Unit, Target: c.Target, Emulated: c.Emulated, Note: c.Note}
	if c.Ours != nil {
		r.Ours.Name = c.Ours.Name
	}
	if c.Rival != nil {
		r.Rival.Name = c.Rival.Name
	}
	return r
}
