package audit

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
)

const maxText = 1024

// filter is a Query that has been checked.
type filter struct {
	Query
	host               *hostPattern
	pkg                *PackageSpec
	from               cursor
	repository, author *party
	// about says which records the question is about, beside those two and the time, and did what they must have done.
	about, did []anyOf
}

// party is a repository or an author.
type party struct {
	// names are terms that end in the term of an id.
	names, ids anyOf
}

var (
	digits          = lazy.MustCompile(`^\d+$`)
	repositoryShape = lazy.MustCompile(`^(?:[a-z]+://[^/]+/|[^/@]+@[^/:]+:|[^/.]+\.[^/]+/)?([\w-]+/(?:\*|[\w.-]+?))(?:\.git)?(?:[/?#].*)?$`)
	loginShape      = lazy.MustCompile(`^[\w.-]+(\[bot\])?$`)
	conclusions     = []event.Conclusion{event.Success, event.Failure, event.TimedOut, event.Cancelled, event.Error, event.Skipped, event.ActionRequired}
)

func (q Query) compile() (f filter, err error) {
	q.Verdict, q.Conclusion = event.Verdict(strings.ToLower(string(q.Verdict))), event.Conclusion(strings.ToLower(string(q.Conclusion)))
	f = filter{Query: q}
	f.Limit = cmp.Or(q.Limit, DefaultLimit)
	switch {
	case f.Limit < 1 || f.Limit > MaxLimit:
		return f, mistake("limit", "%d is not a number from 1 to %d", q.Limit, MaxLimit)
	case q.Verdict != "" && q.Verdict != event.Allowed && q.Verdict != event.Denied:
		return f, mistake("verdict", "%q is neither allowed nor denied; how a job ended is its conclusion", q.Verdict)
	case q.Conclusion != "" && !slices.Contains(conclusions, q.Conclusion):
		return f, mistake("conclusion", "%q is none of %v", q.Conclusion, conclusions)
	case q.Kind != "" && !slices.Contains(FindingKinds, q.Kind):
		return f, mistake("kind", "%q is none of %v", q.Kind, FindingKinds)
	case q.Commit != "" && !commitStart().MatchString(q.Commit):
		return f, mistake("commit", "%q is not a commit; give at least the first 4 digits of its hash", q.Commit)
	case q.Version != "" && q.Package == "":
		return f, mistake("version", "it needs a package")
	case !q.Until.IsZero() && q.Until.Before(q.Since):
		return f, mistake("until", "it is before since")
	case len(q.Text) > maxText || strings.ContainsAny(q.Text, "\n\x1b"):
		return f, mistake("text", "it must be part of one line, with no colour codes and at most %d bytes", maxText)
	}
	if q.Commit != "" {
		f.about = append(f.about, anyOf{starting(commitTerms + strings.ToLower(q.Commit))})
	}
	if q.Conclusion != "" {
		// A record without a conclusion is no match, but it may be a gap.
		ended := exactly(conclusionTerms + string(q.Conclusion))
		f.about, f.did = append(f.about, anyOf{ended, exactly(conclusionTerms)}), append(f.did, anyOf{ended})
	}
	if f.from, err = parseCursor(q.Cursor); err != nil {
		return f, err
	}
	return f, cmp.Or(f.addRepository(), f.addAuthor(), f.addHost(), f.addPackage())
}

func (f *filter) addRepository() error {
	typed := strings.ToLower(f.Repository)
	switch m := repositoryShape().FindStringSubmatch(typed); {
	case typed == "":
	case digits().MatchString(typed):
		f.repository = &party{ids: anyOf{exactly(repositoryIDs + typed)}}
	case m == nil:
		return mistake("repository", "%q is not a repository; write OWNER/NAME, OWNER/* or its id", f.Repository)
	default:
		start := strings.TrimSuffix(m[1]+separator, "*"+separator)
		f.repository = &party{names: anyOf{starting(repositoryNames + start)}}
	}
	return nil
}

// addAuthor takes digits both ways, since a login can be a number too.
func (f *filter) addAuthor() error {
	if f.Author == "" {
		return nil
	}
	typed := strings.TrimPrefix(strings.ToLower(f.Author), "@")
	if !loginShape().MatchString(typed) {
		return mistake("author", "%q is neither a login nor an id", f.Author)
	}
	f.author = &party{names: anyOf{starting(authorNames + typed + separator)}, ids: anyOf{exactly(authorIDs + typed)}}
	return nil
}

func (f *filter) addHost() error {
	if f.Host == "" {
		if f.Verdict != "" {
			f.did = append(f.did, f.withVerdict(exactly("")))
		}
		return nil
	}
	host, err := parseHostPattern(f.Host)
	f.host, f.did = &host, append(f.did, f.withVerdict(host.terms()))
	return err
}

// withVerdict returns the terms of those keys that got the verdict which is asked for.
func (f *filter) withVerdict(keys span) (terms anyOf) {
	if f.Verdict != event.Denied {
		terms = append(terms, keys.under(allowedTerms))
	}
	if f.Verdict != event.Allowed {
		terms = append(terms, keys.under(deniedTerms))
	}
	return terms
}

func (f *filter) addPackage() error {
	if f.Package == "" {
		return nil
	}
	pkg, err := parsePackage(f.Package, f.Version)
	if err != nil {
		return err
	}
	_, terms := pkg.spans()
	f.pkg, f.did = &pkg, append(f.did, terms)
	return nil
}

// cursor is where a page starts. The records that were outside the index at the first page come first, by their jobs' ids.
// Each keeps its place there when it is sealed, so that none can slip between two pages.
type cursor struct {
	set bool
	// outside is the first of those to give, or zero once they are done.
	outside Ref
	// below is the ledger's index under which the indexed records are.
	below int64
	// skip counts the findings of the first record that have been given.
	skip int
}

const cursorLayout = "%d %d %d %q"

func (c cursor) String() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, cursorLayout, c.below, c.skip, c.outside.Attempt, c.outside.Job))
}

func parseCursor(s string) (c cursor, err error) {
	if s == "" {
		return c, nil
	}
	plain, err := base64.RawURLEncoding.DecodeString(s)
	if err == nil {
		_, err = fmt.Sscanf(string(plain), cursorLayout, &c.below, &c.skip, &c.outside.Attempt, &c.outside.Job)
	}
	if c.set = true; err != nil || c.below < 0 || c.skip < 0 {
		return c, mistake("cursor", "%q is not one that a page ended with", s)
	}
	return c, nil
}
