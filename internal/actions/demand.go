package actions

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/github"
)

const (
	// heldJobs is how many queued jobs of one repository are kept for a pool, and how many others. Polling finds the rest later.
	heldJobs = 1000
	// heldEnds is how many completed jobs are remembered, against late deliveries.
	heldEnds = 20_000
	// apiLag is how far the API may be behind a delivery.
	apiLag = 10 * time.Second
	// queueLife is how long GitHub keeps a job queued.
	queueLife = 24 * time.Hour
	// visibilityLife is how long it is believed that a repository is public, or is not.
	visibilityLife = 5 * time.Minute
	// visibilityQuestions is how many repositories are asked about at once.
	visibilityQuestions = 8
)

// vanished is the status of a job that polling no longer lists. Its run has ended, but nothing has said on which runner it was.
const vanished github.JobStatus = "vanished"

// delivered stands for the time at which GitHub was asked, where it was not. A delivery can be of any age.
var delivered time.Time

// demand is the unfinished jobs that some pool would take. It keeps none of a stranger's text.
type demand struct {
	repositories map[int64]*repository
	// A job that is in either set has completed. The older set is dropped when the newer is full.
	ended, endedEarlier map[int64]bool
	asking              int
}

type repository struct {
	github.Repository
	jobs map[int64]openJob
	// held counts the jobs by their shelf.
	held map[*pool]int

	public, asking bool
	asked          time.Time
}

type openJob struct {
	status github.JobStatus
	heard  time.Time
	// pools has those that cover it and have its labels.
	pools []*pool
}

// shelf says which bound a job counts against, so that a flood for one pool, or of waiting jobs, hides no other job.
func (j openJob) shelf() *pool {
	if j.status == github.JobQueued {
		return j.pools[0]
	}
	return nil
}

func newDemand() demand {
	return demand{repositories: map[int64]*repository{}, ended: map[int64]bool{}}
}

func (r *repository) drop(id int64) {
	if job, ok := r.jobs[id]; ok {
		r.held[job.shelf()]--
		delete(r.jobs, id)
	}
}

func (r *repository) put(id int64, job openJob) {
	r.drop(id)
	if shelf := job.shelf(); r.held[shelf] < heldJobs || shelf != nil && r.held[shelf] < shelf.Max {
		r.held[shelf]++
		r.jobs[id] = job
	}
}

// learn takes a report of a job: a delivery, or the answer to a request that was made at the time asked.
func (p *Pools) learn(job github.WorkflowJob, asked time.Time) {
	if job.RunnerID != 0 {
		for _, l := range p.lives {
			l.hear(job)
		}
	}
	var takers []*pool
	for _, pool := range p.pools {
		if pool.Covers(job.Repository.FullName) && pool.Takes(job.Labels) {
			takers = append(takers, pool)
		}
	}
	if len(takers) > 0 && p.o.Served(job.Repository.FullName) {
		p.demand.note(job, takers, asked)
		p.changed.ring()
	}
}

func (d *demand) note(job github.WorkflowJob, takers []*pool, asked time.Time) {
	if d.ended[job.ID] || d.endedEarlier[job.ID] {
		return
	}
	r := d.repositories[job.Repository.ID]
	if r == nil {
		r = &repository{jobs: map[int64]openJob{}, held: map[*pool]int{}}
		d.repositories[job.Repository.ID] = r
	}
	r.Repository = job.Repository
	known := r.jobs[job.ID]
	switch {
	case job.Status == github.JobCompleted:
		r.drop(job.ID)
		if len(d.ended) >= heldEnds/2 {
			d.ended, d.endedEarlier = map[int64]bool{}, d.ended
		}
		d.ended[job.ID] = true
		return
	case job.Status == github.JobInProgress:
	case asked.IsZero():
		// It is far more often late than a sign that the job was queued again, which polling will show.
		if known.status == github.JobInProgress {
			return
		}
	case known.status != "" && known.status != vanished && !outdates(asked, known.heard):
		return
	}
	if known.status != job.Status {
		known.heard = time.Now()
	}
	r.put(job.ID, openJob{job.Status, known.heard, takers})
}

// outdates reports whether the answer to a request is surely newer than what was heard.
func outdates(asked, heard time.Time) bool { return asked.Sub(heard) > apiLag }

// learnAll takes the jobs of all of a repository's unfinished runs.
func (p *Pools) learnAll(repo github.Repository, jobs []github.WorkflowJob, asked time.Time) {
	listed := map[int64]bool{}
	for _, job := range jobs {
		listed[job.ID] = true
	}
	if r := p.demand.repositories[repo.ID]; r != nil {
		for id, job := range r.jobs {
			if !listed[id] && job.status != vanished && outdates(asked, job.heard) {
				r.put(id, openJob{vanished, time.Now(), job.pools})
				p.changed.ring()
			}
		}
	}
	for _, job := range jobs {
		p.learn(job, asked)
	}
	for _, l := range p.lives {
		if l.job.Repository.ID == repo.ID && !listed[l.job.ID] && outdates(asked, l.since) {
			l.unlisted = true
			l.news.ring()
		}
	}
}

// expire forgets what no poll will come to correct.
func (d *demand) expire() {
	for repo, r := range d.repositories {
		for id, job := range r.jobs {
			if age := time.Since(job.heard); age > queueLife || job.status == vanished && age > namingTimeout {
				r.drop(id)
			}
		}
		if len(r.jobs) == 0 && !r.asking && time.Since(r.asked) > visibilityLife {
			delete(d.repositories, repo)
		}
	}
}

// queue has, for each queued job from the oldest on, the pools to whose runners GitHub would give it.
func (p *Pools) queue(ctx context.Context) [][]*pool {
	queued := map[int64][]*pool{}
	for _, r := range p.demand.repositories {
		reached := map[*pool]bool{}
		for shelf, count := range r.held {
			if shelf != nil && count > 0 && len(reached) == 0 {
				for _, pool := range p.pools {
					reached[pool] = pool.Covers(r.FullName) && p.reaches(ctx, r, pool)
				}
			}
		}
		for id, job := range r.jobs {
			if job.status != github.JobQueued {
				continue
			}
			if takers := slices.DeleteFunc(slices.Clone(job.pools), func(pool *pool) bool { return !reached[pool] }); len(takers) > 0 {
				queued[id] = takers
			}
		}
	}
	var queue [][]*pool
	for _, id := range slices.Sorted(maps.Keys(queued)) {
		queue = append(queue, queued[id])
	}
	return queue
}

// reaches reports whether a repository can use a pool's runner group.
func (p *Pools) reaches(ctx context.Context, r *repository, pool *pool) bool {
	if !pool.isFor(r.Repository) {
		return false
	}
	if pool.target == nil || pool.target.Group.AllowsPublic {
		return true
	}
	if time.Since(r.asked) > visibilityLife && !r.asking && p.demand.asking < visibilityQuestions {
		r.asking = true
		p.demand.asking++
		repo := r.Repository
		p.tasks.Go(func() { p.askVisibility(ctx, r, repo) })
	}
	return !r.asked.IsZero() && !r.public
}

// askVisibility takes a repository for private until GitHub says otherwise. The mistake costs an idle VM, and grants nothing.
func (p *Pools) askVisibility(ctx context.Context, r *repository, repo github.Repository) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	public, err := p.o.GitHub.IsPublic(ctx, repo)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && public && !r.public {
		p.o.Log.WithField("repository", repo.FullName).Warn("a public repository has queued a job for a pool whose runner group allows none; GitHub will not give it to that pool")
	}
	if err == nil {
		r.public = public
	}
	r.asked, r.asking = time.Now(), false
	p.demand.asking--
	p.changed.ring()
}
