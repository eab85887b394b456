package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestActionsImage(t *testing.T) {
	full(t)
	s := newSite(t, "", "registries: {go: 'https://go.example.test', npm: 'https://npm.example.test', pip: 'https://pip.example.test', cargo: 'sparse+https://cargo.example.test/'}")
	// What the agent sets is what a step has beyond the usual, so a variable that it gains cannot be forgotten in sudo's list.
	p := s.runJob(fmt.Sprintf("image: default:actions\nuser: runner\negress: {allow: [{preset: go}, {preset: npm}, {preset: pip}, {preset: cargo}]}\nsteps: [{run: %q}]", `
		id -u; id -Gn; sudo id -u; touch /opt/hostedtoolcache/tool; test -n "$GOPROXY" -a -n "$SSL_CERT_FILE"
		comm -23 <(env | sort) <(sudo env | sort) | grep -vE '^(CI|FIREBREAK_\w*|HOME|USER|PATH|PWD|SHLVL|_)=' || true
		command -v node npm pip docker dockerd modprobe /usr/sbin/iptables busybox git git-lfs curl jq zip unzip zstd python3 cc make | wc -l
		ls /usr/libexec/docker/cli-plugins; ldconfig -p | grep -cE 'lib(icuuc|ssl|gssapi_krb5|z|lttng-ust)\.so\.[0-9]'
		test ! -e /etc/apt/apt.conf.d/99mmdebstrap; stat -fc %T /var/lib/docker /var/lib/containerd`)).expectEnd(0, "success ")
	must.Equal(t, "the job's output", p.stdout.String(), "1000\nrunner docker\n0\n18\ndocker-buildx\ndocker-compose\n5\next2/ext3\next2/ext3\n")

	all, _, err := newSite(t, "", "").host().Registries(t.Context(), images.Actions, []preset.Want{{Kind: preset.Apt}, {Kind: preset.NPM}, {Kind: preset.Pip}})
	must.Do(t, err)
	kinds := map[preset.Kind]bool{}
	for _, r := range all {
		kinds[r.Kind] = true
	}
	must.Equal(t, "presets with an address", fmt.Sprint(slices.Sorted(maps.Keys(kinds))), "[apt npm pip]")
}
