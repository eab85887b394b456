package cache

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestA22WhoStartsFromAStoredCache(t *testing.T) {
	layout := Layout{Image: "sha256:a", Paths: []string{"a", "b"}, Size: units.GiB}
	fork, branch, trunk := Scope{}, Scope{Trusted: true}, Scope{Trusted: true, Saves: true}
	both, network := Mark{Credentials: []string{"deploy", "read"}}, Mark{Network: true}
	for _, c := range []struct {
		what        string
		scope       Scope
		credentials []string
		mark        Mark
		layout      Layout
		want        event.CacheState
	}{
		{"a fork, from a public one", fork, nil, Mark{}, layout, event.CacheHit},
		{"a fork, from one with credentials", fork, nil, both, layout, event.CacheWithheld},
		{"a fork that gets those credentials too", fork, both.Credentials, both, layout, event.CacheWithheld},
		{"a fork, from one with a private mirror", fork, nil, network, layout, event.CacheWithheld},
		{"a branch, from one with a private mirror", branch, nil, network, layout, event.CacheHit},
		{"a branch that gets all of the credentials", branch, []string{"read", "more", "deploy"}, both, layout, event.CacheHit},
		{"a branch that lacks one", branch, []string{"read"}, both, layout, event.CacheWithheld},
		{"the default branch, once it has lost one", trunk, []string{"read"}, both, layout, event.CacheWithheld},
		{"another image", trunk, nil, Mark{}, Layout{"sha256:b", layout.Paths, layout.Size}, event.CacheMiss},
		{"another size", branch, nil, Mark{}, Layout{layout.Image, layout.Paths, 2 * units.GiB}, event.CacheMiss},
		{"a reader with fewer paths", fork, nil, Mark{}, Layout{layout.Image, []string{"a"}, layout.Size}, event.CacheHit},
		{"a writer with fewer paths", trunk, nil, Mark{}, Layout{layout.Image, []string{"a"}, layout.Size}, event.CacheMiss},
	} {
		state, reason := c.scope.Judge(Entry{Layout: layout, Mark: c.mark}, c.layout, c.credentials)
		must.Equal(t, c.what, state, c.want)
		must.Equal(t, c.what+" has a reason", reason != "", c.want != event.CacheHit)
	}
	must.Equal(t, "marks add up", fmt.Sprint(network.With(both).With(Mark{Credentials: []string{"read", "a"}})), "{[a deploy read] true}")
}

func TestKeysHaveIDsOfTheirOwn(t *testing.T) {
	seen := map[string]Key{}
	for _, key := range []Key{
		{1, "", "test"}, {2, "", "test"}, {1, "", "test (a)"}, {1, "", "Test"}, {0, "1", "test"}, {0, "/a", "test"}, {0, "/a b", "c"}, {0, "/a", "b c"}, {1, "", "../../x"},
	} {
		if other, taken := seen[key.ID()]; taken {
			t.Errorf("%v and %v are one cache", key, other)
		}
		seen[key.ID()] = key
		must.Lack(t, key.ID(), "/", ".")
	}
}
