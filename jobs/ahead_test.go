package jobs

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestSourceIsMadeBeforeTheGuestAsksButOnlySoFar(t *testing.T) {
	content := make([]byte, 3*aheadChunks*aheadChunk+5)
	_, _ = rand.Read(content)
	synctest.Test(t, func(t *testing.T) {
		var written int
		broken := errors.New("broken")
		source, stop := readAhead(t.Context(), machine.Source{
			Pack: func(_ context.Context, w io.Writer) (err error) {
				for written = 0; written < len(content) && err == nil; written += 1000 {
					_, err = w.Write(content[written:min(written+1000, len(content))])
				}
				return err
			},
			Files: func(context.Context, io.Writer) error { return broken },
		})
		defer stop()
		synctest.Wait()
		must.Equal(t, "chunks made ahead", written/aheadChunk, aheadChunks)
		for range 2 {
			var got bytes.Buffer
			must.Do(t, source.Pack(t.Context(), &got))
			must.Equal(t, "all of it arrives", bytes.Equal(got.Bytes(), content), true)
		}
		must.Equal(t, "a failure is passed on", source.Files(t.Context(), io.Discard), broken)
	})
}

func TestSourceThatNoGuestTakesIsGivenUp(t *testing.T) {
	var ended error
	source, stop := readAhead(t.Context(), machine.Source{Pack: func(_ context.Context, w io.Writer) error {
		_, ended = io.Copy(w, rand.Reader)
		return ended
	}})
	stop()
	must.Equal(t, "the maker's end", ended, context.Canceled)
	must.Equal(t, "a cut stream is no success", source.Pack(t.Context(), io.Discard), context.Canceled)
	must.Equal(t, "no files are made up", source.Files == nil, true)
}
