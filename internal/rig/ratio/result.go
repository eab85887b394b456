package ratio

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// prefix marks a result among whatever else a benchmark prints.
const prefix = "RATIO "

// Unit says what a sample's value counts.
type Unit string

// The units.
const (
	Seconds        Unit = "s"
	Bytes          Unit = "B"
	BytesPerSecond Unit = "B/s"
	PerSecond      Unit = "/s"
)

// Target bounds a ratio.
type Target struct {
	Most  float64 `json:"at_most,omitzero"`
	Least float64 `json:"at_least,omitzero"`
}

// AtMost is the target of a cost.
func AtMost(ratio float64) Target { return Target{Most: ratio} }

// AtLeast is the target of a rate.
func AtLeast(ratio float64) Target { return Target{Least: ratio} }

func (t Target) met(ratio float64) bool {
	return ratio >= t.Least && (t.Most == 0 || ratio <= t.Most)
}

// Result is what a comparison came to.
type Result struct {
	ID       string `json:"id"`
	Measure  string `json:"measure"`
	Unit     Unit   `json:"unit"`
	Target   Target `json:"target,omitzero"`
	Emulated bool   `json:"emulated"`
	Note     string `json:"note,omitzero"`
	Skipped  string `json:"skipped,omitzero"` // why it could not run
	Rounds   int    `json:"rounds"`
	// Ratio is the median of the rounds' ratios, and Low and High are their quartiles. They are 0 if no rival ran.
	Ratio float64 `json:"ratio"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
	Ours  Summary `json:"ours"`
	Rival Summary `json:"rival"`
}

// Summary has the medians of one side. Those of the phases need not add up to that of the whole.
type Summary struct {
	Name   string  `json:"name"`
	Value  float64 `json:"value"`
	Phases []Phase `json:"phases,omitzero"`
}

func (r *Result) summarise(ours, rival []Sample) {
	r.Rounds = len(ours)
	r.Ours.summarise(ours)
	if len(rival) == 0 {
		return
	}
	r.Rival.summarise(rival)
	var ratios []float64
	for i := range ours {
		ratios = append(ratios, ours[i].Value/rival[i%len(rival)].Value)
	}
	r.Low, r.Ratio, r.High = quantile(ratios, 0.25), Median(ratios), quantile(ratios, 0.75)
}

func (s *Summary) summarise(samples []Sample) {
	var values []float64
	var names []string
	times := map[string][]float64{}
	for _, sample := range samples {
		values = append(values, sample.Value)
		for _, p := range sample.Phases {
			if times[p.Name] == nil {
				names = append(names, p.Name)
			}
			times[p.Name] = append(times[p.Name], float64(p.Took))
		}
	}
	s.Value = Median(values)
	for _, name := range names {
		s.Phases = append(s.Phases, Phase{name, time.Duration(Median(times[name]))})
	}
}

// Median returns the middle of one or more values.
func Median(values []float64) float64 { return quantile(values, 0.5) }

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	below := int(at)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (at-float64(below))*(sorted[above]-sorted[below])
}

// Print writes the result's line.
func (r Result) Print() { fmt.Print(r.line()) }

func (r Result) line() string {
	encoded, err := json.Marshal(r)
	if err != nil {
		panic(err) // interleave lets finite numbers alone through
	}
	return prefix + string(encoded) + "\n"
}

// Read returns the results in a run's output, with one for each benchmark that failed.
func Read(output io.Reader) ([]Result, error) {
	var results []Result
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		if _, name, failed := strings.Cut(lines.Text(), "--- FAIL: "); failed {
			results = append(results, Result{Measure: name, Skipped: "it failed, and the output above says why"})
		}
		// Go prints a benchmark's name with no end of line, so a result may follow it.
		_, encoded, found := strings.Cut(lines.Text(), prefix+"{")
		if !found {
			continue
		}
		var r Result
		if err := json.Unmarshal([]byte("{"+encoded), &r); err != nil {
			return nil, fmt.Errorf("the result %.80q is damaged: %w", encoded, err)
		}
		results = append(results, r)
	}
	return results, lines.Err()
}
