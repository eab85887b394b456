package actions

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// GitHub is what pools need of a *github.App.
type GitHub interface {
	Scope(ctx context.Context, name string) (github.Scope, error)
	Group(ctx context.Context, s github.Scope, name string) (github.Group, error)
	Register(ctx context.Context, s github.Scope, name string, group int64, labels []string) (github.JIT, error)
	Runners(context.Context, github.Scope) ([]github.Runner, error)
	Runner(ctx context.Context, s github.Scope, id int64) (r github.Runner, found bool, err error)
	Deregister(ctx context.Context, s github.Scope, id int64) error
	ScopeRepositories(context.Context, github.Scope) ([]github.Repository, error)
	IsPublic(context.Context, github.Repository) (bool, error)
	OpenJobs(context.Context, github.Repository) ([]github.WorkflowJob, error)
	RunJobs(ctx context.Context, r github.Repository, run int64, attempt int) ([]github.WorkflowJob, error)
	WorkflowJob(ctx context.Context, r github.Repository, id int64) (github.WorkflowJob, error)
	WorkflowRun(ctx context.Context, r github.Repository, id int64, attempt int) (github.WorkflowRun, error)
}

// Store is what pools need of a *store.Store.
type Store interface {
	SetPools(context.Context, []store.PoolStatus) error
	ClaimRunnerScopes(ctx context.Context, scopes []string) (mark string, claimed []string, err error)
	ReleaseRunnerScope(ctx context.Context, scope string) error
}

// Options are all required.
type Options struct {
	Config   *config.Config
	GitHub   GitHub
	Store    Store
	Policy   Policy
	Room     Room
	Machines Machines
	Records  Records
	Log      *logrus.Entry
}

// Pools keeps the runners of every pool.
type Pools struct{ o Options }

// New does no I/O.
func New(o Options) *Pools { return &Pools{o} }

// Notice takes what a delivery says of a job. It never blocks, and may come before Run.
func (p *Pools) Notice(github.WorkflowJob) {}

// Run returns when ctx has ended and every runner is gone.
func (p *Pools) Run(ctx context.Context) { <-ctx.Done() }
