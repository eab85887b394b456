package program

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	downloadTimeout = time.Hour
	maxProblem      = 1000
)

// GitHub is a github.App.
type GitHub interface {
	RunnerDownload(context.Context, github.Scope) (github.Download, error)
	RunnerDeprecation(ctx context.Context, scope github.Scope, version string) (github.Deprecation, error)
	OpenDownload(context.Context, github.Download) (io.ReadCloser, error)
}

// Update stores the release that GitHub offers, if that is newer. It is the operator's own act, so actions.runner.update has no say.
func Update(ctx context.Context, c *config.Config, gh GitHub, scope github.Scope) (Program, error) {
	s := shelfOf(c)
	st, err := check{s, gh, scope, true, time.Now()}.run(ctx)
	if err != nil {
		return Program{}, err
	}
	return s.program(st), nil
}

// check is one round of questions to GitHub.
type check struct {
	shelf       shelf
	github      GitHub
	scope       github.Scope
	mayDownload bool
	now         time.Time
}

// run returns what is stored afterwards, with or without an error.
func (c check) run(ctx context.Context) (state, error) {
	stored, err := c.shelf.load()
	if err != nil && !lacking(err) {
		return stored, err
	}
	var next state
	offer, problem := c.offer(ctx)
	if problem == nil && c.mayDownload && isNewer(offer.Version, stored.Version) {
		next, problem = c.download(ctx, offer)
	}
	version := cmp.Or(next.Version, stored.Version)
	if version == "" {
		return stored, problem
	}
	ends, endsErr := c.github.RunnerDeprecation(ctx, c.scope, version)
	if ctx.Err() != nil {
		return stored, context.Cause(ctx)
	}
	if problem == nil && endsErr != nil {
		problem = fmt.Errorf("ask GitHub when runner %s expires: %w", version, endsErr)
	}
	st, err := c.shelf.change(ctx, func(st *state) {
		// Another process may have stored a version meanwhile.
		if isNewer(next.Version, st.Version) {
			st.replace(next)
		}
		if endsErr == nil && st.Version == version {
			st.Deprecated = ends.Runtime
		}
		st.see(offer.Version, c.now.UTC())
		if st.Checked, st.Problem = c.now.UTC(), ""; problem != nil {
			st.Problem = text.Head(text.Line(problem.Error()), maxProblem)
		}
	})
	if err != nil {
		return stored, err
	}
	return st, problem
}

func (c check) offer(ctx context.Context) (github.Download, error) {
	offer, err := c.github.RunnerDownload(ctx, c.scope)
	if err == nil {
		offer.Version, err = parseVersion(offer.Version)
	}
	if err != nil {
		return github.Download{}, fmt.Errorf("ask GitHub for its runner: %w", err)
	}
	return offer, nil
}

func (c check) download(ctx context.Context, offer github.Download) (next state, err error) {
	if offer.SHA256 == "" {
		return state{}, fmt.Errorf("GitHub offers runner %s without a checksum; download %s, and run %s with the checksum from its release notes",
			offer.Version, archiveName(offer.Version), importCommand)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, downloadTimeout, fmt.Errorf("it took over an hour; download it elsewhere, and run %s", importCommand))
	defer cancel()
	archive, err := c.github.OpenDownload(ctx, offer)
	if err == nil {
		defer archive.Close()
		next, err = c.shelf.add(ctx, archive, offer.Version, offer.SHA256, c.now)
	}
	if err != nil {
		return state{}, fmt.Errorf("download runner %s: %w", offer.Version, err)
	}
	return next, nil
}
