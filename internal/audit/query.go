package audit

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// DefaultLimit is the length of a page unless the query says otherwise.
	DefaultLimit = 100
	// MaxLimit is the most that it can say.
	MaxLimit = 10000
)

// Query asks for the records that fit all of its fields. Text is as people type it, and the zero Query matches all.
type Query struct {
	// Host is a name, an address, a URL or *.suffix.
	Host string `json:"host,omitempty"`
	// Package is [PRESET:]NAME[@VERSION]. The version may be in Version instead.
	Package string `json:"package,omitempty"`
	Version string `json:"version,omitempty"`
	// Repository is OWNER/NAME, OWNER/*, a URL or an id. Author is a login or an id.
	Repository string `json:"repository,omitempty"`
	Author     string `json:"author,omitempty"`
	// Commit is the start of a hash.
	Commit string `json:"commit,omitempty"`
	// Verdict is that on Host, or without one, on any host.
	Verdict    event.Verdict    `json:"verdict,omitempty"`
	Conclusion event.Conclusion `json:"conclusion,omitempty"`
	// Since and Until take the jobs that ran at any time from the one to the other.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Text is looked for in logs, in any case.
	Text string `json:"text,omitempty"`
	// Kind is for findings alone.
	Kind FindingKind `json:"kind,omitempty"`

	Limit  int    `json:"limit,omitempty"`
	Cursor string `json:"cursor,omitempty"`
	// AllGaps lifts the cap on Coverage.Gaps.
	AllGaps bool `json:"all_gaps,omitempty"`
}

// QueryError is a mistake in a question, and so the asker's to mend.
type QueryError struct {
	// Field is the parameter's name.
	Field   string
	Problem string
}

func (e *QueryError) Error() string { return e.Field + ": " + e.Problem }

func mistake(field, format string, args ...any) error {
	return &QueryError{field, fmt.Sprintf(format, args...)}
}

// ParseQuery reads the parameters that are named as Query's JSON fields. It passes over "format" and empty values,
// and refuses any other name, since a filter that was ignored would change the answer. Its errors are QueryErrors.
func ParseQuery(values url.Values) (Query, error) {
	var q Query
	now := time.Now()
	texts := map[string]*string{
		"host": &q.Host, "package": &q.Package, "version": &q.Version, "repository": &q.Repository, "author": &q.Author, "commit": &q.Commit,
		"verdict": (*string)(&q.Verdict), "conclusion": (*string)(&q.Conclusion), "kind": (*string)(&q.Kind), "cursor": &q.Cursor,
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if len(values[name]) > 1 {
			return q, mistake(name, "it is given %d times; ask for one at a time", len(values[name]))
		}
		var err error
		switch value := strings.TrimSpace(values.Get(name)); {
		case name == "text":
			q.Text = values.Get(name)
		case value == "" || name == "format":
		case texts[name] != nil:
			*texts[name] = value
		case name == "since":
			q.Since, err = parseTime(name, value, now)
		case name == "until":
			q.Until, err = parseTime(name, value, now)
		case name == "limit":
			if q.Limit, err = strconv.Atoi(value); err != nil || q.Limit < 1 {
				err = mistake(name, "%q is not a number from 1 to %d", value, MaxLimit)
			}
		case name == "all_gaps":
			if q.AllGaps, err = strconv.ParseBool(value); err != nil {
				err = mistake(name, "%q is neither true nor false", value)
			}
		default:
			err = mistake(name, "there is no such filter; there are host, package, version, repository, author, commit, verdict, conclusion, since, until, text and kind")
		}
		if err != nil {
			return q, err
		}
	}
	_, err := q.compile()
	return q, err
}

var (
	daysAgo     = lazy.MustCompile(`^(\d{1,4}) ?(d|days?|w|weeks?)$`)
	timeLayouts = []string{"2006-01-02T15:04:05Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"}
)

// parseTime takes a time with no zone for UTC, and a date in "until" for the end of that day.
func parseTime(field, s string, now time.Time) (time.Time, error) {
	if day, err := time.Parse(time.DateOnly, s); err == nil && field == "until" {
		return day.AddDate(0, 0, 1).Add(-time.Nanosecond), nil
	} else if err == nil {
		return day, nil
	}
	stamp := strings.Replace(strings.TrimSuffix(strings.ToUpper(s), " UTC"), " ", "T", 1)
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, strings.ReplaceAll(stamp, " ", "")); err == nil {
			return t.UTC(), nil
		}
	}
	ago := strings.TrimSuffix(strings.ToLower(s), " ago")
	if m := daysAgo().FindStringSubmatch(ago); m != nil {
		days, _ := strconv.Atoi(m[1])
		if m[2][0] == 'w' {
			days *= 7
		}
		return now.UTC().AddDate(0, 0, -days), nil
	} else if d, err := units.ParseDuration(ago); err == nil {
		return now.UTC().Add(-d), nil
	}
	return time.Time{}, mistake(field, "%q is not a time; write 2026-03-29, 2026-03-29T14:00:00Z, or how long ago, such as 7d or 12h", s)
}
