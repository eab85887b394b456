package audit

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// header is what the index keeps of a record, beside its hosts, packages and findings.
type header struct {
	Attempt
	// Anonymous says that nothing tells whose record it is.
	Anonymous bool        `json:"anonymous,omitempty"`
	Denials   int64       `json:"denials,omitempty"`
	BytesUp   int64       `json:"bytes_up,omitempty"`
	Gaps      []GapReason `json:"gaps,omitempty"`
	Detail    string      `json:"detail,omitempty"`
	Restored  *cacheUse   `json:"restored,omitempty"`
	Saved     *cacheUse   `json:"saved,omitempty"`
}

// cacheUse is a restoring or a saving. Records from before generations were named have only the commit.
type cacheUse struct {
	Generation string    `json:"generation,omitempty"`
	Commit     string    `json:"commit,omitempty"`
	Bytes      int64     `json:"bytes,omitempty"`
	Seq        int64     `json:"seq"`
	Time       time.Time `json:"time"`
}

func (a Attempt) ref() Ref { return Ref{a.Job, a.Attempt} }

// sandboxes stands for the repository and the author of each, which no name on GitHub can be.
const sandboxes = "(sandbox)"

func attemptOf(j event.Job) Attempt {
	if j.Sandbox != nil {
		j.Repository, j.Author.Login = sandboxes, sandboxes
	}
	return Attempt{
		Job: j.ID, Attempt: j.Attempt, Name: j.Name, Repository: j.Repository, RepositoryID: j.RepositoryID, Commit: j.Commit,
		PullRequest: j.PullRequest, Branch: j.Branch, Author: j.Author, Trust: j.Trust, Began: j.Created, Ended: j.Created, Pool: poolOf(j.Actions),
	}
}

func poolOf(a *event.Actions) string {
	if a == nil {
		return ""
	}
	return a.Pool
}

// unusable are the reasons for which nothing in a record is an answer.
var unusable = []GapReason{GapMismatch, GapUnreadable, GapNotRead}

// summary is a record, reduced to what questions are about.
type summary struct {
	header
	// hosts and packages are by key.
	hosts    map[string]HostUse
	packages map[string]PackageUse
	// findings lacks the first-seen hosts, which are among those reached.
	findings []Finding
	reached  []Finding
}

// blank returns the summary of a record that cannot be used.
func blank(h header, reason GapReason, detail string) *summary {
	return &summary{header: header{Attempt: h.Attempt, Anonymous: h.Anonymous, Gaps: []GapReason{reason}, Detail: detail}}
}

// terms returns all that is true of the record. Some come more than once.
func (s *summary) terms() []string {
	terms := []string{everyRecord}
	for _, reason := range s.Gaps {
		terms = append(terms, gapTerms+string(reason))
	}
	for _, f := range s.findings {
		terms = append(terms, findingTerms+string(f.Kind))
	}
	if s.Anonymous {
		return append(terms, anonymous)
	}
	repository, author := fmt.Sprint(repositoryIDs, s.RepositoryID), fmt.Sprint(authorIDs, s.Author.ID)
	terms = append(terms, commitTerms+strings.ToLower(s.Commit), conclusionTerms+string(s.Conclusion), dayTerm(beganTerms, s.Began), dayTerm(endedTerms, s.Ended),
		repository, repositoryNames+strings.ToLower(s.Repository)+separator+repository,
		author, authorNames+strings.ToLower(s.Author.Login)+separator+author)
	if s.Denials > 0 {
		terms = append(terms, deniedTerms)
	}
	for key, u := range s.hosts {
		for _, key := range append(broadHostKeys(u.Host), key) {
			if u.Allowed > 0 {
				terms = append(terms, allowedTerms, allowedTerms+key)
			}
			if u.Denied > 0 {
				terms = append(terms, deniedTerms+key)
			}
		}
	}
	for key, u := range s.packages {
		terms = append(terms, packageTerms(key, u)...)
	}
	return terms
}

// summariser makes a summary of the lines that it is given.
type summariser struct {
	summary
	traffic *traffic
	watch   *watch
	// parts are by the ids of their requests, until those are answered.
	parts map[int64]PackageUse
}

func newSummariser(a Attempt, budget config.Findings) *summariser {
	return &summariser{
		summary: summary{header: header{Attempt: a}, packages: map[string]PackageUse{}}, traffic: newTraffic(0), watch: newWatch(budget), parts: map[int64]PackageUse{},
	}
}

func (s *summariser) gap(reason GapReason) { s.Gaps = with(s.Gaps, reason) }

func (s *summariser) add(l record.Line) {
	switch {
	case l.Package != nil:
		delete(s.parts, l.Package.Request)
		s.fetched(PackageUse{Preset: l.Package.Preset, Name: l.Package.Name, Version: l.Package.Version, Seq: l.Seq, Time: l.Time})
	case l.Closed != nil:
		if c := s.traffic.connections[l.Closed.ID]; c != nil && !c.Inspected {
			s.passedThrough(*l.Closed)
		}
		if l.Closed.Address == "" && l.Closed.BytesUp+l.Closed.BytesDown > 0 {
			s.gap(GapNoAddress)
		}
	case l.Request != nil && l.Request.Verdict == event.Allowed:
		s.requested(l)
	case l.Reply != nil:
		// The guest follows a redirect by a link, which does not say what it is for.
		if u, asked := s.parts[l.Reply.ID]; asked && l.Reply.Status != 0 && l.Reply.Status < http.StatusBadRequest {
			s.fetched(u)
		}
		delete(s.parts, l.Reply.ID)
	case l.Drop != nil && l.Drop.Address == "":
		s.gap(GapPackets)
	case l.Limit != nil && l.Limit.Setting == event.NetworkEventsLimit:
		s.gap(GapEventsCut)
	case l.Limit != nil && l.Limit.Setting == "limits.log":
		s.gap(GapLogCut)
	case l.Fetched.Lack() != "":
		s.gap(GapLogMissing)
	case l.Cache != nil && l.Cache.State == event.CacheHit:
		s.Restored = &cacheUse{l.Cache.Generation, l.Cache.Commit, l.Cache.Bytes, l.Seq, l.Time}
	case l.Cache != nil && l.Cache.State == event.CacheSaved:
		s.Saved = &cacheUse{l.Cache.Generation, l.Cache.Commit, l.Cache.Bytes, l.Seq, l.Time}
	}
	host := s.traffic.add(l)
	s.watch.add(l, host, s.traffic.bytesUp)
}

func (s *summariser) requested(l record.Line) {
	r := *l.Request
	// A connection has the address of its own server alone, and not that of a registry's token server.
	if c := s.traffic.connections[r.Connection]; c != nil && c.Host != r.Host {
		s.gap(GapNoAddress)
	}
	if r.Preset == "" {
		s.gap(GapNoPreset)
	} else if name := partOf(r); name != "" {
		s.parts[r.ID] = PackageUse{Preset: r.Preset, Name: name, Seq: l.Seq, Time: l.Time, Doubt: partDoubt}
	}
}

// fetched keeps a package's first download, which is in doubt only if all are.
func (s *summariser) fetched(u PackageUse) {
	if isCut(u.Name) || isCut(u.Version) {
		s.gap(GapUnnamed)
	}
	if u.Name == cutMark {
		return
	}
	key := packageKey(u)
	if other, known := s.packages[key]; known {
		if other.Seq < u.Seq {
			u, other = other, u
		}
		if other.Doubt == "" {
			u.Doubt = ""
		}
	}
	s.packages[key] = u
}

// passedThrough notes what a connection that the host did not read may hide.
func (s *summariser) passedThrough(end event.Closed) {
	switch {
	case end.BytesUp == 0 && end.BytesDown == 0:
	case end.Protocol == event.HTTP:
		s.gap(GapNoPreset)
	case end.Protocol != event.TLS:
		s.gap(GapOpaque)
	case end.ECH:
		s.gap(GapECH)
		fallthrough
	default:
		s.gap(GapPassedTLS)
		s.gap(GapFronting)
	}
}

func (s *summariser) finish() *summary {
	for _, c := range s.traffic.open() {
		// What it carried is recorded only at its end.
		if !c.Inspected {
			s.passedThrough(event.Closed{Protocol: event.TLS, BytesUp: 1})
		}
	}
	for _, u := range s.parts {
		s.fetched(u)
	}
	s.hosts = make(map[string]HostUse, len(s.traffic.hosts))
	for host, u := range s.traffic.hosts {
		s.hosts[hostKey(host)] = *u
	}
	for name := range s.traffic.canonical {
		if isCut(name) {
			s.gap(GapNameCut)
		}
	}
	slices.Sort(s.Gaps)
	s.Denials, s.BytesUp = s.traffic.denials, s.traffic.bytesUp
	s.findings, s.reached = s.watch.finish(s.BytesUp)
	return &s.summary
}
