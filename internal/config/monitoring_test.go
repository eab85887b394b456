package config

import (
	"fmt"
	"testing"

	"github.com/sirupsen/logrus"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestMonitoringKeys(t *testing.T) {
	c := must.Get(load(t, "{metrics: {listen: '127.0.0.1:9464'}, log: {format: JSON, level: warn}, limits: {disk_budget: 30 %}}"))
	must.Equal(t, "metrics", c.Metrics.Listen, "127.0.0.1:9464")
	must.Equal(t, "log", c.Log, Log{LogJSON, logrus.WarnLevel})
	must.Equal(t, "a share", c.Limits.DiskBudget.Of(1000), 300)
	must.Equal(t, "a size", must.Get(load(t, "limits: {disk_budget: 2G}")).Limits.DiskBudget.Of(1000), 2*units.GiB)
	must.Equal(t, "metrics by default", Default().Metrics.Listen, "")
	for file, want := range map[string]string{
		"log: {format: xml}": "text or json", "log: {level: panic}": "debug, info, warning or error", "metrics: {listen: 9464}": "not an address",
		"limits: {disk_budget: 0%}": "not a budget", "limits: {disk_budget: 101%}": "not a budget", "limits: {disk_budget: 50}": "not a budget", "limits: {disk_budget: 0}": "not a budget",
	} {
		_, err := load(t, file)
		must.Fail(t, err, want)
	}
}

func TestABudgetIsNeverNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := fmt.Sprint(rapid.IntRange(-5, 2000).Draw(t, "number")) + rapid.StringMatching(`[ %.0-9GiMkB]{0,4}`).Draw(t, "unit")
		if b, err := parseBudget(s); err == nil && (b.Of(units.TiB) < units.MiB || b.Percent > 100) {
			t.Fatalf("%q gives %+v", s, b)
		}
	})
}
