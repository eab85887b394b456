package terms

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

const (
	refreshEvery = time.Hour
	// retryAfter follows a refresh that failed, while the list before it serves.
	retryAfter = 5 * time.Minute
	// maxHosts is several times what GitHub lists.
	maxHosts = 1024
)

// Meta is GitHub's meta API.
type Meta interface {
	ActionsDomains(context.Context, github.Scope) (github.Domains, error)
}

// service is the runner's preset: the hosts of GitHub's that it needs, each by its exact name.
type service struct {
	meta Meta
	// fixed has those that the configuration gives.
	fixed policy.Policy
	log   *logrus.Entry

	mu     sync.Mutex
	listed policy.Policy
	// due is zero until GitHub has answered once.
	due time.Time
}

func (s *service) hosts(ctx context.Context, scope github.Scope) (policy.Policy, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.due) {
		domains, err := s.meta.ActionsDomains(ctx, scope)
		listed := needed(domains)
		switch {
		case err != nil:
		case len(listed) > maxHosts:
			err = fmt.Errorf("it lists over %d hosts", maxHosts)
		case len(listed) == 0 && len(s.listed) > 0:
			err = fmt.Errorf("it lists none, where it had %d", len(s.listed))
		}
		switch {
		case err == nil:
			s.listed, s.due = listed, time.Now().Add(refreshEvery)
		case s.due.IsZero():
			return nil, fmt.Errorf("GitHub's meta API did not give the hosts that a runner needs: %w", err)
		default:
			s.due = time.Now().Add(retryAfter)
			s.log.WithError(err).Warn("GitHub's meta API did not give the hosts that a runner needs, so the last list stays")
		}
	}
	hosts, _ := slices.Concat(s.fixed, s.listed).Under(policy.Policy{policy.Everything})
	return hosts, nil
}

// ownHosts are the web and API servers, and the one for archives. An Enterprise Server lists no others.
func ownHosts(c config.GitHub) (hosts policy.Policy) {
	for _, url := range []string{c.URL, c.APIURL, strings.Replace(c.URL, "://", "://codeload.", 1)} {
		if a, err := preset.ParseAddress(url); err == nil {
			hosts = append(hosts, a.Rule())
		}
	}
	return hosts
}

// needed leaves out wildcards, of which the one for storage would admit anybody's account, and the hosts for packages and releases.
func needed(d github.Domains) (hosts policy.Policy) {
	for _, name := range slices.Concat(d.Actions, d.Inbound) {
		host, err := policy.ParseHost(name)
		first, rest, _ := strings.Cut(host.String(), ".")
		parents := strings.Split(rest, ".")
		if err == nil && (slices.Contains([]string{"github", "api", "codeload"}, first) || slices.Contains(parents, "actions") || slices.Contains(parents, "blob")) {
			hosts = append(hosts, policy.RuleFor(host, 0))
		}
	}
	hosts, _ = hosts.Under(policy.Policy{policy.Everything})
	return hosts
}
