package jobs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// reportWait is how long GitHub has to conclude a job and to offer its log, once the VM is gone.
	reportWait = 2 * time.Minute
	// logTime is how much longer the log may take to come.
	logTime = 5 * time.Minute
	// maxError is in bytes.
	maxError = 500
)

var (
	errOtherRunner = errors.New("GitHub gave the job to another runner")
	errLogChanged  = errors.New("GitHub sent another log when it was asked again")
)

// actionsOutcomes lacks the conclusions that a job which ran is not known to get. None of those is taken for a pass.
var actionsOutcomes = map[string]event.Outcome{
	"success":   {Conclusion: event.Success},
	"failure":   {Conclusion: event.Failure, Cause: event.CauseExitStatus, ExitCode: 1, Message: "GitHub reports that the job failed"},
	"timed_out": {Conclusion: event.TimedOut, Cause: event.CauseTimeout, Message: "GitHub reports that the job reached its time limit"},
	"cancelled": {Conclusion: event.Cancelled, Cause: event.CauseCancelled, Message: "GitHub reports that the job was cancelled"},
	"skipped":   {Conclusion: event.Skipped, Message: "GitHub reports that the job was skipped"},
}

// askGitHub returns the job's outcome by GitHub's word, and writes its log into the record.
func (r *runnerRecord) askGitHub(ctx context.Context) (event.Outcome, event.Fetched) {
	if r.attempt.job.Plan.Actions.JobID == 0 {
		const why = "GitHub never said which job the runner took"
		return event.Fault(event.CauseUnreported, why), event.Fetched{Error: why}
	}
	deadline := time.Now().Add(r.s.reportWait)
	conclusion, err := r.awaitConclusion(ctx, deadline)
	outcome, known := actionsOutcomes[conclusion]
	switch {
	case err != nil && ctx.Err() != nil:
		outcome = event.Fault(event.CauseInterrupted, "the runner was shut down before GitHub concluded the job")
	case errors.Is(err, errOtherRunner):
		return event.Fault(event.CauseUnreported, err.Error()), event.Fetched{Error: err.Error()}
	case err != nil:
		outcome = event.Fault(event.CauseUnreported, fmt.Sprintf("GitHub gave no conclusion within %s of the VM's end: %s", units.Duration(r.s.reportWait), bounded(err.Error(), maxError)))
	case !known:
		outcome = event.Fault(event.CauseUnreported, fmt.Sprintf("GitHub concluded the job as %.40q, which says neither that it passed nor that it failed", conclusion))
	}
	return outcome, r.fetchLog(ctx, deadline)
}

func (r *runnerRecord) awaitConclusion(ctx context.Context, deadline time.Time) (conclusion string, err error) {
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(reportWait/4))
	defer cancel()
	row := r.attempt.job
	err = r.s.poll(ctx, deadline, func() (bool, error) {
		job, err := r.s.github.WorkflowJob(ctx, onGitHub(row.Trigger), row.Plan.Actions.JobID)
		switch {
		case err != nil:
			return true, err
		case job.RunnerID != 0 && job.RunnerID != row.Plan.Actions.RunnerID:
			return false, errOtherRunner
		case job.Status != github.JobCompleted || job.Conclusion == "":
			return true, errors.New("it still had the job as running")
		}
		conclusion = job.Conclusion
		return false, nil
	})
	return conclusion, err
}

// poll tries at least once, and at last at the deadline. It returns the last error.
func (s *Service) poll(ctx context.Context, deadline time.Time, try func() (again bool, err error)) error {
	for pause := s.reportWait / 256; ; pause = min(2*pause, s.reportWait/8) {
		again, err := try()
		if left := time.Until(deadline); !again || left <= 0 || !sleep(ctx, min(pause, left)) {
			return err
		}
	}
}

func (r *runnerRecord) fetchLog(shutdown context.Context, deadline time.Time) (fetched event.Fetched) {
	secrets, err := r.s.poolConfig().Credentials.Load(r.terms.Credentials)
	if err != nil && len(r.secrets) == 0 {
		return event.Fetched{Error: "the pool's credentials could not be read, and so not masked"}
	}
	ctx, cancel := context.WithDeadline(shutdown, deadline.Add(logTime))
	defer cancel()
	row, sink := r.attempt.job, func(e event.Event) error { return r.write(context.WithoutCancel(ctx), e) }
	log := download{sum: sha256.New(), to: &output{sink: sink, masked: mask.Stream{Masker: append(secrets, r.secrets...).Masker()}}}
	err = r.s.poll(ctx, deadline, func() (bool, error) {
		body, err := r.s.github.JobLog(ctx, onGitHub(row.Trigger), row.Plan.Actions.JobID)
		if err != nil {
			return true, err
		}
		defer body.Close()
		return log.resume(body)
	})
	if fetched.Size = log.size; err == nil || log.size > 0 {
		fetched.SHA256 = fmt.Sprintf("%x", log.sum.Sum(nil))
	}
	switch {
	case err == nil:
		log.to.end() // and only then: what is held back of a broken one may be most of a secret
	case shutdown.Err() != nil:
		fetched.Error = "the runner was shut down first"
	case errors.Is(err, github.ErrNotFound):
		fetched.Error = fmt.Sprintf("GitHub had none %s after the VM's end", units.Duration(r.s.reportWait))
	default:
		fetched.Error = bounded(err.Error(), maxError)
	}
	return fetched
}

// download is a log as far as it has come. A record cannot take anything back, so a second try goes on where the first broke off.
type download struct {
	to   *output
	size int64
	sum  hash.Hash
	lost error
}

func (d *download) resume(body io.Reader) (again bool, err error) {
	start := sha256.New()
	if _, err := io.CopyN(start, body, d.size); err != nil {
		return true, err
	} else if !bytes.Equal(start.Sum(nil), d.sum.Sum(nil)) {
		return false, errLogChanged
	}
	_, err = io.Copy(d, body)
	return err != nil && d.lost == nil, err
}

func (d *download) Write(p []byte) (n int, _ error) {
	n, d.lost = d.to.Write(p)
	d.sum.Write(p[:n])
	d.size += int64(n)
	return n, d.lost
}
