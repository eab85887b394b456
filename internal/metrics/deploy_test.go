package metrics

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const alertsFile, dashboardFile, manual = "../../deploy/alerts.yml", "../../deploy/dashboard.json", "../../docs/monitoring.md"

// query is an expression, with the text that shows its labels.
type query struct{ Expr, LegendFormat string }

func alertQueries(t *testing.T) (all []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	must.Do(t, yaml.Unmarshal(must.Get(os.ReadFile(alertsFile)), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			all = append(all, query{rule.Expr, rule.Annotations.Summary})
		}
	}
	return all
}

func dashboardQueries(t *testing.T) (all []query) {
	var file struct{ Panels []struct{ Targets []query } }
	must.Do(t, json.Unmarshal(must.Get(os.ReadFile(dashboardFile)), &file))
	for _, panel := range file.Panels {
		all = append(all, panel.Targets...)
	}
	return all
}

var (
	selector = regexp.MustCompile(`(firebreak_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(?:=~|!=|=)"([^"]*)"`)
	grouping = regexp.MustCompile(`(?:by|without) \(([^)]*)\)`)
	shown    = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+)`)
)

func TestAlertsAndDashboardUseWhatExists(t *testing.T) {
	served := everything(t)
	queries := slices.Concat(alertQueries(t), dashboardQueries(t))
	must.Equal(t, "found the queries", len(queries) > 40, true)
	for _, q := range queries {
		labels := map[string]bool{"job": true, "instance": true}
		for _, s := range selector.FindAllStringSubmatch(q.Expr, -1) {
			if served[s[1]] == nil {
				t.Errorf("there is no %s", s[1])
			}
			for name := range served[s[1]] {
				labels[name] = true
			}
			for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
				for value := range strings.SplitSeq(m[2], "|") {
					if m[1] != "job" && !served[s[1]][m[1]][value] {
						t.Errorf("%s has no %s=%q", s[1], m[1], value)
					}
				}
			}
		}
		for _, used := range slices.Concat(grouping.FindAllStringSubmatch(q.Expr, -1), shown.FindAllStringSubmatch(q.LegendFormat, -1)) {
			for name := range strings.SplitSeq(used[1], ", ") {
				if !labels[name] {
					t.Errorf("%s has no label %s", q.Expr, name)
				}
			}
		}
	}
}

// The manual has a row for each metric, which names its labels, and speaks of no other.
func TestManualListsEveryMetric(t *testing.T) {
	page := string(must.Get(os.ReadFile(manual)))
	served, listed := everything(t), map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(firebreak_\\w+)(?:\\{(.*?)\\})?`").FindAllStringSubmatch(page, -1) {
		listed[row[1]] = strings.Join(slices.Sorted(strings.SplitSeq(row[2], ", ")), ", ")
	}
	for name, labels := range served {
		if name, isHistogram := strings.CutSuffix(name, "_bucket"); isHistogram || !strings.HasSuffix(name, "_sum") && !strings.HasSuffix(name, "_count") {
			delete(labels, "le")
			got, has := listed[name]
			must.Equal(t, name, fmt.Sprint(has, got), fmt.Sprint(true, strings.Join(slices.Sorted(maps.Keys(labels)), ", ")))
		}
	}
	for _, s := range selector.FindAllStringSubmatch(page+string(must.Get(os.ReadFile("../../docs/disk.md"))), -1) {
		if served[s[1]] == nil && served[s[1]+"_bucket"] == nil {
			t.Errorf("there is no %s", s[1])
		}
	}
}

func TestPrometheusTakesTheRules(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("NOT CHECKED: the alerts and the dashboard's expressions, as promtool is not on PATH; Debian's prometheus package has it")
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: panel%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "5m"))
	}
	for _, args := range [][]string{
		{"check", "rules", alertsFile, must.Write(t, t.TempDir()+"/dashboard.yml", rules)},
		{"test", "rules", "testdata/alerts_test.yml"},
		{"check", "metrics"},
	} {
		cmd := exec.CommandContext(t.Context(), "promtool", args...)
		cmd.Stdin = strings.NewReader(scrapeText(populated(t)))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}
