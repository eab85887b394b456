package egress

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// pausing gives its pieces, and notes how much the guest had got by the time the next read would have waited.
type pausing struct {
	pieces []int
	guest  *httptest.ResponseRecorder
	got    int
}

func (p *pausing) Read(buf []byte) (n int, _ error) {
	if len(p.pieces) == 0 {
		p.got = p.guest.Body.Len()
		return 0, io.ErrUnexpectedEOF
	}
	n, p.pieces = copy(buf, make([]byte, p.pieces[0])), p.pieces[1:]
	return n, nil
}

func TestAReplyThatPausesIsPassedOnSoFar(t *testing.T) {
	for name, c := range map[string]struct {
		length       int64
		pieces       []int
		early, total int
	}{
		"a stream":                         {-1, []int{maxRecord}, maxRecord, maxRecord},
		"a file, after a short piece":      {1 << 20, []int{maxRecord, 5}, maxRecord + 5, maxRecord + 5},
		"a file, which gathers full loads": {1 << 20, []int{maxRecord, maxRecord, maxRecord, maxRecord, maxRecord}, replyBuffer, 5 * maxRecord},
	} {
		body := &pausing{pieces: c.pieces, guest: httptest.NewRecorder()}
		must.Fail(t, writeReply(body.guest, &http.Response{StatusCode: http.StatusOK, ContentLength: c.length, Body: io.NopCloser(body)}), "unexpected EOF")
		must.Equal(t, name+", at the pause", body.got, c.early)
		must.Equal(t, name+", at the break", body.guest.Body.Len(), c.total)
	}
}
