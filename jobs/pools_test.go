package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

const onePool = "actions: {poll_every: 1h, pools: [{repository: acme/app, labels: [firebreak], max: 2}]}"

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

// inBothArrangements has control and a worker in one process, and then in two.
func inBothArrangements(t *testing.T, control, worker string, test func(*testing.T, *poolRig, *poolWorker)) {
	t.Run("together", func(t *testing.T) {
		r := newPoolRig(t, control+"\n"+worker)
		test(t, r, r.ownWorker())
	})
	t.Run("apart", func(t *testing.T) {
		r := newPoolRig(t, control)
		test(t, r, r.addWorker("w1", worker))
	})
}

func TestADeliveryGetsItsJobARunnerAndARecord(t *testing.T) {
	inBothArrangements(t, onePool, "jobs: {max_running: 1}", func(t *testing.T, r *poolRig, w *poolWorker) {
		r.await(r.open(1, "wait"), "in_progress")
		r.queue()
		r.awaitStatus("jobs.max_running")
		w.fake.release <- struct{}{}
		runner := w.admitted()
		must.Equal(t, "who runs it", r.ranBy(r.lastJob().ID), w.name+" "+r.store.Node())
		runner.pass()
		p, _ := r.sealed(r.lastJob().ID, 1, record.Valid)
		must.Equal(t, "the record", fmt.Sprintln(p.Job.Name, p.Outcome.Conclusion, p.Job.Actions.Program, joblog.Of(r.config.StateDir, p.Job.ID, 1).Tail(99)),
			"CI / build success 2.400.0 from GitHub\n")
		must.Contain(t, string(must.Get(os.ReadFile(joblog.Of(r.config.StateDir, p.Job.ID, 1).Events()))), "allowed.example.test")
	})
}

const spareRunner = "actions: {poll_every: 1h, pools: [{repository: acme/app, labels: [firebreak], max: 2, min_idle: 1}]}"

func TestASpareRunnerGivesWayToANativeJob(t *testing.T) {
	inBothArrangements(t, spareRunner, "jobs: {max_running: 1}", func(t *testing.T, r *poolRig, w *poolWorker) {
		spare := w.next()
		r.await(r.open(1, "make"), "completed")
		awaitClosed(t, spare.destroyed)
	})
}

func TestNoRunnerStartsWhileControlsDiskIsFull(t *testing.T) {
	r := newPoolRig(t, onePool)
	r.refuseClaimsAt(diskBar, "the disk is full")
	w := r.addWorker("w1", "")
	r.queue()
	r.awaitStatus("disk is full")
	must.Equal(t, "runners", len(w.booted), 0)
	r.refuseClaimsAt(diskBar, "")
	w.admitted().pass()
}

func TestADrainEndsIdleRunnersAndWaitsForBusyOnes(t *testing.T) {
	for _, who := range []string{"control", "worker"} {
		t.Run(who, func(t *testing.T) {
			inBothArrangements(t, spareRunner, "", func(t *testing.T, r *poolRig, w *poolWorker) {
				busy := r.employ(w.next())
				idle, drained := w.next(), map[string]draining{"control": r.nodes[0].draining, "worker": w.draining}[who]
				drained.begin()
				awaitClosed(t, idle.destroyed)
				must.Equal(t, "it was registered when it was destroyed", idle.wasRegistered, false)
				r.queue()
				sleep(t.Context(), 1200*time.Millisecond) // a pass of the scheduler
				must.Equal(t, "it is over, the busy runner gone, and new runners", fmt.Sprint(isClosed(drained.over), isClosed(busy.destroyed), len(w.booted)), "false false 0")
				busy.pass()
				awaitClosed(t, drained.over)
				p, _ := r.sealed(r.lastJob().ID, 1, record.Valid)
				must.Equal(t, "its job", p.Outcome.Conclusion, event.Success)
				must.Equal(t, "its teardown is confirmed", must.Get(r.sealer.ledger.Verify(t.Context(), p.Job.ID, 1)).TeardownConfirmed, true)
			})
		})
	}
}

func TestALostWorkersRunnersEndOnBothSides(t *testing.T) {
	r := newPoolRig(t, spareRunner)
	w := r.addWorker("w1", "")
	busy := r.employ(w.next())
	idle := w.next()
	r.awaitStatus(`"idle":1`)
	w.cables[0].mend() // which resets its connections
	awaitClosed(t, busy.destroyed)
	awaitClosed(t, idle.destroyed)
	must.Eventually(t, "the idle one's registration to go", func() bool { _, found := r.hub.Runner(idle.id); return !found })
	id := r.lastJob().ID
	must.Eventually(t, "the seal", func() bool { return must.Get(r.store.Attempts(t.Context(), id))[0].Seal != "" })
	p, _ := r.sealed(id, 1, record.Incomplete)
	must.Equal(t, "the job", p.Outcome.Cause, event.CauseInterrupted)
	must.Contain(t, p.Outcome.Message, "worker was lost")
	w.next() // once it has dialled again
}

func TestAWorkerGetsOnlyItsPoolsRunnersAndSecrets(t *testing.T) {
	secret := must.Write(t, t.TempDir()+"/secret", "a secret for tests")
	bound := "{secret_file: " + secret + ", host: api.example.test, methods: [GET], paths: [/**], repositories: [acme/app]}"
	r := newPoolRig(t, "credentials: {deploy: "+bound+", other: "+bound+"}\n"+
		"actions: {poll_every: 1h, pools: [{org: acme, labels: [firebreak], max: 2, worker_labels: [gpu], credentials: [deploy]}]}")
	r.repo.SetVisibility(fakegithub.Private)
	plain, suited := r.addWorker("plain", ""), r.addWorker("suited", "", "gpu")
	r.queue()
	r.queue()
	for range 2 {
		runner := suited.admitted()
		must.Equal(t, "its secrets", fmt.Sprint(runner.secrets.Names(), runner.secrets[0].Reveal()), "[deploy]a secret for tests")
	}
	must.Equal(t, "runners on the other", len(plain.booted), 0)

	// The calls about native jobs give no way to a runner's record, even for the worker that has the runner.
	lease := link.Lease{Job: r.lastJob().ID, Attempt: 1}
	for _, w := range []*poolWorker{plain, suited} {
		_, err := link.FinishRoute.Call(t.Context(), w.client.Next(t.Context()), link.Finish{Lease: lease, Outcome: event.Outcome{Conclusion: event.Success}})
		must.Equal(t, "the answer to "+w.name, link.CodeOf(err), link.Stale)
	}
}

func TestAnotherNodeTakesThePoolsOver(t *testing.T) {
	server := postgres.NewServer(t, postgres.Options{})
	fleet := fmt.Sprintf("database: %q\nstorage: {dir: %s}\naudit: {key_secret_file: %s}\n%s",
		server.Database(t), t.TempDir(), records.KeySecretFile(t), strings.Replace(spareRunner, "max: 2", "max: 3", 1))
	r := newPoolRig(t, fleet)
	first := r.nodes[0]
	must.Eventually(t, "a controller", func() bool { return must.Get(r.store.PoolsHaveController(t.Context())) })
	second := r.addNode(fleet)
	w := r.addWorker("w1", "")
	early := r.employ(w.next())
	earlyJob, idle := r.lastJob().ID, w.next()
	left := r.hub.AddRunner(fakegithub.Runner{Name: idle.name + "-left", Scope: "Acme/app", Labels: []string{"other"}})

	first.draining.begin()
	awaitClosed(t, idle.destroyed)
	must.Eventually(t, "what the first left to be removed", func() bool { _, found := r.hub.Runner(left.ID); return !found })
	late := r.employ(w.next())
	lateJob, spare := r.lastJob().ID, w.next()
	must.Equal(t, "who ran them", r.ranBy(earlyJob)+", "+r.ranBy(lateJob), "w1 "+first.store.Node()+", w1 "+second.store.Node())
	r.awaitStatus(`"idle":1,"busy":2`)

	// Deliveries still go to the first node, and no poll is due.
	r.queue()
	r.awaitStatus(`"queued":1`)
	early.pass()
	awaitClosed(t, first.draining.over)
	must.Equal(t, "the first node's job", must.Get(r.store.Job(t.Context(), earlyJob)).Outcome.Conclusion, event.Success)
	if testing.Short() {
		return
	}

	server.Restart(t)
	awaitClosed(t, spare.destroyed)
	one, other := w.next(), w.next()
	must.Eventually(t, "the queued job to get a new runner", func() bool { return isClosed(one.admitted) || isClosed(other.admitted) })
	must.Equal(t, "a busy runner is destroyed for the lock", isClosed(late.destroyed), false)
	late.pass()
	must.Eventually(t, "its job to pass", func() bool {
		job, err := r.store.Job(t.Context(), lateJob)
		return err == nil && job.Outcome != nil && job.Outcome.Conclusion == event.Success
	})
}
