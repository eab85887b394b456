package ui_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
)

// numbered returns lines that say which of them each is.
func numbered(from, to int) string {
	var lines strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintf(&lines, "output %d.\n", n)
	}
	return lines.String()
}

const following = `document.querySelector('[aria-label="Follow the log"]').ariaPressed === 'true'`

func TestAVisitorFollowsALiveJob(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{})
	job := site.Add(site.Public, "test", "build", "check")
	tab := visit(t, site.URL)
	tab.Go(pageOf(job))
	tab.Sees(".job-title", "Queued")
	tab.Sees(".log", "Waiting to start")
	tab.Run(`window.sameDocument = true`)

	job.Start().Step(0).Print("\x1b[31mred\x1b[0m and half")
	tab.Sees(".job-title", "Running")
	seesLine(tab, 2, "red and half")
	tab.Until(`((red) => red.textContent === 'red' && getComputedStyle(red).color !== getComputedStyle(red.parentNode).color)(document.querySelector('.log-text .fg'))`)
	job.Print(" a line\n")
	seesLine(tab, 2, "red and half a line")

	job.Print(numbered(3, 500))
	seesLine(tab, 500, "output 500.")
	tab.Until(following)

	// A reader who scrolls back stays where they are, in a step that stays open.
	tab.Wheel(400, 600, -2000)
	tab.Until("!(" + following + ")")
	tab.Settle()
	const topLine = `Number(document.elementFromPoint(400, document.querySelector('.log-scroll').getBoundingClientRect().top + 100).closest('.log-row').dataset.line)`
	reading := browser.Eval[int](tab, topLine)
	job.Step(1).Print(numbered(502, 600)).Emit(denial("collect.example.test"))
	tab.Sees(".log-size", "600 lines")
	tab.Sees(".job-side", "collect.example.test", "Denied")
	tab.Until(`document.querySelector('.job-side [data-status=success]')`)
	must.Equal(t, "the line under the reader's eye", browser.Eval[int](tab, topLine), reading)

	tab.Click(`[aria-label="Follow the log"]`)
	seesLine(tab, 600, "output 600.")
	job.Print("the end\n").End(3)
	seesLine(tab, 601, "the end")
	tab.Sees(".job-title", "Failed")
	tab.Sees(".log", "exit 3")
	tab.Sees(".job-side", "sha256:")
	must.Contain(t, browser.Eval[string](tab, `document.title`), "Failed: test")
	must.Equal(t, "that the page was never loaded again", browser.Eval[bool](tab, `window.sameDocument === true`), true)
}

// readAll scrolls through the log from its top, and returns each line that was drawn on the way.
func readAll(tab *browser.Tab) string {
	return browser.Eval[string](tab, `(async () => {
		const view = document.querySelector('.log-scroll'), seen = new Map();
		const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
		for (view.scrollTop = 0; ; view.scrollTop += 3 * view.clientHeight / 2) {
			do await frame(); while (view.querySelector('[data-pending]'));
			const rows = [...view.querySelectorAll('.log-row')];
			if (rows.some((row, i) => i > 0 && row.dataset.line - rows[i - 1].dataset.line !== 1)) return 'rows out of order';
			for (const row of rows) seen.set(Number(row.dataset.line), row.textContent + '\n');
			if (view.scrollTop + view.clientHeight >= view.scrollHeight - 2) return [...seen].sort((a, b) => a[0] - b[0]).map(([, text]) => text).join('');
		}
	})()`)
}

func TestTheLogResumesAfterADroppedConnection(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{})
	job := site.Add(site.Public, "test", "build").Start().Step(0).Print(numbered(2, 150) + "output 1")
	wire := browser.NewWire(t, site.URL)
	tab := visit(t, wire.URL)
	tab.ExpectFailures("net::ERR_")
	tab.Go(pageOf(job))
	seesLine(tab, 151, "output 1")
	tab.Until(`document.querySelector('.job-connection').dataset.state === 'live'`)

	// The first cut falls within a line.
	wire.Cut()
	job.Print("51.\n" + numbered(152, 400))
	tab.Sees(".job-connection", "Connection lost")
	must.Contain(t, tab.Text(".log-size"), "151 lines")
	wire.Mend()
	seesLine(tab, 400, "output 400.")
	tab.Until(`!document.querySelector('.job-connection').textContent`)

	// The second outlasts the job.
	wire.Cut()
	tab.Sees(".job-connection", "Connection lost")
	job.Print(numbered(401, 450)).End(0)
	wire.Mend()
	tab.Sees(".job-title", "Passed")
	seesLine(tab, 450, "output 450.")
	must.Equal(t, "the log on the page", readAll(tab), numbered(2, 450))
}

func TestThePagePollsWhileStreamsAreAtTheirCap(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{Web: "  max_streams_per_caller: 1"})
	job := site.Add(site.Public, "test", "build").Start().Step(0).Print("first\n")
	held := site.Anonymous().Open(http.MethodGet, job.Path("/stream"), "")
	defer held.Body.Close()
	must.Equal(t, "the status of the one stream", held.StatusCode, http.StatusOK)

	tab := visit(t, site.URL)
	tab.ExpectFailures("429")
	tab.Go(pageOf(job))
	tab.Sees(".job-connection", "updates every few seconds")
	job.Print("second\n")
	seesLine(tab, 3, "second")
	job.End(0)
	tab.Sees(".job-title", "Passed")
	tab.Until(`!document.querySelector('.job-connection').textContent`)
}

func TestAJobThatStopsBeingPublicLeavesThePage(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{})
	job := site.Add(site.Public, "test", "build").Start().Step(0).Print("for anyone\n")
	tab := visit(t, site.URL)
	tab.ExpectFailures("401", "404")
	tab.Go(pageOf(job))
	seesLine(tab, 2, "for anyone")
	job.SetPublic(false).Print("not for anyone\n")
	tab.Sees("main", "Sign in to see this")
	must.Lack(t, tab.Text("body"), "for anyone")
}

func TestThePageMovesOnToTheNextAttempt(t *testing.T) {
	full(t)
	t.Parallel()
	site := website.Start(t, website.Options{})
	job := site.Add(site.Public, "test", "build").Start().Step(0).Print("first try\n" + numbered(3, 9))
	tab := visit(t, site.URL)
	tab.Go(pageOf(job))
	seesLine(tab, 2, "first try")
	job.Finish(event.Fault(event.CauseVMLost, "the VM was lost")).Seal().Start().Step(0).Print("second try\n")
	seesLine(tab, 2, "second try")
	tab.Sees(".log-size", "2 lines")

	tab.Run(`document.querySelector('.attempts a').focus()`)
	tab.Press(kb.Enter)
	tab.Sees("main", "This is an earlier attempt", "Runner error", "vm lost")
	seesLine(tab, 2, "first try")
}

func TestAPageThatIsOpenedAsItsJobStartsWaitsUntilThatIsPublic(t *testing.T) {
	full(t)
	t.Parallel()
	var job atomic.Pointer[website.Job]
	site := website.Start(t, website.Options{
		Pages: func(o *web.Options) { o.Publishing, o.Confirming = 1, time.Hour },
		Server: func(s *http.Server) {
			pages := s.Handler
			s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if pages.ServeHTTP(w, r); w.Header().Get("Retry-After") != "" {
					job.Load().SetPublic(true)
				}
			})
		},
	})
	job.Store(site.AddWith(site.Public, "test", []string{"build"}, func(j *store.Job) { j.PublicAt = 1 }).Start().SetPublic(false).Step(0).Print("begun\n"))
	tab := visit(t, site.URL)
	tab.ExpectFailures("503")
	tab.Go(pageOf(job.Load()))
	seesLine(tab, 2, "begun")
}
