package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func (v *auditView) exportCommand() *cobra.Command {
	var output string
	var attempt uint16
	var options ledger.ExportOptions
	var cmd *cobra.Command
	cmd = v.command("export JOB -o FILE", "Write a job's signed record to one file", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		of, err := v.findRecord(ctx, args[0], int(attempt), cmd.Flags().Changed("attempt"))
		if err != nil {
			return err
		}
		// With no daemon, nothing is writing to the record, and nothing is about to seal it.
		if options.Unsealed = options.Unsealed || of.seal == nil && !strings.HasPrefix(of.job, joblog.SandboxPrefix) && !v.config.Fleet() && !daemon.Running(v.config); of.seal == nil && !options.Unsealed {
			return of.unsealed()
		}
		err = writeOut(output, func(w io.Writer) error { return v.ledger.ExportWith(ctx, w, of.job, of.attempt, options) })
		switch {
		case err != nil:
			return fmt.Errorf("job %s, attempt %d: %w", of.job, of.attempt, err)
		case of.seal == nil:
			say("attempt %d of job %s has no seal, so this file verifies as incomplete; the daemon seals what a crash has left when it next starts", of.attempt, of.job)
		default:
			say("exported attempt %d of job %s, with seal %s", of.attempt, of.job, of.seal.Digest)
		}
		if v.asJSON && output != "-" {
			return writeJSON(cmd.OutOrStdout(), of.summary(output))
		}
		return nil
	})
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the gzipped tar to `FILE` (- for stdout)")
	cmd.Flags().Uint16Var(&attempt, "attempt", 0, "export attempt `N` instead of the last")
	cmd.Flags().BoolVar(&options.Artifacts, "artifacts", false, "include the artifacts and JUnit files, and not just their digests")
	cmd.Flags().BoolVar(&options.Unsealed, "unsealed", false, "export a record that has no seal yet, which verifies as incomplete")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return needFlag(cmd, "output", "-o FILE") }
	return cmd
}

// needFlag makes a missing flag a mistake of usage. Cobra's own check comes too late for that.
func needFlag(cmd *cobra.Command, name, usage string) error {
	if cmd.Flags().Lookup(name).Value.String() != "" {
		return nil
	}
	say("%s is required\nSee '%s --help'.", usage, cmd.CommandPath())
	return exitStatus(exitUsage)
}

// foundRecord is one attempt's.
type foundRecord struct {
	job     string
	attempt int
	seal    *ledger.Seal
	running bool
}

// exportSummary is what `audit export --json` prints.
type exportSummary struct {
	File    string        `json:"file"`
	Job     string        `json:"job"`
	Attempt int           `json:"attempt"`
	Seal    record.Digest `json:"seal,omitempty"`
}

func (r foundRecord) summary(file string) exportSummary {
	s := exportSummary{File: file, Job: r.job, Attempt: r.attempt}
	if r.seal != nil {
		s.Seal = r.seal.Digest
	}
	return s
}

func (r foundRecord) unsealed() error {
	if r.running {
		return fmt.Errorf("job %s is still running, and its record is sealed once its VM is gone; wait, or give --unsealed for what there is so far", r.job)
	}
	return fmt.Errorf("attempt %d of job %s is not sealed yet; try again in a moment, and see the daemon's log if that lasts, or give --unsealed", r.attempt, r.job)
}

// findRecord asks both the ledger, which outlives a job's row, and the database, which knows of attempts that have no seal yet.
func (v *auditView) findRecord(ctx context.Context, id string, attempt int, chosen bool) (foundRecord, error) {
	entries, err := v.ledger.EntriesOf(ctx, id)
	if err != nil {
		return foundRecord{}, err
	}
	seals, last := map[int]*ledger.Seal{}, 0
	for _, e := range entries {
		if e.Seal != nil {
			seals[e.Seal.Attempt], last = e.Seal, max(last, e.Seal.Attempt)
		}
	}
	if len(seals) == 0 && (!chosen || attempt == 1) && joblog.IsOpenSandbox(v.config.StateDir, id) {
		return foundRecord{job: id, attempt: 1, running: true}, nil
	}
	var job store.Job
	db, err := store.Open(ctx, v.config.Place())
	if err == nil {
		job, err = findStoredJob(ctx, db, id)
		_ = db.Close()
	}
	if err != nil && len(seals) == 0 {
		return foundRecord{}, err
	}
	if last = max(last, job.Attempt); !chosen {
		attempt = last
	}
	switch {
	case seals[attempt] != nil:
	case last == 0 && job.State == store.Queued:
		return foundRecord{}, fmt.Errorf("job %s has not run yet, and so has no record", id)
	case attempt > last || attempt == 0 && last > 0:
		return foundRecord{}, fmt.Errorf("job %s has no attempt %d; its last is %d", id, attempt, last)
	}
	return foundRecord{id, attempt, seals[attempt], job.State == store.Running && attempt == job.Attempt}, nil
}

// writeOut is copyOut for what a function writes. If that fails, a file at path stays as it was.
func writeOut(path string, write func(io.Writer) error) error {
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(write(w))
	}()
	err := copyOut(r, path)
	_ = r.Close()
	<-done
	return err
}
