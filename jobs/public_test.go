package jobs

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func (r *rig) isForAnyone(job string) bool {
	attempts := must.Get(r.store.Attempts(r.t.Context(), job))
	return attempts[len(attempts)-1].Public
}

func TestAPageClosesBeforeAnythingPrivateIsReached(t *testing.T) {
	r := newStoppedRig(t, "")
	r.config.Egress = config.Egress{Resolve: policy.Pins{must.Get(policy.ParseHost("mirror.test")): {}}}
	defer must.Get(r.Start(t.Context()))()
	connection := func(host string, verdict event.Verdict) event.Event {
		return event.Event{Connection: &event.Connection{Host: host, Port: 443, Verdict: verdict}}
	}
	for number, c := range []struct {
		what   string
		event  event.Event
		public bool
	}{
		{"a public host", connection("a.test", event.Allowed), true},
		{"a private host that was denied", connection("mirror.test", event.Denied), true},
		{"a private host", connection("mirror.test", event.Allowed), false},
		{"a link to one", event.Event{Request: &event.Request{Host: "mirror.test", Port: 443, Verdict: event.Allowed}}, false},
		{"the image's own registry", event.Event{Access: &event.Access{Registries: []event.Registry{{Preset: "go"}}}}, true},
		{"a mirror", event.Event{Access: &event.Access{Registries: []event.Registry{{Preset: "go"}, {Preset: "npm", Mirror: true}}}}, false},
		{"a cache", event.Event{Cache: &event.Cache{State: event.CacheHit}}, true},
		{"a private cache", event.Event{Cache: &event.Cache{State: event.CacheHit, Private: true}}, false},
	} {
		r.open(number+1, c.what)
		lease := must.Get(r.claim(t.Context(), room{})).lease
		a := must.Get(r.attempt(lease))
		a.publishing.Wait()
		must.Equal(t, "before "+c.what, r.isForAnyone(lease.Job), true)
		must.Do(t, r.events(t.Context(), lease, c.event))
		must.Equal(t, "after "+c.what, r.isForAnyone(lease.Job), c.public)
		r.publish(t.Context(), a, false) // GitHub's answer can come this late
		must.Equal(t, "after "+c.what+" and a late answer", r.isForAnyone(lease.Job), c.public)
	}
}

func TestAPageIsForAnyoneOnlyIfItsRepositoryWasPublicAsItRan(t *testing.T) {
	r := newRig(t, "credentials: {deploy: {secret_file: s, host: api.example.test, methods: [GET], paths: [/**], repositories: [acme/app]}}")
	last := func() bool {
		r.settle()
		return r.isForAnyone(r.lastJob().ID)
	}
	r.open(1, "public")
	must.Equal(t, "a fork's job", last(), true)
	public := r.lastJob()
	r.send("push", r.repo.PushPayload("refs/heads/main", "", maintainer))
	must.Equal(t, "a job with a credential", last(), false)

	public.PublicAt = time.Now().Add(-2 * publicFresh).UnixMilli()
	must.Equal(t, "after a wait in the queue", r.isPublic(t.Context(), public), true)
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		if !strings.Contains(req.URL.Path, "access_tokens") {
			fault.Status = http.StatusUnprocessableEntity
		}
		return fault
	})
	must.Equal(t, "when GitHub does not say", r.isPublic(t.Context(), public), false)
	r.hub.SetFault(nil)
	for number, visibility := range []fakegithub.Visibility{fakegithub.Private, fakegithub.Internal} {
		r.repo.SetVisibility(visibility)
		must.Equal(t, "made "+string(visibility)+" during the wait", r.isPublic(t.Context(), public), false)
		r.open(2+number, string(visibility))
		must.Equal(t, "a job that is "+string(visibility), last(), false)
	}
	r.repo.SetVisibility(fakegithub.Public)
	must.Do(t, r.store.Command(t.Context(), store.Retry, r.lastJob().ID))
	must.Equal(t, "its retry", last(), false)
}
