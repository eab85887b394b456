package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// The first pool's.
const (
	poolLabel = "firebreak"
	poolMax   = "2"
)

func (s *session) askPool(ctx context.Context, d *draft) error {
	q := question{flag: "actions", given: s.Actions, optional: true, take: func(answer string) error { return s.takePool(d, answer) }}
	if len(d.config.Actions.Pools) == 0 {
		q.text = "Where to run GitHub Actions jobs too: an organisation, or one repository such as acme/app (empty for nowhere)"
	}
	return s.settle(ctx, q)
}

func (s *session) takePool(d *draft, answer string) error {
	scope, pools := strings.ToLower(strings.TrimPrefix(answer, "@")), d.config.Actions.Pools
	owner, _, isRepository := strings.Cut(scope, "/")
	switch {
	case scope == "none" || scope == "no" || slices.ContainsFunc(pools, func(p config.Pool) bool { return p.Scope() == scope }):
		return nil
	case scope == "yes" || scope == "y" || !accountPattern.MatchString(owner):
		return errors.New(`write an organisation, as in "acme", or a repository, as in "acme/app"`)
	case len(pools) > 0:
		return fmt.Errorf("%s has pools already; add one for %s under actions.pools, and the App gets what they all need", d.path, scope)
	// Without --org the owner is a person, who is known only once the App is registered.
	case !s.PublicApp && !strings.EqualFold(owner, s.Organisation) && (s.Organisation != "" || !isRepository):
		return fmt.Errorf("only its owner can install a private App; run setup with --org %s or --public-app, or for a person's account name one repository, as in %[1]s/app", owner)
	}
	kind := "org"
	if isRepository {
		kind = "repository"
	}
	pool := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{
		bare(kind), quoted(scope), bare("labels"), quotedList([]string{poolLabel}), bare("max"), bare(poolMax),
	}}
	next := *d
	err := next.set(setting{"actions.pools", &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{pool}},
		`Runners for GitHub Actions. Their jobs reach GitHub alone, until a pool's "egress" allows more.`})
	if err == nil && len(next.config.Repositories) > 0 {
		err = next.config.CheckPools()
	}
	if err == nil {
		*d = next
	}
	return err
}

// poolKinds says which permissions over runners the App needs.
func poolKinds(c *config.Config) (orgPools, repoPools bool) {
	for _, p := range c.Actions.Pools {
		orgPools, repoPools = orgPools || p.Org != "", repoPools || p.Repository != ""
	}
	return orgPools, repoPools
}

// poolRights tells the browser what the App may do for pools.
func poolRights(c *config.Config) (text string) {
	orgPools, repoPools := poolKinds(c)
	if orgPools || repoPools {
		text = "For GitHub Actions it may read workflow runs and their logs. "
	}
	if orgPools {
		text += "It may manage the organisation's runners. "
	}
	if repoPools {
		text += "It may administer repositories, which GitHub demands for adding runners to one. "
	}
	return text
}

func (s *session) explainPools(c *config.Config) {
	for _, p := range c.Actions.Pools {
		s.say("  actions.pools   Up to %d runners in %s, for runs-on: [%s]", p.Max, p.Scope(), strings.Join(p.Labels, ", "))
		if p.Org != "" {
			s.say("                  Public repositories get them only if the runner group at GitHub allows that.")
		}
	}
}
