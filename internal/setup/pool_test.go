package setup_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const (
	otherRights = "checks:write contents:read merge_queues:read metadata:read "
	poolEvents  = " [check_run check_suite merge_group pull_request push workflow_job]"
)

func (w *world) rights() string {
	m := w.hub.Manifests()[0]
	return fmt.Sprint(m.Permissions, m.Events)
}

func TestAFirstPoolForAnOrganisation(t *testing.T) {
	w := newWorld(t)
	p := w.setup("--org", "Acme", "--actions", "@ACME")
	pools := w.complete(p).Actions.Pools
	must.Equal(t, "rights", w.rights(), "map[actions:read "+otherRights+"organization_self_hosted_runners:write pull_requests:read]"+poolEvents)
	must.Equal(t, "pools", fmt.Sprintln(len(pools), pools[0].Org, pools[0].Labels, pools[0].Max), "1 acme [firebreak] 2\n")
	must.Lack(t, p.exits(0, "runs-on: [firebreak]"), "Warning")
}

func TestAFirstPoolForARepository(t *testing.T) {
	w := newWorld(t)
	p := w.setup("--actions", "maintainer/app")
	form := w.get(p.formURL()).body
	must.Contain(t, form, "may administer repositories")
	comeback := w.submit(form)
	w.ping()
	w.get(comeback)
	p.exits(0, confirmed)
	must.Equal(t, "rights", w.rights(), "map[actions:read administration:write "+otherRights+"pull_requests:read]"+poolEvents)
	must.Equal(t, "repository", w.load().Actions.Pools[0].Repository, "maintainer/app")
}

func TestAPoolThatCouldNotWorkIsRefusedBeforeTheAppIsMade(t *testing.T) {
	w := newWorld(t)
	w.setup("--actions", "acme").exits(1, "--actions: ", "--org acme")
	w.setup("--actions", "other/app", "--org", "acme").exits(1, "--org other")
	w.setup("--actions", "acme/*", "--org", "acme").exits(1, `write "owner/name"`)
	w.setup("--actions", "https://git.example.test/acme").exits(1, "write an organisation")
	w.setup("--actions", "pat/app", "--repositories", "pat/lib").exits(1, `add "pat/app" to repositories`)
	_, err := os.Stat(w.config)
	must.Equal(t, "nothing is written", os.IsNotExist(err), true)
}

func TestPoolsThatAreThereStayAndDecideTheRights(t *testing.T) {
	w := newWorld(t)
	w.configure("actions:\n  pools:\n    - {org: acme, labels: [big], max: 9}\n")
	w.hub.Lose("ping", []byte(pingPayload))
	w.overPipes("setup", "--config", w.config, "--actions", "acme").exits(0, "write a pool as",
		"lacks the permission actions: read, the permission organization_self_hosted_runners: write, the event workflow_job")

	w.setup("--force", "--org", "other", "--actions", "other").exits(1, "has pools already")
	pools := w.complete(w.setup("--force", "--org", "acme")).Actions.Pools
	must.Equal(t, "pools", fmt.Sprint(len(pools), pools[0].Max), "1 9")
	must.Contain(t, w.rights(), "organization_self_hosted_runners:write", "workflow_job")
}
