package browser

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
)

// watch collects what a page should never do.
type watch struct {
	mu         sync.Mutex
	complaints []string
	expected   []string
	origins    []string
	broken     bool
	received   int64
}

func (w *watch) note(origin string, event any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	complain := func(format string, args ...any) { w.complaints = append(w.complaints, fmt.Sprintf(format, args...)) }
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		w.broken = true
		complain("exception: %s", e.ExceptionDetails.Text)
		if thrown := e.ExceptionDetails.Exception; thrown != nil {
			complain("%s", thrown.Description)
		}
	case *runtime.EventConsoleAPICalled:
		complain("console.%s was called", e.Type)
	case *page.EventJavascriptDialogOpening:
		w.broken = true
		complain("a script opened a dialog: %s", e.Message)
	case *log.EventEntryAdded:
		// Violations of the policy arrive here, and so does each request that fails.
		expected := e.Entry.Source == "network" && slices.ContainsFunc(w.expected, func(s string) bool { return strings.Contains(e.Entry.Text, s) })
		if !expected && (e.Entry.Level == "error" || e.Entry.Level == "warning") {
			complain("%s: %s %s", e.Entry.Source, e.Entry.Text, e.Entry.URL)
		}
	case *network.EventRequestWillBeSent:
		if !slices.ContainsFunc(append(w.origins, origin), func(o string) bool { return strings.HasPrefix(e.Request.URL, o+"/") }) {
			complain("a request to another origin: %s", e.Request.URL)
		}
	case *network.EventDataReceived:
		w.received += e.DataLength
	}
}

// ExpectFailures lets requests fail with messages that have one of these texts, such as "404" or "net::ERR_".
func (w *watch) ExpectFailures(texts ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expected = append(w.expected, texts...)
}

// ExpectVisit lets the tab go to one more origin, as it does to sign in.
func (w *watch) ExpectVisit(origin string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.origins = append(w.origins, origin)
}

// TakeComplaints returns what would fail the test, which it then no longer does.
func (w *watch) TakeComplaints() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	complaints := w.complaints
	w.complaints, w.broken = nil, false
	return complaints
}

// Received returns the size of all the bodies that the tab has been sent, after any decompression.
func (w *watch) Received() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.received
}

func (w *watch) threw() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.broken
}
