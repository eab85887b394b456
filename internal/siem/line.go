package siem

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// version changes when a field goes or changes its meaning, and not when one is added.
const version = 1

// gapLines stand in for what could not be sent. No destination can turn them off.
const gapLines config.LineKind = "gap"

// line is what a destination gets. Exactly one of the fields after Type is set.
type line struct {
	Version int             `json:"version"`
	ID      string          `json:"id"`
	Kind    config.LineKind `json:"kind"`
	Time    time.Time       `json:"time"`
	// Ledger is the origin of the ledger, which tells one runner from another. Entry is absent only for a checkpoint.
	Ledger string `json:"ledger"`
	Entry  *int64 `json:"entry,omitempty"`
	Subject
	// Type is the key under which an event has its content, a finding's kind or an action's verb.
	Type string `json:"type,omitempty"`

	Event      *record.Line      `json:"event,omitempty"`
	Seal       *seal             `json:"seal,omitempty"`
	Envelope   string            `json:"envelope,omitempty"`
	Finding    *audit.Finding    `json:"finding,omitempty"`
	Action     *ledger.Action    `json:"action,omitempty"`
	Removal    *ledger.Removal   `json:"removal,omitempty"`
	Checkpoint record.Checkpoint `json:"checkpoint,omitempty"`
	Gap        *gap              `json:"gap,omitempty"`
	Piece      *piece            `json:"piece,omitempty"`
}

// Subject is the job that a line is about, if it is about one.
type Subject struct {
	Job         string `json:"job,omitempty"`
	Attempt     *int   `json:"attempt,omitempty"`
	Name        string `json:"name,omitempty"`
	Repository  string `json:"repository,omitempty"`
	Commit      string `json:"commit,omitempty"`
	PullRequest int    `json:"pull_request,omitempty"`
	Author      string `json:"author,omitempty"`
	AuthorID    int64  `json:"author_id,omitempty"`
	Trust       string `json:"trust,omitempty"`
	// Pool and ActionsJob, which is GitHub's id, are those of a job of GitHub Actions.
	Pool       string `json:"pool,omitempty"`
	ActionsJob int64  `json:"actions_job,omitempty"`
}

// subjectOf bounds each text, so that the least max_line has room for a piece even if every byte needs escaping.
func subjectOf(j event.Job) Subject {
	s := Subject{
		Job: j.ID, Attempt: &j.Attempt, Name: text.Head(j.Name, 128), Repository: text.Head(j.Repository, 160), Commit: text.Head(j.Commit, 64),
		PullRequest: j.PullRequest, Author: text.Head(j.Author.Login, 64), AuthorID: j.Author.ID, Trust: j.Trust,
	}
	if a := j.Actions; a != nil {
		s.Pool, s.ActionsJob = text.Head(a.Pool, 32), a.JobID
	}
	return s
}

// seal has what a search would want of one. The envelope is a line of its own, as it may have to go in pieces.
type seal struct {
	Digest     record.Digest    `json:"digest"`
	Events     int64            `json:"events,omitempty"`
	Conclusion event.Conclusion `json:"conclusion,omitempty"`
	Incomplete string           `json:"incomplete,omitempty"`
}

type gap struct {
	Of     string `json:"of"`
	Reason string `json:"reason"`
}

// piece is a stretch of a line that is longer than the destination takes.
type piece struct {
	Of     string `json:"of"`
	Offset int    `json:"offset"`
	Total  int    `json:"total"`
	Data   []byte `json:"data"`
}

// message is a line as it is sent.
type message struct {
	// head is the line without its content.
	head line
	json []byte
	// done is where the cursor may go once this and all before it have arrived.
	done store.SIEMPlace
	// gap is set on a notice.
	gap *gap
}

func (l line) head() line {
	return line{Version: version, ID: l.ID, Kind: l.Kind, Time: l.Time, Ledger: l.Ledger, Entry: l.Entry, Subject: l.Subject, Type: l.Type}
}

// message has no byte that ends a line or acts on a terminal, whatever a stranger put into l.
func (l line) message() (message, error) {
	l.Version = version
	data, err := json.Marshal(l)
	return message{head: l.head(), json: text.JSON(data), gap: l.Gap}, err
}

// notice returns the line that says why this one is missing. It has none of a stranger's own words, which may be the cause.
func (l line) notice(reason string) line {
	n := l.head()
	n.ID, n.Kind, n.Name, n.Gap = l.ID+"/gap", gapLines, "", &gap{Of: l.ID, Reason: reason}
	return n
}

// messages returns the line whole, or in pieces of at most limit bytes. Were a receiver left to cut it,
// some would take the rest for a new frame, and that rest could be a stranger's text.
func (l line) messages(limit int) (all []message, err error) {
	whole, err := l.message()
	if err != nil || len(whole.json) <= limit {
		return []message{whole}, err
	}
	total := len(whole.json)
	cut := func(from, to int, data []byte) (message, error) {
		p := l.head()
		p.ID, p.Piece = fmt.Sprintf("%s#%d-%d", l.ID, from, to), &piece{Of: l.ID, Offset: from, Total: total, Data: data}
		return p.message()
	}
	empty, err := cut(total, total, []byte{})
	room := base64.StdEncoding.DecodedLen(limit - len(empty.json))
	if err != nil || room <= 0 {
		return nil, fmt.Errorf("line %s does not fit into pieces of %d bytes; raise max_line", l.ID, limit)
	}
	for from := 0; from < total; from += room {
		to := min(from+room, total)
		m, err := cut(from, to, whole.json[from:to])
		if err != nil {
			return nil, err
		}
		all = append(all, m)
	}
	return all, nil
}

// typeOf returns the JSON key of the event's one pointer that is set.
func typeOf(e *event.Event) string {
	v := reflect.ValueOf(e).Elem()
	for i := range v.NumField() {
		if f := v.Field(i); f.Kind() == reflect.Pointer && !f.IsNil() {
			name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
			return name
		}
	}
	return ""
}
