package jobs

import (
	"fmt"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// using returns the steps of a job that reaches one host and fetches one package.
func using(host, version string, more ...string) []string {
	return append([]string{
		`{"access": {"registries": [{"preset": "npm"}]}}`,
		fmt.Sprintf(`{"connection": {"id": 1, "host": %q, "port": 443, "verdict": "allowed", "reason": "rule"}}`, host), `{"closed": {"id": 1}}`,
		fmt.Sprintf(`{"package": {"preset": "npm", "name": "left", "version": %q}}`, version),
	}, more...)
}

func TestACheckPointsOutWhatIsNew(t *testing.T) {
	r := newRig(t, "")
	number := 0
	summary := func(steps []string) string {
		number++
		pr := r.open(number, steps...)
		r.settle()
		return r.check(pr.HeadSHA, "test").Output.Summary
	}
	merge := func(steps []string) {
		r.setDefault(job(steps...))
		r.pushed("refs/heads/main", "", maintainer)
		r.settle()
	}
	must.Lack(t, summary(using("a.test", "1")), " since ")
	must.Lack(t, summary(using("b.test", "1")), " since ") // a pull request's run is no baseline
	merge(using("a.test", "1"))
	baseline := r.lastJob()
	merge([]string{"fail"})
	must.Contain(t, summary(using("a.test", "1")), "Nothing that was seen is new", baseline.HeadSHA[:12])
	before := summary(using("b.test", "2", "fail"))
	must.Contain(t, before, "New since", "host b.test\nversion npm left 2 (was 1)\n")
	compared := r.lastJob()

	events := joblog.Of(r.config.StateDir, baseline.ID, 1).Events()
	must.Do(t, os.Truncate(events, 0))
	must.Lack(t, summary(using("b.test", "1")), " since ")
	must.Do(t, os.Remove(events))
	must.Lack(t, summary(using("b.test", "1")), " since ")

	merge(using("b.test", "2"))
	seal := must.Get(r.lastAttempt(t.Context(), compared)).Seal
	must.Equal(t, "a complete Check", r.checkOf(compared, r.archive.Own(compared.ID, compared.Attempt), seal, 0).Output.Summary, before)
}
