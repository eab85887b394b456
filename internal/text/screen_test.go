package text

import (
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func onScreen(pieces ...string) string {
	var out strings.Builder
	w := NewScreenWriter(&out)
	for _, piece := range pieces {
		_, _ = w.Write([]byte(piece))
	}
	return out.String()
}

func TestA26ScreenLetsProgramsOnlyDraw(t *testing.T) {
	const drawn = "\x1b[1;38;5;200mé🔥\x1b[0m\r\n\b\t\x1b[K\x1b[2J\x1b[10;20H\x1b[?1049h\x1b[?2004h\x1b[?25l\x1b7\x1b(B\x1b[3P"
	for in, want := range map[string]string{
		drawn:                           drawn,
		"a\x1b]52;c;aGk=\ab":            "ab",
		"a\x1b]8;;http://x\x1b\\b":      "ab",
		"a\x1bP$q\"p\x1b\\b":            "ab",
		"a\x1b_G\x1b\\\x1b^x\x1b\\":     "a",
		"\x1b[6n\x1b[c\x1b[>c\x1b[21t.": ".",
		"\x1bZ\x05\x1bc\x1b[3J\x1b[5i.": ".",
		"\x1b[?1000h\x1b[?25;1004h.":    ".",
		"\x1b[?u\x1b[?4m\x1b[?1$p.":     ".",
		"\x1b]0;never ended\nprompt":    "\nprompt",
		"\x1b\x1b[6n[6n":                "[6n",
		"\x9b6n\u009d52":                `\x9b6n\u009d52`,
	} {
		if got := onScreen(in); got != want {
			t.Errorf("%q gave %q, want %q", in, got, want)
		}
	}
	if got := onScreen("\x1b]", strings.Repeat("x", 2*maxSequence)); len(got) < maxSequence {
		t.Errorf("a string with no end held back all but %d bytes", len(got))
	}
}

func TestA26ScreenIsInertWhereverItIsSplit(t *testing.T) {
	harmless := regexp.MustCompile(`\x1b\[[0-9;]*m|\x1b\[\?25h|[\a\r\n]`)
	piece := rapid.SampledFrom([]string{"\x1b", "\x1b[", "]", "\\", "?25", "h", "6", "n", "m", ";", "t", "c", "_", "\a", "\n", "\r", "\x18", "\xc2", "\x9b", "é"})
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(piece, 0, 40).Draw(t, "pieces")
		got := onScreen(pieces...)
		if whole := onScreen(strings.Join(pieces, "")); got != whole {
			t.Fatalf("in pieces %q, whole %q", got, whole)
		}
		if !utf8.ValidString(got) || strings.ContainsFunc(harmless.ReplaceAllString(got, ""), unicode.IsControl) {
			t.Fatalf("control characters survive in %q", got)
		}
	})
}
