package ratio

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestMain(m *testing.M) {
	for _, name := range []string{roundsVariable, rowsVariable, aloneVariable} {
		os.Unsetenv(name)
	}
	os.Exit(m.Run())
}

// scripted yields the values in turn, and notes each of its runs.
func scripted(name string, order *string, values ...float64) *Side {
	return &Side{Name: name, Run: func() Sample {
		*order += name
		v := values[0]
		values = values[1:]
		return Sample{Value: v, Phases: []Phase{{"half", time.Duration(v) * time.Second / 2}}}
	}}
}

func TestRatiosAreTakenWithinRounds(t *testing.T) {
	var order string
	floor := scripted("F", &order, 1000, 1, 10, 4)
	results := Run(t, 3,
		Comparison{ID: "a", Ours: scripted("a", &order, 1000, 2, 5, 12), Rival: floor},
		Comparison{ID: "b", Ours: scripted("b", &order, 1000, 1, 10, 4), Rival: floor})
	must.Equal(t, "order", order, "aFb"+"bFa"+"aFb"+"bFa")
	// The ratios are 2, 0.5 and 3. That of the medians would be 1.25.
	a := results[0]
	must.Equal(t, "ratio and quartiles", [3]float64{a.Low, a.Ratio, a.High}, [3]float64{1.25, 2, 2.5})
	must.Equal(t, "medians", [2]float64{a.Ours.Value, a.Rival.Value}, [2]float64{5, 4})
	must.Equal(t, "phase", a.Ours.Phases[0], Phase{"half", 2500 * time.Millisecond})
	must.Equal(t, "second ratio", results[1].Ratio, 1)
}

func TestOneRivalSampleServesAll(t *testing.T) {
	must.Equal(t, "ratio", Report(Comparison{}, []Sample{{Value: 1}, {Value: 9}, {Value: 2}}, []Sample{{Value: 4}}).Ratio, 0.5)
}

func TestMedian(t *testing.T) {
	must.Equal(t, "one", Median([]float64{7}), 7)
	must.Equal(t, "even", Median([]float64{9, 1, 2, 4}), 3)
}

func TestVariablesNarrowARun(t *testing.T) {
	t.Setenv(roundsVariable, "1")
	t.Setenv(rowsVariable, "cold|warm")
	t.Setenv(aloneVariable, "1")
	var order string
	floor := scripted("F", &order)
	results := Run(t, 9,
		Comparison{ID: "cold", Ours: scripted("c", &order, 9, 3), Rival: floor, Unit: Seconds, Target: AtMost(1)},
		Comparison{ID: "cold-tuned", Ours: scripted("t", &order), Rival: floor})
	must.Equal(t, "order", order, "cc")
	must.Contain(t, Table(results), "| at most 1.0x | - | 3.00 s | - | 1 | - | no |")
}

func TestAValueThatMeasuresNothingIsRefused(t *testing.T) {
	for _, v := range []float64{0, -1, math.NaN(), math.Inf(1)} {
		_, err := interleave([]*Side{scripted("x", new(string), 1, v)}, 1)
		must.Fail(t, err, "no ratio")
	}
}

func TestBetween(t *testing.T) {
	start := time.Now()
	s := Between(start, Mark{"boot", start.Add(time.Second)}, Mark{"run", start.Add(3 * time.Second)})
	must.Equal(t, "value", s.Value, 3)
	must.Equal(t, "phases", [2]Phase(s.Phases), [2]Phase{{"boot", time.Second}, {"run", 2 * time.Second}})
}

func TestTableOfARunsOutput(t *testing.T) {
	output := "goos: linux\n--- FAIL: BenchmarkRatioLost\nBenchmarkRatio \t"
	for _, r := range []Result{
		{Measure: "Start", Unit: Seconds, Target: AtMost(0.2), Emulated: true, Rounds: 5, Ratio: 0.2, Low: 0.0912, High: 0.25, Note: "a note",
			Ours: Summary{Value: 0.5, Phases: []Phase{{"boot", 1500 * time.Microsecond}}}, Rival: Summary{Name: "a|b", Value: 2.5}},
		{Measure: "Slow", Target: AtMost(0.2), Ratio: 0.21},
		{Measure: "Rate", Unit: BytesPerSecond, Target: AtLeast(1), Ratio: 0.99, Ours: Summary{Value: 1234 << 20}},
		{Measure: "Fast", Target: AtLeast(0.8), Ratio: 0.8},
		{Measure: "Tuned", Skipped: "no kernel"},
	} {
		output += r.line() + "PASS\n"
	}
	must.Contain(t, Table(must.Get(Read(strings.NewReader(output)))),
		`| Start | a\|b | at most 0.2x | 0.200x (0.0912 to 0.250) | 500 ms | 2.50 s | 5 | met | yes |`,
		"0.210x (0 to 0) | - | - | 0 | **missed** | no |",
		"| at least 1.0x | 0.990x (0 to 0) | 1234 MiB/s | - | 0 | **missed** |",
		"0.800x (0 to 0) | - | - | 0 | met |",
		"| Start | boot 1.50 ms |", "- Start: a note", "Could not run:\n\n- BenchmarkRatioLost: it failed", "\n- Tuned: no kernel")
	_, err := Read(strings.NewReader(prefix + `{"id":`))
	must.Fail(t, err, "damaged")
}
