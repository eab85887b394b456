package siem

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/authority"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestEveryLineArrivesThroughOutagesAndRestarts(t *testing.T) {
	for seed := range seeds() {
		random, restart := rand.New(rand.NewPCG(seed, 0)), make(chan struct{}, 1)
		var c *collector
		c = newCollector(t, func(_ http.ResponseWriter, _ *http.Request, body []byte) int {
			switch random.IntN(10) {
			case 0:
				panic(http.ErrAbortHandler)
			case 1: // the answer is lost
				c.take(t, body)
				panic(http.ErrAbortHandler)
			case 2:
				select {
				case restart <- struct{}{}:
				default:
				}
				return http.StatusBadGateway
			case 3, 4:
				statuses := []int{301, 401, 404, 408, 429, 500, 503}
				if bytes.Count(body, []byte("\n")) > 1 {
					statuses = append(statuses, 400, 413, 413)
				}
				return statuses[random.IntN(len(statuses))]
			}
			return http.StatusOK
		})
		r := newRig(t, c.key()+"batch: 8KiB")
		for i := range 4 {
			r.write(fmt.Sprint("job", i), append(many(50*i), denied("a.example.test"), saying(strings.Repeat("long", 5000)))...)
		}
		stop := r.start()
		must.Eventually(t, "delivery", func() bool {
			if len(restart) > 0 {
				<-restart
				stop()
				stop = r.start()
			}
			return r.status().Behind == 0
		})
		stop()
		must.Equal(t, fmt.Sprint("seed ", seed, " lacks"), c.lacks(r.want), "")
		found := map[string]bool{}
		for _, l := range c.of(config.FindingLines) {
			found[l.ID] = true
		}
		must.Equal(t, "findings", len(found), 4)
	}
}

func TestDeliveryResumesInTheMiddleOfARecord(t *testing.T) {
	events, batch := 100_000, 1<<20
	if testing.Short() {
		events, batch = 1000, 16<<10
	}
	var c *collector
	c = newCollector(t, func(_ http.ResponseWriter, r *http.Request, body []byte) int {
		if len(body) > batch {
			t.Errorf("a batch of %d bytes", len(body))
		}
		if r.URL.Path != "/mended" && len(c.lines) > events/2 {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	r := newRig(t, fmt.Sprintf("%sbatch: %dB, kinds: [event, seal]", c.key(), batch))
	r.seal("a", many(events)...)
	stop := r.start()
	r.awaitError("503")
	stop()
	must.Equal(t, "behind", r.status().Behind, 1)
	r.Config.Audit.SIEM[0].URL.Path = "/mended" // so that a last request of the stopped sender cannot succeed
	r.deliver()
	must.Equal(t, "lacks", c.lacks(r.want), "")
	must.Equal(t, "lines, with none twice", len(c.of()), len(r.want))
}

func TestBackOffAndRetryAfter(t *testing.T) {
	headers := append(make([]string, 9), "600", "999999", time.Now().Add(30*time.Minute).UTC().Format(http.TimeFormat))
	c := newCollector(t, func(w http.ResponseWriter, _ *http.Request, _ []byte) int {
		if len(headers) == 0 {
			return http.StatusOK
		}
		w.Header().Set("Retry-After", headers[0])
		headers = headers[1:]
		return http.StatusTooManyRequests
	})
	r := newRig(t, c.key())
	r.write("a")
	r.deliver()
	must.Equal(t, "waits", len(r.waits), 12)
	for i, wait := range r.waits[:9] {
		most := min(time.Second<<i, 2*time.Minute)
		must.Equal(t, fmt.Sprint("wait ", i, " of ", wait), most/2 <= wait && wait <= most, true)
	}
	must.Equal(t, "as asked", fmt.Sprint(r.waits[9], r.waits[10], r.waits[11] > 20*time.Minute), "10m0s 1h0m0s true")
	must.Contain(t, r.logged(), "429 Too Many Requests", "has resumed")
}

func TestOnePoisonousLineIsNeitherSilentNorABlock(t *testing.T) {
	for _, status := range []int{400, 403, 413} {
		var mended atomic.Bool
		c := newCollector(t, func(_ http.ResponseWriter, _ *http.Request, body []byte) int {
			if !mended.Load() && bytes.Contains(body, []byte("poison")) {
				return status
			}
			return http.StatusOK
		})
		r := newRig(t, c.key())
		r.write("a")
		r.write("b", saying("fine"), saying("poison"), saying("fine"))
		r.write("c")
		stop := r.start()
		r.awaitAll()
		must.Equal(t, "lacks", c.lacks(r.want), "b/1/3")
		must.Equal(t, "the notice", c.of(gapLines)[0].Gap.Of, "b/1/3")
		must.Contain(t, r.status().Trouble(), "b/1/3", fmt.Sprint(status), "audit resend main")
		must.Contain(t, r.logged(), "b/1/3")

		mended.Store(true)
		must.Equal(t, "resent from", must.Get(Control{r.Config, r.DB, r.Ledger, "main", "unix:ops"}.Resend(t.Context(), nil)), 1)
		r.awaitAll()
		must.Equal(t, "lacks, and trouble", c.lacks(r.want)+r.status().Trouble(), "")
		stop()
	}
}

// It recovers after each number of requests in turn, so also just as a notice comes.
func TestACollectorThatRefusesEverythingLosesNothing(t *testing.T) {
	var left atomic.Int32
	c := newCollector(t, func(http.ResponseWriter, *http.Request, []byte) int {
		if left.Add(-1) >= 0 {
			return http.StatusBadRequest
		}
		return http.StatusOK
	})
	r := newRig(t, c.key()+"kinds: [event, seal]")
	r.start()
	for refusals := range int32(9) {
		left.Store(refusals)
		r.seal(fmt.Sprint("job", refusals))
		r.awaitAll()
	}
	must.Equal(t, "lacks, and trouble", c.lacks(r.want)+r.status().Trouble(), "")
	left.Store(1 << 30)
	r.seal("last")
	r.awaitError("400 Bad Request")
	must.Equal(t, "behind", r.status().Behind, 1)
}

func TestARewindDuringABatchIsNotOverwritten(t *testing.T) {
	var r *rig
	rewound := false
	c := newCollector(t, func(_ http.ResponseWriter, _ *http.Request, body []byte) int {
		if !rewound && bytes.Contains(body, []byte(`"b/1/1"`)) {
			rewound = r.DB.RewindSIEM(t.Context(), "main", 0) == nil
		}
		return http.StatusOK
	})
	r = newRig(t, c.key()+"kinds: event")
	r.seal("a")
	r.deliver()
	r.seal("b")
	r.deliver()
	must.Equal(t, "events", len(c.of()), 12)
}

func TestTheSecretGoesOnlyToTheDestination(t *testing.T) {
	var strays atomic.Int32
	elsewhere := newCollector(t, func(http.ResponseWriter, *http.Request, []byte) int { strays.Add(1); return http.StatusOK })
	c := unstartedCollector(t, func(w http.ResponseWriter, r *http.Request, _ []byte) int {
		switch secret := r.Header.Get("Authorization"); secret {
		case "Bearer hunter2-moved":
			w.Header().Set("Location", elsewhere.URL)
			return http.StatusTemporaryRedirect
		case "Bearer hunter2-echoed":
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n%s %s\r\n\r\n", secret, r.URL.RawQuery)
			_ = conn.Close()
		case "Bearer hunter2-right":
			must.Equal(t, "the request", r.Method+" "+r.URL.String()+" "+r.Header.Get("Content-Type"), "POST /in?key=hunter2-query application/x-ndjson")
			return http.StatusOK
		}
		return http.StatusUnauthorized
	})
	c.StartTLS()
	r := newRig(t, "url: '"+c.URL+"/in?key=hunter2-query', secret_file: token, ca_file: ca")
	r.write("a")
	other, _ := authority.SelfSigned("other.example.test", time.Hour)
	must.Write(t, r.dir+"/ca", other)
	r.start()
	r.awaitError("audit.siem.main.secret_file")
	must.Write(t, r.dir+"/token", "hunter2-wrong")
	r.awaitError("unknown authority")
	must.Write(t, r.dir+"/ca", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate().Raw})))
	for _, try := range [][2]string{{"wrong", "check secret_file"}, {"moved", "redirects are not followed"}, {"echoed", "malformed"}} {
		must.Write(t, r.dir+"/token", "hunter2-"+try[0])
		must.Eventually(t, try[1], func() bool {
			failure := r.status().Error
			must.Lack(t, failure, "hunter2")
			return strings.Contains(failure, try[1])
		})
	}
	must.Write(t, r.dir+"/token", "hunter2-right\n")
	r.awaitAll()
	must.Equal(t, "lacks", c.lacks(r.want), "")
	must.Equal(t, "requests that followed the redirect", strays.Load(), 0)
	must.Lack(t, r.logged()+fmt.Sprint(r.status()), "hunter2")
}

// The destination's name is never looked up: the proxy is the collector.
func TestHTTPTakesTheOperatorsProxy(t *testing.T) {
	proxy := newCollector(t, func(_ http.ResponseWriter, r *http.Request, _ []byte) int {
		must.Equal(t, "asked for", r.RequestURI, "http://siem.example.test/in")
		return http.StatusOK
	})
	r := newRig(t, proxy.key())
	r.configure("egress: {proxy: '" + proxy.URL + "'}\naudit: {siem: {main: {url: 'http://siem.example.test/in', allow_plaintext: true}}}")
	r.write("a", saying(hostile))
	r.deliver()
	must.Equal(t, "lacks", proxy.lacks(append(r.want, "forged")), "forged")
}

func BenchmarkDelivery(b *testing.B) {
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer sink.Close()
	r := newRig(b, "url: '"+sink.URL+"', kinds: event")
	const events = 100_000
	r.seal("a", slices.Repeat([]event.Event{denied("api.example.test")}, events)...)
	for b.Loop() {
		must.Do(b, r.DB.RewindSIEM(b.Context(), "main", 0))
		r.deliver()
	}
	b.ReportMetric(float64(events*b.N)/b.Elapsed().Seconds(), "lines/s")
}
