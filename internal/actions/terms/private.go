package terms

import (
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Private names what a pool has that is not the public's. GitHub's own hosts do not count, wherever they are: every runner needs them.
// Nor does observing, under which no pin or grant applies.
func Private(operator config.Egress, t runner.Terms) (has []string) {
	own := slices.DeleteFunc(slices.Clone(t.Rights.Egress), func(r policy.Rule) bool { return slices.Contains(t.Rights.Trial, r) })
	rules := slices.DeleteFunc(slices.Concat(own, t.Rights.Requests.Hosts(), preset.Hosts(t.Registries)), t.Service.Covers)
	for host := range operator.Resolve {
		if rules.Lookup(host).Allowed() {
			has = append(has, "the pinned host "+host.String())
		}
	}
	for _, grant := range operator.Private {
		reached, _ := rules.Under(policy.Policy{grant.Names})
		for _, rule := range reached {
			has = append(has, "the private host "+rule.String())
		}
	}
	for _, name := range t.Credentials {
		has = append(has, "the credential "+name)
	}
	// The proxy resolves names itself, and anyone can point one of their own inwards.
	if operator.Proxy != nil && (t.Observing || slices.ContainsFunc(rules, policy.Rule.EveryName)) {
		has = append(has, "leave for every name that egress.proxy reaches")
	}
	slices.Sort(has)
	return slices.Compact(has)
}

// Unaccounted returns an error if a host has found anything private that some terms do not name.
func Unaccounted(found []string, t runner.Terms) error {
	if more := slices.DeleteFunc(slices.Clone(found), func(phrase string) bool { return slices.Contains(t.Private, phrase) }); len(more) > 0 {
		return fmt.Errorf("on this host the pool has %s, which has not been judged yet; a later runner gets that, unless public repositories can reach the pool", listed(more))
	}
	return nil
}

func closedToPublic(pool actions.Target, t runner.Terms) bool {
	return len(t.Private) > 0 && !pool.AllowPublic
}

// publicWayIn says how a public repository can reach a pool, and how to end that. It returns "" if none can.
func publicWayIn(pool actions.Target) string {
	group := pool.Group
	if !group.AllowsPublic {
		return ""
	}
	const fix = `; turn off "Allow public repositories" in the group's settings`
	if !group.Selected {
		return fmt.Sprintf("the runner group %q is open to public repositories"+fix, text.Line(group.Name))
	}
	for _, r := range group.Repositories {
		if !r.Private && pool.Org == "" {
			return pool.Repository + " is public; make it private"
		} else if !r.Private {
			return fmt.Sprintf("the runner group %q has the public repository %s"+fix, text.Line(group.Name), text.Line(r.FullName))
		}
	}
	return ""
}
