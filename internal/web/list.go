package web

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

var (
	states      = []store.State{store.Queued, store.Running, store.Completed}
	conclusions = []event.Conclusion{event.Success, event.Failure, event.TimedOut, event.Cancelled, event.Error, event.Skipped, event.ActionRequired}
	commitStart = regexp.MustCompile(`^[0-9a-fA-F]{0,64}$`)
)

func oneOf[T ~string](name, given string, all []T) (T, error) {
	if value := T(strings.ToLower(given)); value == "" || slices.Contains(all, value) {
		return value, nil
	}
	return "", refuse(api.BadRequest, "%s: %.40q is none of %v", name, given, all)
}

// filter takes values as people paste them: with spaces around them, an @ before a login, or a # before a number.
func (c *call) filter() (f store.Filter, err error) {
	get := func(name string) string { return strings.TrimSpace(c.query.Get(name)) }
	f.Repository = strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(get("repository"), c.Config.GitHub.URL+"/"), "/"), ".git")
	f.Author, f.Name, f.Ref, f.Commit = strings.TrimPrefix(get("author"), "@"), get("name"), strings.TrimPrefix(get("branch"), "refs/heads/"), get("commit")
	if !commitStart.MatchString(f.Commit) {
		return f, refuse(api.BadRequest, "commit: %.70q is not the start of a hash, in hex", f.Commit)
	}
	c.query.Set("pull_request", strings.TrimPrefix(get("pull_request"), "#"))
	number, numberErr := c.number("pull_request", 0, 1, math.MaxInt32)
	var stateErr, conclusionErr, cursorErr error
	f.State, stateErr = oneOf("state", get("state"), states)
	f.Conclusion, conclusionErr = oneOf("conclusion", get("conclusion"), conclusions)
	if f.Before, err = c.number("cursor", 0, 1, maxPosition); err != nil {
		cursorErr = refuse(api.BadRequest, `cursor: this is not the "next" of a page; leave it out to start from the newest job`)
	}
	f.PullRequest = int(number)
	return f, errors.Join(numberErr, stateErr, conclusionErr, cursorErr)
}

func (c *call) listJobs() (list api.JobList, err error) {
	f, filterErr := c.filter()
	limit, err := c.number("limit", 50, 1, 200)
	if err = errors.Join(filterErr, err); err == nil {
		f.Visible, f.AllVisible, err = c.Gate.Repositories(c.ctx(), c.caller)
	}
	if err != nil {
		return list, err
	}
	jobs, next, err := c.Reader.List(c.ctx(), f, int(limit))
	if list.Jobs = summaries(jobs); next != 0 {
		list.Next = strconv.FormatInt(next, 10)
	}
	return list, err
}

func summaries(jobs []store.Job) []api.JobSummary {
	all := make([]api.JobSummary, len(jobs))
	for i := range jobs {
		all[i] = summaryOf(&jobs[i])
	}
	return all
}

func summaryOf(j *store.Job) api.JobSummary {
	s := api.JobSummary{
		ID: j.ID, Name: text.Line(j.Name), State: j.State, Waiting: text.Line(j.Waiting()), Cancelling: j.HasVM() && j.Cancel != nil,
		Event: j.Event, Repository: text.Line(j.Repository), PullRequest: j.PullRequest, Branch: text.Line(j.Branch), Tag: text.Line(j.Tag),
		HeadSHA: j.HeadSHA, Author: event.Account{ID: j.Author, Login: text.Line(j.AuthorLogin)}, Trust: j.Trust,
		Attempt: j.Attempt, CreatedAt: j.Created, StartedAt: j.Started, FinishedAt: j.Finished, Actions: j.Plan.Actions,
	}
	if j.Outcome != nil {
		s.Conclusion, s.Cause = j.Outcome.Conclusion, j.Outcome.Cause
	}
	return s
}
