package egress

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func caps(job, perHost units.Size) func(*Config) {
	return func(c *Config) { c.Limits.Upload.Bytes, c.Limits.UploadPerHost.Bytes = job, perHost }
}

func TestA13PassthroughStopsAtTheCap(t *testing.T) {
	r := newRig(t, "*.cdn.test:9000", caps(250_000, 100_000))
	got := make(chan int64)
	r.serveRaw(9000, func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		got <- n
	})
	send := func(name string, size int) int64 {
		conn := r.connect(name, 9000)
		_, _ = conn.Write(make([]byte, size))
		_ = conn.Close()
		return <-got
	}
	must.Equal(t, "under the cap", send("a.cdn.test", 60_000), 60_000)
	must.Equal(t, "no more than the rest of it", send("a.cdn.test", 60_000) <= 40_000, true)
	r.expect("the bytes and the reason", func(e event.Event) bool {
		return e.Closed != nil && e.Closed.Refused == event.ReasonUpload && e.Closed.BytesUp == 40_000
	})
	r.expect("the host's cap", outside.Limit("limits.upload_per_host"))
	must.Equal(t, "another host", send("b.cdn.test", 100_000), 100_000)
	must.Equal(t, "no more than the rest of the job's", send("c.cdn.test", 100_000) <= 50_000, true)
	r.expect("the job's cap", outside.Limit("limits.upload"))

	_, _ = r.resolver.Take(), r.takeDialled()
	r.connect("d.cdn.test", 9000)
	r.expect("the refusal of a new connection", func(e event.Event) bool { return e.Connection != nil && e.Connection.Reason == event.ReasonUpload })
	r.expectNothingLeft()
}

func TestA13InspectedRequestsStopAtTheCap(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("*.cdn.test GET PUT"), caps(units.GiB, 10_000))
		got := make(chan int64, 1)
		r.web.Mux.HandleFunc("/up", func(_ http.ResponseWriter, req *http.Request) {
			n, _ := io.Copy(io.Discard, req.Body)
			got <- n
		})
		r.web.Mux.HandleFunc("/down", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 5<<20)) })
		g := r.guest(http2)
		must.Equal(t, "a download is not an upload", len(g.do("GET https://a.cdn.test/down").body), 5<<20)
		must.Equal(t, "a small upload", g.upload("PUT https://a.cdn.test/up", bytes.NewReader(make([]byte, 6000))).verdict, "200")
		must.Equal(t, "what arrived", <-got, 6000)
		must.Equal(t, "a second", g.upload("PUT https://a.cdn.test/up", bytes.NewReader(make([]byte, 6000))).verdict, "upload_limit")
		r.expect("its bytes", func(e event.Event) bool {
			return e.Reply != nil && e.Reply.Refused == event.ReasonUpload && e.Reply.BytesUp < 4000
		})

		header := "X-Data: " + strings.Repeat("x", 6000)
		must.Equal(t, "a large header", g.do("GET https://b.cdn.test/1", header).verdict, "200")
		must.Equal(t, "a second", g.do("GET https://b.cdn.test/2", header).verdict, "upload_limit")
		must.Lack(t, r.arrived(), "/2")
	})
}
