package jobs

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const onePool = "actions: {pools: [{org: acme, labels: [firebreak], max: 2}]}"

func TestThePoolsHearOfEachJobOnce(t *testing.T) {
	r := newStoppedRig(t, onePool)
	heard := func(payload []byte) (all string) {
		must.Do(t, r.hub.Send("workflow_job", payload))
		for len(r.noticed) > 0 {
			job := <-r.noticed
			all += fmt.Sprint(job.Repository.FullName, " ", job.Status)
		}
		return all
	}
	wanted := fakegithub.Job{Labels: []string{"firebreak"}}
	queued := r.repo.Queue(wanted).Payload()
	must.Equal(t, "a job", heard(queued), "Acme/app queued")
	must.Equal(t, "a repeat", heard(queued), "")

	var fields map[string]json.RawMessage
	must.Do(t, json.Unmarshal(r.repo.Queue(wanted).Payload(), &fields))
	delete(fields, "installation")
	must.Equal(t, "a repository's own webhook", heard(must.Get(json.Marshal(fields))), "")

	unserved := must.Get(r.hub.AddRepository("other/app")).Queue(wanted)
	must.Equal(t, "a repository that is not served", heard(unserved.Payload()), "")
	registered := r.hub.AddRunner(fakegithub.Runner{Name: "one", Scope: "other/app", Labels: wanted.Labels, Online: true})
	must.Equal(t, "once a runner has its job", heard(must.Get(r.hub.Assign(unserved.ID, registered.ID)).Payload()), "other/app in_progress")

	r.hub.Lose("workflow_job", r.repo.Queue(wanted).Payload())
	must.Do(t, r.redeliver(t.Context()))
	must.Lack(t, fmt.Sprint(r.hub.Requests()), "/attempts")
	tasks, _, _, err := r.store.Pending(t.Context())
	must.Equal(t, "tasks", fmt.Sprint(tasks, err), "0 <nil>")
}
