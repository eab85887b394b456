package ui_test

import (
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
)

var (
	running  *browser.Browser
	chromium = sync.OnceValues(func() (_ *browser.Browser, err error) {
		running, err = browser.Start()
		return running, err
	})
)

func TestMain(m *testing.M) {
	status := m.Run()
	if running != nil {
		running.Close()
	}
	os.Exit(status)
}

// full keeps a test out of the short run.
func full(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("make test-full runs this")
	}
}

// visit returns the tab of an anonymous visitor.
func visit(t *testing.T, origin string) *browser.Tab {
	t.Helper()
	b, err := chromium()
	must.Do(t, err)
	return b.Open(t, origin)
}

// signedIn returns a tab that has signed in with a token, and gone on to a path.
func signedIn(t *testing.T, site *website.Site, role store.Role, path string) *browser.Tab {
	t.Helper()
	tab := visit(t, site.URL)
	tab.Go("/signin?next=" + url.QueryEscape(path))
	tab.Run(`document.querySelector('input').value = %s; document.querySelector('input').focus()`, site.Token(role))
	tab.Press(kb.Enter)
	tab.Until(`document.querySelector('.who')`)
	tab.Settle()
	return tab
}

// alter changes the store behind its back, to give it what would take hours to come about.
func alter(t *testing.T, site *website.Site, statement string, args ...any) {
	t.Helper()
	db := must.Get(sql.Open("sqlite", "file:"+filepath.Join(site.Config.StateDir, "firebreak.db")+"?_pragma=busy_timeout(10000)"))
	defer db.Close()
	_, err := db.ExecContext(t.Context(), statement, args...)
	must.Do(t, err)
}

func pageOf(job *website.Job) string { return "/jobs/" + job.ID }

// openTab presses the link to one of a job's tabs.
func openTab(tab *browser.Tab, name string) {
	tab.Click(`.tabs [data-key="tab ` + name + `"]`)
	tab.Until(`document.querySelector('.tabs [aria-current]').dataset.key === %s`, "tab "+name)
	tab.Settle()
}

// seesLine waits until a line is within the view of the log, and has a text.
func seesLine(tab *browser.Tab, number int, text string) {
	tab.Until(`((row) => {
		if (!row?.textContent.includes(%s)) return false;
		const box = row.getBoundingClientRect(), view = document.querySelector('.log-scroll').getBoundingClientRect();
		return box.top >= view.top - 1 && box.bottom <= view.bottom + 1;
	})(document.querySelector('.log-row[data-line="' + %s + '"]'))`, text, number)
}
