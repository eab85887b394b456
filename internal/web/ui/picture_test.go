package ui_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
)

var (
	picture     = flag.String("picture", "", "write the README's picture to this `file`")
	screenshots = flag.String("screenshots", "", "write every page, in both themes and at both widths, to this `folder`")
)

func TestPicture(t *testing.T) {
	if *picture == "" {
		t.Skip("make screenshot runs this")
	}
	s := newScene(t)
	tab := visit(t, s.URL)
	tab.ExpectVisit(s.Config.GitHub.URL)
	s.GitHub.SetBrowser(fakegithub.User{ID: website.Operator.ID, Login: "admin"})
	tab.Resize(1280, 870, 1.5)
	tab.Go("/auth/github?next=" + pageOf(s.story))
	tab.Sees(".job-side", "collect.example.test", "Denied")
	tab.Sees(".log", "ENOTFOUND")
	image := tab.Screenshot()
	if len(image) >= 300_000 {
		t.Fatalf("the picture has %d bytes, which is too many for a README", len(image))
	}
	must.Do(t, os.WriteFile(*picture, image, 0o644))
}

func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("-screenshots FOLDER runs this")
	}
	s := newScene(t)
	tab := signedIn(t, s.Site, store.Operator, "/")
	for _, view := range s.views() {
		tab.Go(view[1])
		photograph(t, tab, view[0])
	}
}

// photograph writes the page to the folder of -screenshots, if there is one.
func photograph(t *testing.T, tab *browser.Tab, name string) {
	if *screenshots == "" {
		return
	}
	for _, width := range []int64{1440, 390} {
		tab.Resize(width, 900, 1)
		tab.Settle()
		// The log takes its height from the view's.
		if !browser.Eval[bool](tab, `document.querySelector('.log') !== null`) {
			tab.Resize(width, min(1800, browser.Eval[int64](tab, `document.documentElement.scrollHeight`)), 1)
		}
		for _, theme := range []string{"light", "dark"} {
			tab.Prefer(theme)
			must.Do(t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, theme)), tab.Screenshot(), 0o644))
		}
	}
}
