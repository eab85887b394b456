package jobs

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
)

// accountTime is the most of a job's time that is kept back, for the guest to say which service is late.
const accountTime = 30 * time.Second

// runWork is runSteps, with the job's services around it.
func (x *execution) runWork(ctx context.Context) (outcome event.Outcome, lost error) {
	services := x.spec.Work.Services
	if len(services) == 0 {
		return x.runSteps(ctx)
	}
	deadline, _ := ctx.Deadline()
	left, progress := time.Until(deadline), x.newOutput(true)
	err := x.vm.StartServices(ctx, guest.Services{List: services, Within: left - min(left/10, accountTime)}, progress)
	if progress.end(); err != nil {
		x.endPhase(event.PhaseSteps)
		return event.Outcome{Conclusion: event.Success}, x.servicesFailed(err)
	}
	if outcome, lost = x.runSteps(ctx); lost != nil || outcome.Conclusion == event.Success {
		return outcome, lost
	}
	var names []string
	for _, s := range services {
		names = append(names, s.Name)
	}
	logs := x.newOutput(true)
	defer logs.end()
	return outcome, x.vm.ServiceLogs(ctx, names, logs)
}

// servicesFailed adds the host's own knowledge to the guest's account.
func (x *execution) servicesFailed(err error) error {
	var inGuest *machine.GuestError
	if !errors.As(err, &inGuest) || inGuest.Blame != guest.BlameService && inGuest.Blame != guest.BlamePull {
		return err
	}
	o := event.Outcome{Conclusion: event.Failure, Cause: event.CauseService, ExitCode: 1, Message: inGuest.Text()}
	if inGuest.OutOfMemory || inGuest.DiskFull {
		short := x.failed("a service", inGuest.Result)
		o.Cause, o.Message = short.Cause, short.Message+"\n"+o.Message
	}
	x.refusals.mu.Lock()
	defer x.refusals.mu.Unlock()
	if rules := x.refusals.rules; len(rules) > 0 {
		o.Message += "\nThe job's egress denied something; to allow it, add " + strings.Join(rules, " and ") + " under egress.allow."
		if inGuest.Blame == guest.BlamePull && !x.spec.Rights.PullsImages() {
			o.Message += ` If that is the default registry or the operator's mirror, add "- preset: containers" instead.`
		}
	}
	return event.Stop{Outcome: o}
}

// keepServices is keepCut's part for services, which are pulled and started before any step can cut the network.
func keepServices(asked, granted jobfile.Work) (kept []guest.Service, notes []string) {
	for _, s := range asked.Services {
		if !slices.ContainsFunc(granted.Services, func(known guest.Service) bool { return reflect.DeepEqual(known, s) }) {
			return granted.Services, []string{fmt.Sprintf(
				"The job has the default branch's services, because this commit adds or changes %q, which would start before the network is cut.", s.Name)}
		}
	}
	return asked.Services, nil
}

// serviceDifference lists the services that are asked for and not given.
func serviceDifference(given, asked []guest.Service) (lines []string) {
	for _, s := range asked {
		switch i := slices.IndexFunc(given, func(known guest.Service) bool { return known.Name == s.Name }); {
		case i < 0:
			lines = append(lines, fmt.Sprintf("services: + %s (%s)", s.Name, s.Image))
		case given[i].Image != s.Image:
			lines = append(lines, fmt.Sprintf("services.%s: %s -> %s", s.Name, given[i].Image, s.Image))
		case !reflect.DeepEqual(given[i], s):
			lines = append(lines, fmt.Sprintf("services.%s: other env, ports, command or health", s.Name))
		}
	}
	return lines
}
