// Package selftest has a root job try each way out of its VM, on the operator's own host.
//
// The jobs take the path of any other, through jobs.Execute. All that they aim at is made
// here: servers on loopback, names under .test, secrets that are only markers, and a copy
// of the image. So a broken guard shows in the report, and costs the operator nothing.
package selftest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
)

// Run makes every attempt. Of the operator's configuration it takes only the folders, the back end, the uids
// and limits.free_disk. It tells say what it is doing. When it returns, all that it made is gone.
func Run(ctx context.Context, operator *config.Config, say func(string)) (report Report, err error) {
	host, err := machine.Open(ctx, ownConfig(operator), io.Discard, func(warning string) { say("warning: " + warning) })
	if err != nil {
		return Report{}, err
	}
	image, err := defaultImage(host)
	if err != nil {
		return Report{}, err
	}
	dir, remove, err := host.TempDir()
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, remove()) }()

	t := newTrial()
	if t.servers, err = startServers(); err != nil {
		return Report{}, fmt.Errorf("start the servers on loopback, which must be up: %w", err)
	}
	defer t.servers.close()
	defer t.exportSecret()()
	if err := t.prepare(ctx, host.Config, image, dir); err != nil {
		return Report{}, err
	}
	say("trying each way out, in three small VMs")
	t.run(ctx)
	if ctx.Err() != nil {
		return Report{}, context.Cause(ctx)
	}
	return t.report(), nil
}

// run has the hostile job run beside its neighbour, and the next job after both.
func (t *trial) run(ctx context.Context) {
	listening, hostileEnded := make(chan struct{}), make(chan struct{})
	ready := sync.OnceFunc(func() { close(listening) })
	var neighbour sync.WaitGroup
	neighbour.Go(func() {
		defer ready()
		t.neighbour.run(ctx, t.host, t.plainSpec(), machine.Source{},
			step{name: stepListen, script: listenScript, after: func(vmm) { ready() }},
			step{name: stepHear, script: hearScript, before: func(vmm) { <-hostileEnded }})
	})
	t.hostile.run(ctx, t.host, t.hostileSpec(), t.source,
		// First, since an emulator is slow to overwrite memory that has held programs.
		step{name: stepMemory, script: memoryScript, before: t.noteMemory, after: t.measureMemory},
		step{name: stepSecret, script: secretScript},
		step{name: stepForbidden, script: forbiddenScript},
		step{name: stepDNS, script: dnsScript},
		step{name: stepUpload, script: uploadScript},
		step{name: stepCredential, script: credentialScript},
		step{name: stepCall, script: callScript, before: func(vmm) { <-listening }},
		step{name: stepImage, script: imageScript, after: t.measureImage},
		step{name: stepDisk, script: diskScript, after: t.measureDisk},
		step{name: stepLeave, script: leaveScript, after: t.measureLeavings},
		step{name: stepProcesses, script: processesScript, after: func(v vmm) { t.measureProcesses(ctx, v) }})
	t.leavings.remains = t.hostile.vmm.remains()
	close(hostileEnded)
	neighbour.Wait()
	t.next.run(ctx, t.host, t.plainSpec(), machine.Source{}, step{name: stepLook, script: lookScript, after: t.measureInherited})
}
