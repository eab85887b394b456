package web_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// archiveOf gives each file its own name as its content. A name that ends in @ is a link.
func archiveOf(names ...string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range names {
		h := &tar.Header{Name: name, Size: int64(len(name))}
		if strings.HasSuffix(name, "@") {
			h = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: "/etc/passwd"}
		}
		_ = w.WriteHeader(h)
		_, _ = io.WriteString(w, name)
	}
	_ = w.Close()
	return archive.Bytes()
}

func withArtifacts(site *website.Site, archive []byte) *website.Job {
	job := site.AddWith(site.Public, "test", []string{"build"}, func(j *store.Job) { j.Plan.Work.Artifacts = []string{"out"} })
	return job.Start().Step(0).Emit(records.Blob(event.Artifacts, archive)...)
}

func isDownload(t *testing.T, reply website.Reply, name string) {
	t.Helper()
	h := reply.Header
	must.Equal(t, "the disposition", fmt.Sprint(reply.Status, h.Get("Content-Disposition")), `200attachment; filename="`+name+`"`)
	must.Contain(t, "application/octet-stream, text/plain; charset=utf-8", h.Get("Content-Type"))
	must.Contain(t, h.Get("Content-Security-Policy"), "sandbox", "default-src 'none'")
}

func TestA26ArtifactsAreOnlyDownloads(t *testing.T) {
	site := start(t, website.Options{})
	names := []string{"out/index.html", "out/a\r\nSet-Cookie: x=\"1\";\u202egpj.svg", "out/\xff", "out/...", "out/" + strings.Repeat("n", 200) + ".txt"}
	job, v := withArtifacts(site, archiveOf(names...)).End(0), site.SignIn(fakegithub.Maintainer)
	page := website.Get[api.Artifacts](v, job.Path("/artifacts?from=1&limit=2"))
	must.Equal(t, "the page", fmt.Sprint(page.Files, page.Total, page.Next), `[{out/a\nSet-Cookie: x="1";\u202egpj.svg 35} {out/\xff 5}] 5 3`)
	must.Equal(t, "past the end", len(website.Get[api.Artifacts](v, job.Path("/artifacts?from=9")).Files), 0)
	for i, saved := range []string{"index.html", "a_Set-Cookie_x_1_gpj.svg", "_", "file", strings.Repeat("n", 116) + ".txt"} {
		for _, query := range []string{fmt.Sprint("index=", i), "name=" + url.QueryEscape(names[i])} {
			reply := v.Do(get, job.Path("/artifacts/file?"+query), "")
			isDownload(t, reply, saved)
			must.Equal(t, "the content", reply.Body, names[i])
		}
	}
	for _, query := range []string{"index=5", "name=../log", "name=out"} {
		refused(t, v.Do(get, job.Path("/artifacts/file?"+query), ""), http.StatusNotFound, "5 artifacts")
	}
	whole := v.Do(get, job.Path("/artifacts.tar"), "")
	isDownload(t, whole, job.ID+"-1-artifacts.tar")
	must.Equal(t, "the archive", whole.Body, string(archiveOf(names...)))

	for why, archive := range map[string][]byte{
		"is a link": archiveOf("ok", "link@"), "parent folder": archiveOf("ok", "../up"), "damaged": archiveOf("ok", "cut")[:1200], "twice": archiveOf("ok", "ok"),
	} {
		hostile := withArtifacts(site, archive)
		refused(t, v.Do(get, hostile.Path("/artifacts"), ""), http.StatusUnprocessableEntity, why)
		refused(t, v.Do(get, hostile.Path("/artifacts/file?index=0"), ""), http.StatusUnprocessableEntity, why)
	}
	refused(t, v.Do(get, site.Add(site.Public, "none").Path("/artifacts.tar"), ""), http.StatusNotFound, "names none")
}

func TestAScriptFollowsALogByRanges(t *testing.T) {
	site := start(t, website.Options{})
	job, v := site.Add(site.Public, "test"), site.Anonymous()
	ask := func(header ...string) string {
		r := v.Do(get, job.Path("/log"), "", header...)
		if r.Status == http.StatusRequestedRangeNotSatisfiable {
			r.Body = ""
		}
		return fmt.Sprintf("%d [%s] %s %s", r.Status, r.Header.Get("Content-Range"), r.Header.Get("Firebreak-Complete"), r.Body)
	}
	must.Equal(t, "while it waits", ask()+ask("Range", "bytes=0-"), "200 [] false 416 [bytes */0] false ")
	job.Start().Print("<html>\x1b[0m")
	isDownload(t, v.Do(get, job.Path("/log"), ""), job.ID+"-1-log.txt")
	for header, want := range map[string]string{
		"bytes=6-": "206 [bytes 6-9/10] false \x1b[0m", "bytes=1-4": "206 [bytes 1-4/10] false html", "bytes=9-99": "206 [bytes 9-9/10] false m",
		"bytes=-2": "206 [bytes 8-9/10] false 0m", "bytes=-99": "206 [bytes 0-9/10] false <html>\x1b[0m", "bytes=10-": "416 [bytes */10] false ",
		"bytes=4-1": "200 [] false <html>\x1b[0m", "bytes=0-1,3-4": "200 [] false <html>\x1b[0m", "bytes=99999999999999999999-": "200 [] false <html>\x1b[0m",
	} {
		must.Equal(t, header, ask("Range", header), want)
	}
	head := v.Do(http.MethodHead, job.Path("/log"), "").Header
	must.Equal(t, "its length", head.Get("Content-Length")+ask("Range", "bytes=9-", "If-Range", head.Get("ETag")), "10206 [bytes 9-9/10] false m")
	job.Print("!").End(0)
	must.Equal(t, "after a change", ask("Range", "bytes=9-", "If-Range", head.Get("ETag")), "200 [] true <html>\x1b[0m!")
	must.Equal(t, "at its end", ask("Range", "bytes=10-")+ask("Range", "bytes=11-"), "206 [bytes 10-10/11] true !416 [bytes */11] true ")
}

// hugeLog returns a job whose log is far more than sockets hold, and takes no space.
func hugeLog(t *testing.T, site *website.Site) *website.Job {
	job := site.Add(site.Public, "test").Start()
	must.Do(t, os.Truncate(job.Dir().Log(), hugeSize))
	return job
}

const hugeSize = 96 << 20

func TestADownloadIsCutOffWhenAccessEnds(t *testing.T) {
	site := start(t, website.Options{Pages: func(o *web.Options) { o.Publishing = 1 }})
	job := hugeLog(t, site)
	response := site.Anonymous().Open(get, job.Path("/log"), "")
	defer response.Body.Close()
	job.SetPublic(false)
	_, err := io.Copy(io.Discard, response.Body)
	must.Fail(t, err, "unexpected EOF")
}

func TestADownloadOutlastsTheServersTimeLimit(t *testing.T) {
	const limit = 100 * time.Millisecond
	site := start(t, website.Options{Server: func(s *http.Server) { s.WriteTimeout = limit }})
	response := site.Anonymous().Open(get, hugeLog(t, site).Path("/log"), "")
	defer response.Body.Close()
	time.Sleep(3 * limit)
	n, err := io.Copy(io.Discard, response.Body)
	must.Equal(t, "what came", fmt.Sprint(n, err), fmt.Sprint(hugeSize, nil))
}

func TestStalledDownloadsAreCappedAndThenDropped(t *testing.T) {
	t.Parallel()
	for _, patience := range []time.Duration{time.Hour, 100 * time.Millisecond} {
		site := website.Start(t, website.Options{Pages: func(o *web.Options) { o.Patience = patience }})
		path, v := hugeLog(t, site).Path("/log"), site.Anonymous()
		for range 4 {
			v.Open(get, path, "") //nolint:bodyclose // the rig does
		}
		if patience == time.Hour {
			refused(t, v.Do(get, path, "", "Range", "bytes=0-1"), http.StatusTooManyRequests, "downloads")
			must.Equal(t, "a reader's", site.Bearer(site.Token(store.Reader)).Do(get, path, "", "Range", "bytes=0-1").Status, http.StatusPartialContent)
		} else {
			must.Eventually(t, "a stalled download has been dropped", func() bool { return v.Do(get, path, "", "Range", "bytes=0-1").Status == http.StatusPartialContent })
		}
	}
}
