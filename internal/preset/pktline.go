package preset

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

const (
	objectID = `(?:[0-9a-f]{40}|[0-9a-f]{64})`
	refName  = `[^\x00-\x20\x7f~^:?*\[\\]{1,255}`
	filter   = `(?:blob:none|blob:limit=\d{1,12}[kmgKMG]?|tree:\d{1,6}|object:type=(?:blob|tree|commit|tag)|sparse:oid=` + objectID + `)`
	// options are capabilities in version 0, and some of them are lines of their own in version 2.
	options = `multi_ack|multi_ack_detailed|no-done|thin-pack|side-band|side-band-64k|ofs-delta|shallow|deepen-since|deepen-not|deepen-relative` +
		`|no-progress|include-tag|allow-tip-sha1-in-want|allow-reachable-sha1-in-want|filter|object-format=sha(?:1|256)`
)

var (
	wantLine   = lazy.MustCompile(`^want (` + objectID + `)((?: .*)?)$`)
	capability = lazy.MustCompile(`^(?:` + options + `)$`)
	fetchLine  = lazy.MustCompile(`^(?:` + options + `|command=(?:ls-refs|fetch|bundle-uri)|peel|symrefs|unborn|sideband-all|wait-for-done|done` +
		`|(?:have|shallow) ` + objectID + `|deepen(?:-since)? \d{1,12}|(?:deepen-not|want-ref|ref-prefix) ` + refName +
		`|filter (?:` + filter + `|combine:` + filter + `(?:\+` + filter + `){1,4}))$`)
	// needless is what a server can do without: free text, and an offer to fetch packs from elsewhere.
	needless = lazy.MustCompile(`^(?:agent=|session-id=|promisor-remote=|packfile-uris )`)
)

// checkedFetch writes a request to upload-pack anew, from the lines that a fetch is made of. Any other line makes it fail.
// want is nil if no pack is asked for, and else the first object that is wanted, or "" if that is asked for by name.
func checkedFetch(body []byte) (checked []byte, want *string, ok bool) {
	for rest := string(body); rest != ""; {
		if len(rest) < 4 {
			return nil, nil, false
		}
		size, err := strconv.ParseUint(rest[:4], 16, 16)
		if err == nil && size <= 1 { // flush and delimiter
			checked, rest = append(checked, rest[:4]...), rest[4:]
			continue
		} else if err != nil || size <= 4 || int(size) > len(rest) {
			return nil, nil, false
		}
		line := strings.TrimSuffix(rest[4:size], "\n")
		rest = rest[size:]
		switch m := wantLine().FindStringSubmatch(line); {
		case m != nil:
			if line, ok = checkedWant(m[1], m[2]); !ok {
				return nil, nil, false
			}
			if want == nil || *want == "" {
				want = new(strings.Clone(m[1]))
			}
		case needless().MatchString(line):
			continue
		case !fetchLine().MatchString(line):
			return nil, nil, false
		case want == nil && strings.HasPrefix(line, "want-ref "):
			want = new("")
		}
		checked = fmt.Appendf(checked, "%04x%s\n", len(line)+5, line)
	}
	return checked, want, len(checked) > 0
}

func checkedWant(object, capabilities string) (string, bool) {
	words := []string{"want", object}
	for word := range strings.FieldsSeq(capabilities) {
		if capability().MatchString(word) && len(words) < 32 {
			words = append(words, word)
		} else if !needless().MatchString(word) {
			return "", false
		}
	}
	return strings.Join(words, " "), true
}
