// Package mask overwrites secrets in text and in streams, with as many stars as they have bytes.
package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strings"
)

// MinLength is that of the shortest secret that is masked. A shorter one would blot out other text, and show itself by where it did.
const MinLength = 8

// lineEnds are in no form of a secret.
const lineEnds = "\r\n"

// Masker knows some secrets. The zero Masker knows none.
type Masker struct {
	// lower has the forms in lower case.
	forms, lower [][]byte
	longest      int
}

// New returns a Masker for secrets, and for the encodings that servers commonly give them. Each line of one counts as a secret.
func New(secrets ...string) (m Masker) {
	var forms []string
	for _, secret := range secrets {
		for line := range strings.FieldsFuncSeq(secret, func(r rune) bool { return strings.ContainsRune(lineEnds, r) }) {
			if len(line) >= MinLength {
				forms = append(forms, formsOf(line)...)
			}
		}
	}
	slices.Sort(forms)
	for _, form := range slices.Compact(forms) {
		m.forms, m.longest = append(m.forms, []byte(form)), max(m.longest, len(form))
		m.lower = append(m.lower, bytes.ToLower([]byte(form)))
	}
	return m
}

func formsOf(secret string) []string {
	quoted, _ := json.Marshal(secret)
	inJSON, inHex := string(quoted[1:len(quoted)-1]), hex.EncodeToString([]byte(secret))
	lightJSON := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(secret)
	forms := []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret), strings.ReplaceAll(url.QueryEscape(secret), "%2F", "/"), html.EscapeString(secret),
		inJSON, lightJSON, strings.ReplaceAll(lightJSON, "/", `\/`), inHex, strings.ToUpper(inHex),
	}
	// Within longer base64 a secret can start at three offsets. The characters at its ends depend on its neighbours.
	for offset := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString(append(make([]byte, offset), secret...))
			forms = append(forms, encoded[(offset*8+5)/6:(offset+len(secret))*8/6])
		}
	}
	return forms
}

// Empty reports whether there is nothing to mask.
func (m Masker) Empty() bool { return len(m.forms) == 0 }

// blot stars, in out, each place where in has a secret. Since in stays as it is, secrets that overlap are all found.
func (m Masker) blot(out, in []byte) (found bool) {
	for _, form := range m.forms {
		for from, starred := 0, 0; ; from++ {
			i := bytes.Index(in[from:], form)
			if i < 0 {
				break
			}
			from, found = from+i, true
			for starred = max(starred, from); starred < from+len(form); starred++ {
				out[starred] = '*'
			}
		}
	}
	return found
}

// String returns s with its secrets masked.
func (m Masker) String(s string) string {
	out := []byte(s)
	m.blot(out, []byte(s))
	return string(out)
}

// ContainsNew reports whether after has a secret, or a form of one, that before lacks.
func (m Masker) ContainsNew(before, after []byte) bool {
	return slices.ContainsFunc(m.forms, func(form []byte) bool { return bytes.Contains(after, form) && !bytes.Contains(before, form) })
}

// ContainsFold reports whether s has a secret in it, in any letter case.
func (m Masker) ContainsFold(s string) bool {
	lower := bytes.ToLower([]byte(s))
	return slices.ContainsFunc(m.lower, func(form []byte) bool { return bytes.Contains(lower, form) })
}
