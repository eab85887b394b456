package audit

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// maxOutside bounds the unsealed records that one answer reads from their files, and apart from those the ones that
// await indexing. It is above what a host runs at once. Only an upgrade or a rebuild leaves more, and those are gaps.
const maxOutside = 256

// jobStore returns nil while no daemon has made a database.
func (x *Index) jobStore(ctx context.Context) (db *store.Store, err error) {
	x.jobsMu.Lock()
	defer x.jobsMu.Unlock()
	if x.jobs == nil && store.Exists(x.config.Place()) {
		x.jobs, err = store.Open(ctx, x.config.Place())
	}
	return x.jobs, err
}

// unsealed returns the attempts without a seal, the running ones first.
func (x *Index) unsealed(ctx context.Context) (refs []Ref, err error) {
	for _, id := range joblog.OpenSandboxes(x.config.StateDir) {
		refs = append(refs, Ref{id, 1})
	}
	db, err := x.jobStore(ctx)
	if db == nil {
		return refs, err
	}
	attempts, err := db.Unsealed(ctx, -1)
	for _, a := range attempts {
		refs = append(refs, Ref{a.Job, a.Number})
	}
	if err == nil || !strings.Contains(err.Error(), "no such table") {
		return refs, err
	}
	// No daemon of this version has run here yet, so nothing is sealed.
	jobs, err := db.Jobs(ctx, 0)
	for _, job := range jobs {
		for n := job.Attempt; n > 0; n-- {
			refs = append(refs, Ref{job.ID, n})
		}
	}
	return refs, err
}

// readOutside sums up the records that the index lacks, by descending job and attempt.
func (v *view) readOutside(unsealed []Ref, pending []ledger.Entry) error {
	known := map[Ref]bool{}
	for _, e := range slices.Backward(pending) {
		if r := e.Removal; r != nil && slices.Contains(r.Parts, ledger.Events) {
			known[Ref{r.Job, r.Attempt}] = true
		}
		if e.Seal == nil || known[Ref{e.Seal.Job, e.Seal.Attempt}] {
			continue
		}
		s := blank(nameless(e), GapNotRead, "")
		if len(v.outside) < maxOutside {
			var err error
			if s, err = v.index.summariseSealed(v.ctx, e); err != nil {
				return err
			}
		}
		known[s.ref()], v.outside = true, append(v.outside, s)
	}
	read := 0
	for _, r := range unsealed {
		if id, indexed := v.find(r); known[r] || (indexed && id < v.top) {
			continue
		}
		s := blank(header{Anonymous: true, Attempt: Attempt{Job: r.Job, Attempt: r.Attempt}}, GapNotRead, "")
		if read++; read <= maxOutside {
			var err error
			if s, err = v.index.readUnsealed(v.ctx, r, v.now); err != nil {
				return err
			}
		}
		v.outside = append(v.outside, s)
	}
	slices.SortFunc(v.outside, func(a, b *summary) int { return b.ref().compare(a.ref()) })
	return nil
}

func (r Ref) compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Job, other.Job), cmp.Compare(r.Attempt, other.Attempt))
}

// readUnsealed asks the database whose record it is, since old ones do not say.
func (x *Index) readUnsealed(ctx context.Context, r Ref, now time.Time) (*summary, error) {
	if strings.HasPrefix(r.Job, joblog.SandboxPrefix) {
		a := attemptOf(joblog.Of(x.config.StateDir, r.Job, r.Attempt).Opening())
		a.Job, a.Attempt, a.Ended = r.Job, r.Attempt, now
		return x.summariseUnsealed(ctx, a)
	}
	db, err := x.jobStore(ctx)
	if err != nil {
		return nil, err
	}
	j, err := db.Job(ctx, r.Job)
	if err != nil {
		return nil, err
	}
	return x.summariseUnsealed(ctx, Attempt{
		Job: j.ID, Attempt: r.Attempt, Name: j.Name, Repository: j.Repository, RepositoryID: j.RepositoryID, Commit: j.HeadSHA, PullRequest: j.PullRequest,
		Branch: j.Branch, Author: event.Account{ID: j.Author, Login: j.AuthorLogin}, Trust: string(j.Trust), Began: j.Created, Ended: cmp.Or(j.Finished, now),
		Pool: poolOf(j.Plan.Actions),
	})
}
