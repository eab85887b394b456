package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// facts is all that deciding needs to know.
type facts struct {
	store.Trigger
	// trusted is the job file at the default branch's tip.
	trusted, head commitFile
	// tip is the default branch's.
	tip      string
	occasion jobfile.Occasion
	// mergeInto is the tip of a pull request's base, if a job asks to be merged.
	mergeInto string
	approvals []store.Approval
}

// commitFile is a commit's job file. With neither field set, the commit has none.
type commitFile struct {
	*jobfile.File
	problems yamlfile.Problems
}

func (f commitFile) jobs() []jobfile.Job {
	if f.File == nil {
		return nil
	}
	return f.Jobs
}

func (f commitFile) cells(key string) []jobfile.Job {
	if f.File == nil {
		return nil
	}
	return f.Cells(key)
}

func (f commitFile) digest() string {
	if f.File == nil {
		return f.problems.Error()
	}
	return f.Digest
}

var errOvertaken = errors.New("the ref has moved on")

// code is a repository's mirror, with the way to fill it.
type code struct {
	source.Mirror
	remote source.Remote
	limits jobfile.Limits
	// tips has the refs that this plan has fetched already, and listed those whose commits it has only been told.
	tips, listed map[string]string
}

func (p *planning) openSource(ctx context.Context, t store.Trigger) (c code, err error) {
	c = code{Mirror: p.mirrors.Of(t.RepositoryID), limits: p.config.Limits.JobFile, tips: map[string]string{}}
	c.remote.URL, c.remote.Token, err = p.github.Source(ctx, onGitHub(t))
	return c, err
}

// tip fetches a ref once, as the default branch is often the base, or the ref that was pushed.
func (c code) tip(ctx context.Context, ref string, into source.Slot) (commit string, err error) {
	if commit = c.tips[ref]; commit != "" {
		return commit, nil
	}
	switch listed, ok := c.listed[ref]; {
	case !ok:
		commit, err = c.FetchRef(ctx, c.remote, ref, into)
	case listed == "":
		err = fmt.Errorf("%s: %w", ref, source.ErrNoRef)
	default:
		commit, err = listed, c.FetchCommit(ctx, c.remote, listed, into)
	}
	if err == nil {
		c.tips[ref] = commit
	}
	return commit, err
}

// confirm returns errOvertaken unless a ref is at commit. A ref that is gone is at "". One that was not listed is fetched into the slot.
func (c code) confirm(ctx context.Context, ref, commit string, into source.Slot) (err error) {
	tip, ok := c.listed[ref]
	if !ok {
		tip, err = c.tip(ctx, ref, into)
	}
	if err != nil && !errors.Is(err, source.ErrNoRef) {
		return err
	} else if tip != commit {
		return errOvertaken
	}
	return nil
}

// fetching is a request's commit on its way into the mirror.
type fetching struct {
	stop context.CancelFunc
	// The rest is set once done is closed.
	done chan struct{}
	code code
	// err says that the repository cannot be read at all, and headErr that the commit cannot.
	err, headErr error
}

func (p *planning) beginFetch(ctx context.Context, r request) *fetching {
	f := &fetching{done: make(chan struct{})}
	ctx, f.stop = context.WithCancel(ctx)
	go func() {
		defer close(f.done)
		if f.code, f.err = p.openSource(ctx, r.Trigger); f.err == nil {
			f.headErr = f.code.fetchWithTips(ctx, r)
		}
	}()
	return f
}

// end gives up what is left of it, so that nothing of a task outlasts its turn at the repository.
func (f *fetching) end() {
	f.stop()
	<-f.done
}

// fetchWithTips fetches a request's commit, and meanwhile asks where the refs are that its plan can need.
// The commit is of no use if its ref has moved on, and then the answer is errOvertaken.
func (c *code) fetchWithTips(ctx context.Context, r request) error {
	refs := []string{branchPrefix + r.DefaultBranch}
	if r.ref != "" {
		refs = append(refs, r.ref)
	} else if r.Event == jobfile.PullRequest {
		refs = append(refs, branchPrefix+r.BaseBranch)
	}
	wanted, stop := context.WithCancel(ctx)
	defer stop()
	fetched := make(chan error)
	go func() { fetched <- c.FetchCommit(wanted, c.remote, r.HeadSHA, source.Head) }()
	c.listed = c.Tips(ctx, c.remote, slices.Compact(refs)...)
	if r.ref != "" {
		into := source.Head
		if r.ref == refs[0] {
			into = source.DefaultBranch
		}
		if err := c.confirm(ctx, r.ref, r.HeadSHA, into); err != nil {
			stop()
			return cmp.Or(err, <-fetched)
		}
	}
	return <-fetched
}

func (c code) read(ctx context.Context, commit string) (file commitFile, err error) {
	file.File, err = jobfile.Find(c.Files(ctx, commit), c.limits)
	if errors.Is(err, fs.ErrNotExist) || errors.As(err, &file.problems) {
		return file, nil
	}
	return file, err
}

func (p *planning) gather(ctx context.Context, r request) (f facts, err error) {
	defer func() {
		if errors.Is(err, source.ErrTokenRefused) {
			p.github.Forget(onGitHub(r.Trigger))
		}
	}()
	f = facts{Trigger: r.Trigger, occasion: jobfile.Occasion{Event: r.Event, Branch: cmp.Or(r.BaseBranch, r.Branch), Tag: r.Tag, Draft: r.Draft}}
	if r.fetching == nil {
		r.fetching = p.beginFetch(ctx, r)
		defer r.fetching.end()
	}
	if f.approvals, err = p.store.Approvals(ctx, r.Commit); err != nil {
		return f, inDatabase(err)
	}
	p.expect(ctx, r, f)
	<-r.fetching.done
	c, err, headErr := r.fetching.code, r.fetching.err, r.fetching.headErr
	// Even a commit that cannot be had needs the default branch's job file, for the names of its Checks.
	if isTip := c.listed[branchPrefix+r.DefaultBranch] == r.HeadSHA; err == nil && (headErr == nil || (!isTip && !errors.Is(headErr, errOvertaken))) {
		err = p.readDefaultBranch(ctx, c, r.Trigger)
	}
	if f.trusted, err = p.repo.trusted, cmp.Or(err, headErr); err != nil {
		return f, err
	}
	if f.head = f.trusted; r.HeadSHA != p.repo.tip {
		f.head, err = c.read(ctx, r.HeadSHA)
	}
	if f.tip = p.repo.tip; err == nil {
		err = f.compare(ctx, c, cmp.Or(p.repo.tip, r.HeadSHA))
	}
	return f, err
}

// readDefaultBranch reads where rights come from. That is not the base branch, which the author chooses.
func (p *planning) readDefaultBranch(ctx context.Context, c code, t store.Trigger) error {
	tip, err := c.tip(ctx, branchPrefix+t.DefaultBranch, source.DefaultBranch)
	var file commitFile
	switch {
	case errors.Is(err, source.ErrNoRef) && t.Event == jobfile.Push: // a new repository's first push may go elsewhere
	case err != nil || tip == p.repo.tip:
		return err
	default:
		if file, err = c.read(ctx, tip); err != nil {
			return err
		}
	}
	p.repo.tip, p.repo.trusted = tip, file
	return nil
}

// lastKnown returns the default branch's job file without asking GitHub. After a restart the mirror still has it.
func (p *planning) lastKnown(ctx context.Context, repository int64) commitFile {
	if p.repo.tip != "" {
		return p.repo.trusted
	}
	file, _ := code{Mirror: p.mirrors.Of(repository), limits: p.config.Limits.JobFile}.read(ctx, source.DefaultBranch.Ref())
	return file
}

// compare learns what the jobs need to know of other commits. Whole histories are fetched only for a repository that has a use for them.
func (f *facts) compare(ctx context.Context, c code, trunk string) (err error) {
	anyJob := func(test func(jobfile.Job) bool) bool { return slices.ContainsFunc(f.used().jobs(), test) }
	needsPaths := func(j jobfile.Job) bool { return j.On.NeedsPaths(f.occasion) }
	isPull := f.Event == jobfile.PullRequest
	paths := anyJob(needsPaths) || slices.ContainsFunc(f.trusted.jobs(), needsPaths)
	merge := isPull && anyJob(func(j jobfile.Job) bool { return j.Work.Checkout.Merge })
	deep := anyJob(func(j jobfile.Job) bool { return j.Work.Checkout.Depth != 0 && j.Work.Checkout.Depth != 1 })
	base, history := "", []string{f.HeadSHA}
	switch {
	case isPull && (merge || paths):
		// The event's own base commit can be far behind the branch.
		if base, err = c.tip(ctx, branchPrefix+f.BaseBranch, source.Base); err != nil {
			return err
		}
		deep, history = true, append(history, base)
	case paths && c.FetchCommit(ctx, c.remote, f.BaseSHA, source.Base) == nil:
		base = f.BaseSHA // a new branch or a forced push may leave nothing to compare with, and then every job runs
	}
	if deep {
		err = c.FetchHistory(ctx, c.remote, trunk, history...)
	}
	if merge {
		f.mergeInto = base
	}
	if paths && base != "" && err == nil {
		f.occasion.Changed, f.occasion.ChangedKnown, err = c.Changed(ctx, base, f.HeadSHA, isPull)
	}
	return cmp.Or(err, ctx.Err())
}

// used returns the file that says what the jobs do.
func (f facts) used() commitFile {
	if f.head.File == nil && f.head.problems == nil {
		return f.trusted
	}
	return f.head
}
