package mask

import (
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const secret = "tok/3n+<5ecret>"

func streamed(m Masker, pieces ...string) string {
	s, out := Stream{Masker: m}, ""
	for _, piece := range pieces {
		out += string(s.Next([]byte(piece)))
	}
	return out + string(s.End())
}

func TestA25ASecretIsMaskedWhereverItIsSplit(t *testing.T) {
	filler := strings.Repeat("x", 50)
	text := filler + secret + "\n" + secret + secret + filler + secret
	want := strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
	for i := range len(text) {
		for j := i; j <= len(text); j++ {
			must.Equal(t, "masked", streamed(New(secret), text[:i], text[i:j], text[j:]), want)
		}
	}
	must.Do(t, iotest.TestReader(&Reader{Stream: Stream{Masker: New(secret)}, Source: iotest.OneByteReader(strings.NewReader(text))}, []byte(want)))
}

func TestA25CommonEncodingsAreMasked(t *testing.T) {
	forms := []string{"tok%2F3n%2B%3C5ecret%3E", `tok\/3n+<5ecret>`, `tok/3n+\u003c5ecret\u003e`, "tok/3n+&lt;5ecret&gt;", "746f6b2f336e2b3c3565637265743e"}
	for _, form := range forms {
		must.Equal(t, form, New(secret).String(form), strings.Repeat("*", len(form)))
	}
	for _, before := range []string{"", "a", "ab"} {
		masked := New(secret).String(base64.StdEncoding.EncodeToString([]byte(before + secret + "z")))
		must.Contain(t, masked, strings.Repeat("*", len(secret)*4/3-1))
	}
}

func TestA25ShortFragmentsLeaveOtherTextAlone(t *testing.T) {
	const text = "a test of 1234567 and tok/3n+<5ecret"
	must.Equal(t, "masked", streamed(New("", "a", "1234567", "x\ntest\n", secret), text), text)
}

func TestWhatIsHeldBackTellsNothingOfTheSecret(t *testing.T) {
	passed := func(text string) int { return len((&Stream{Masker: New(secret)}).Next([]byte(text))) }
	filler := strings.Repeat("x", 100)
	must.Equal(t, "after a right guess and a wrong one", passed(filler+secret[:5]), passed(filler+"wrong"))
	must.Equal(t, "after a whole line", passed("done\n"), len("done\n"))
}

func TestABrokenSourceGivesUpNoPartOfASecret(t *testing.T) {
	source := io.MultiReader(strings.NewReader("line\n"+secret[:len(secret)-1]), iotest.ErrReader(errors.New("cut")))
	got, err := io.ReadAll(&Reader{Stream: Stream{Masker: New(secret)}, Source: source})
	must.Fail(t, err, "cut")
	must.Equal(t, "what was read", string(got), "line\n")
}

func FuzzStream(f *testing.F) {
	f.Add("abababab", "xabababababx\nabababab", uint8(3))
	f.Fuzz(func(t *testing.T, secret, text string, size uint8) {
		var pieces []string
		for piece := range slices.Chunk([]byte(text+secret+text), int(size)+1) {
			pieces = append(pieces, string(piece))
		}
		m := New(secret)
		must.Equal(t, "in pieces, and whole", streamed(m, pieces...), m.String(text+secret+text))
		if len(secret) >= MinLength && !strings.ContainsAny(secret, "*\r\n") {
			must.Lack(t, streamed(m, pieces...), secret)
		}
	})
}
