// Package observed finds the smallest egress for a pool, in the records of the jobs that it ran while it was observing.
package observed

import (
	"context"
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/learn"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Allowlist takes the jobs newest first, and returns what its user should know too. Without forks it counts only trusted jobs.
func Allowlist(ctx context.Context, records *archive.Archive, pool config.Pool, jobs []store.Job, forks bool) (jobfile.Network, []string, error) {
	var notes []string
	if all := len(jobs); !forks {
		jobs = slices.DeleteFunc(slices.Clone(jobs), func(j store.Job) bool { return j.Trust != store.Trusted })
		if all > len(jobs) {
			notes = append(notes, fmt.Sprintf("jobs of forks that are left out: %d; --forks counts them", all-len(jobs)))
		}
	}
	if len(jobs) == 0 {
		return jobfile.Network{}, nil, noJobs(pool, notes)
	}
	newest, err := records.Dir(ctx, jobs[0].ID, jobs[0].Attempt, record.EventsFile)
	if err != nil {
		return jobfile.Network{}, nil, err
	}
	registries := registriesOf(newest)
	run := learn.New(pool.Rights.Network, policy.Policy{policy.Everything}, func(want preset.Want) []preset.Registry {
		// No other preset was tried: it could have broken a job.
		return slices.DeleteFunc(slices.Clone(registries), func(r preset.Registry) bool {
			return r.Kind != want.Kind || !slices.ContainsFunc(pool.Rights.Presets, func(own preset.Want) bool { return own.Kind == want.Kind })
		})
	})
	read := 0
	for _, job := range jobs {
		dir, err := records.Dir(ctx, job.ID, job.Attempt, record.EventsFile)
		if err != nil {
			return jobfile.Network{}, nil, err
		}
		found, err := feed(run, dir)
		if err != nil {
			return jobfile.Network{}, nil, fmt.Errorf("read the record of job %s: %w", job.ID, err)
		} else if found {
			read++
		}
	}
	if read == 0 {
		return jobfile.Network{}, nil, fmt.Errorf("the records of the jobs that %s observed have been removed; observe again", pool.Name)
	} else if read < len(jobs) {
		notes = append(notes, fmt.Sprintf("jobs whose records have been removed: %d", len(jobs)-read))
	}
	network, learned := run.Result()
	return network, slices.Concat(notes, learned, []string{fmt.Sprintf("jobs counted: %d; read this, and put it in the pool in place of its egress:", read)}), nil
}

func noJobs(pool config.Pool, notes []string) error {
	if len(notes) > 0 {
		return fmt.Errorf("the pool %s has observed only jobs of forks; pass --forks to count those", pool.Name)
	}
	return fmt.Errorf("the pool %s has observed no job yet; set its observe_until, restart the daemon, and run the workflows", pool.Name)
}

// registriesOf returns what a job's presets came to.
func registriesOf(dir joblog.Dir) (registries []preset.Registry) {
	for line, err := range dir.Lines() {
		if err != nil || line.Access == nil { // feed reports an error
			continue
		}
		for _, r := range line.Access.Registries {
			if address, err := preset.ParseAddress(r.URL); err == nil {
				registries = append(registries, preset.Registry{Kind: preset.Kind(r.Preset), Address: address})
			}
		}
		break
	}
	return registries
}

// feed leaves out the runner's own traffic, which needs no rule: whatever was allowed by a rule that is not the pool's.
func feed(run *learn.Run, dir joblog.Dir) (found bool, err error) {
	var rules []string
	for line, err := range dir.Lines() {
		if err != nil {
			return false, err
		}
		if job := line.Job; job != nil && job.Actions != nil {
			found, rules = true, slices.DeleteFunc(job.Rules, func(rule string) bool { return slices.Contains(job.Actions.Service, rule) })
		} else if !ofService(line.Event, rules) {
			run.Add(line.Event)
		}
	}
	return found, nil
}

func ofService(e event.Event, pools []string) bool {
	var rule string
	switch {
	case e.Lookup != nil:
		rule = e.Lookup.Rule
	case e.Connection != nil && !e.Connection.Inspected:
		rule = e.Connection.Rule
	}
	return rule != "" && !slices.Contains(pools, rule)
}
