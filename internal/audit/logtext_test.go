package audit

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestTextIsFoundAtEveryEdgeOfAChunk(t *testing.T) {
	const line = "a \x1b[01;31m\x1b[KSÉ\x1b(B\x1b[mcret\x1b[38;2;1;2;3m\a b\r\nnext"
	for shift := range len(line) + around {
		log := strings.Repeat("\n", logChunk-shift) + line + strings.Repeat(".", 2*around)
		match := must.Get(findText(t.Context(), strings.NewReader(log), "séCRET"))
		must.Equal(t, fmt.Sprint("shifted by ", shift), fmt.Sprint(match), fmt.Sprint(&LogMatch{int64(logChunk - shift + 1), `a SÉcret\x07 b`}))
	}
}

func TestTextSearchAgreesWithReadingAllAtOnce(t *testing.T) {
	colours := regexp.MustCompile(`\x1b(\[[0-9:;]*[mK]|\(B)`)
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"a", "B", "É", "é", "\n", "\x1b", "[", "1;", "m", "\x1b[0m", "\x1b(B", "(", strings.Repeat(".", 200)})
		log := strings.Join(rapid.SliceOfN(pieces, 0, 40).Draw(t, "log"), "")
		needle := rapid.StringMatching(`[abéÉm[]{1,3}`).Draw(t, "needle")
		match, err := findText(t.Context(), iotest.OneByteReader(strings.NewReader(log)), needle)
		before, _, found := strings.Cut(strings.ToLower(colours.ReplaceAllString(log, "")), strings.ToLower(needle))
		if err != nil || found != (match != nil) || (found && match.Line != int64(strings.Count(before, "\n")+1)) {
			t.Fatalf("got %v, %v; found is %t after %q", match, err, found, before)
		}
	})
}

// endless is one line that calls at after each chunk.
type endless struct{ at func() }

func (e endless) Read(p []byte) (int, error) {
	e.at()
	return copy(p, longLine), nil
}

var longLine = "\x1b[" + strings.Repeat("1", logChunk)

func TestTextSearchHoldsLittleAndCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	chunks := 0
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := findText(ctx, io.LimitReader(endless{func() {
		if chunks++; chunks == 128 {
			cancel()
		}
	}}, 256*logChunk), "needle")
	runtime.ReadMemStats(&after)
	must.Fail(t, err, "canceled")
	must.Equal(t, "under 2 MiB for a line of 8", after.TotalAlloc-before.TotalAlloc < 2<<20, true)
}
