package text

import (
	"bytes"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"pgregory.net/rapid"
)

func hostile() *rapid.Generator[string] {
	pieces := rapid.SampledFrom([]string{
		"`", "```", strings.Repeat("`", 40), "~~~", "|", `\`, "\n", "\r", "\r\n", " ", "\x1b", "[", "31m", "\x1b]0;", "\a",
		"\xc2\x9b", "\x9b", "\xe2\x80", "\u202e", "é", "🔥", "<img src=x>", "@octo", "[a](http://example.test)", "# ", "a",
	})
	return rapid.Map(rapid.SliceOf(pieces), func(p []string) string { return strings.Join(p, "") })
}

func TestPlain(t *testing.T) {
	for in, want := range map[string]string{
		"\x1b[1;31mred\x1b[0m": "red",
		"\x1b]0;title\a":       `\x1b]0;title\x07`,
		"FAIL\rPASS\r\n":       "FAIL\nPASS\n",
		"\u202eabc\xff é\t":    `\u202eabc\xff é` + "\t",
	} {
		if got := Plain(in); got != want {
			t.Errorf("Plain(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestA26StreamIsInertWhereverItIsSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := hostile().Draw(t, "text")
		var got bytes.Buffer
		w := NewPlainWriter(&got)
		for rest := s; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "write")
			_, _ = w.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		_ = w.Close()
		if got.String() != Plain(s) {
			t.Fatalf("stream gave %q, whole gave %q", got.String(), Plain(s))
		}
		active := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
		if !utf8.Valid(got.Bytes()) || strings.ContainsFunc(got.String(), active) {
			t.Fatalf("control characters survive in %q", got.String())
		}
	})
}

func TestA26MarkdownRendersAsCodeOnly(t *testing.T) {
	md := goldmark.New(goldmark.WithExtensions(extension.GFM))
	rapid.Check(t, func(t *rapid.T) {
		s := "x" + hostile().Draw(t, "text")
		for source, shape := range map[string]string{
			"a " + Code(s) + " b":                 `^<p>a <code>[^<]*</code> b</p>\n$`,
			Block(s, 200) + "after":               `^<pre><code class="language-text">[^<]*</code></pre>\n<p>after</p>\n$`,
			"|a|b|\n|-|-|\n|" + Cell(s) + "|end|": `<tr>\n<td><code>[^<]*</code></td>\n<td>end</td>\n</tr>\n</tbody>\n</table>\n$`,
		} {
			var html bytes.Buffer
			if err := md.Convert([]byte(source), &html); err != nil || !regexp.MustCompile(shape).Match(html.Bytes()) {
				t.Fatalf("%q rendered as %q (%v)", source, html.String(), err)
			}
		}
		if b := Block(s, 200); len(b) > 200 || !utf8.ValidString(b) {
			t.Fatalf("block of %d bytes: %q", len(b), b)
		}
	})
}

func TestCutsKeepCharactersWhole(t *testing.T) {
	if got := Head("🔥🔥🔥", 9); got != "🔥…" {
		t.Errorf("Head = %q", got)
	}
	if got := Tail("🔥🔥🔥", 9); got != "🔥🔥" {
		t.Errorf("Tail = %q", got)
	}
	if got := Tail("one\ntwo\nthree\n", 9); got != "three\n" {
		t.Errorf("Tail = %q", got)
	}
}
