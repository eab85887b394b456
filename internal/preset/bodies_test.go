package preset

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// stalledBody never ends before its context does.
type stalledBody struct {
	ctx   context.Context
	begun *atomic.Int32
}

func (b stalledBody) Read([]byte) (int, error) {
	b.begun.Add(1)
	<-b.ctx.Done()
	return 0, io.ErrUnexpectedEOF
}

func TestA30FewRequestBodiesAreInMemoryAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := must.Get(ParseAddress("https://git.example.test/acme/lib"))
		set, begun := NewSet([]Registry{{Git, at}}), new(atomic.Int32)
		for range maxBodies + 1 {
			for _, path := range []string{"/acme/lib/git-upload-pack", "/acme/lib/info/lfs/objects/batch"} {
				r := Request{Origin: at.Origin, Method: http.MethodPost, Path: path, Header: http.Header{}, Body: stalledBody{t.Context(), begun}, Length: -1}
				go set.Admit(r).Do(t.Context(), nil) //nolint:errcheck // no body is ever whole, so there is no reply
			}
		}
		synctest.Wait()
		must.Equal(t, "bodies being read", begun.Load(), maxBodies)
	})
}
