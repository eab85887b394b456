package ui_test

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

//go:embed testdata/contrast.js
var contrastScript string

// hardToRead returns the texts within a selector whose contrast is below WCAG's level AA.
func hardToRead(tab *browser.Tab, selector string) []string {
	return browser.Eval[[]string](tab, "("+contrastScript+")(%s)", selector)
}

func fitsSideways(t *testing.T, tab *browser.Tab, where string) {
	t.Helper()
	// A card cuts off what it has no room for, which the page's own width would not show.
	wide := browser.Eval[[]string](tab, `[document.documentElement, ...document.querySelectorAll('.card, .notice, .top-inner')]
		.filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.tagName + ' ' + e.className + ': ' + e.innerText.slice(0, 40))`)
	if len(wide) > 0 {
		t.Errorf("%s: at %d px these are too wide: %q", where, browser.Eval[int](tab, "innerWidth"), wide)
	}
}

func TestEveryPageFitsAPhoneAndIsReadableAndLabelled(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	says := map[string][]string{
		"jobs":      {"browser-tests", "Timed out", "Needs approval", "Running"},
		"log":       {"ENOTFOUND", "3 attempts to reach the network were denied"},
		"network":   {"collect.example.test", "3 denials", "No rule allows this host", "tiny-hue"},
		"timeline":  {"Checkout", "Install dependencies"},
		"console":   {"Linux version"},
		"artifacts": {"coverage/lcov.info"},
		"record":    {"The record is valid", "firebreak audit verify " + s.story.ID, "Denied egress", "The guest’s claim", "tiny-hue/lib/setup.js", "step started"},
		"live":      {"Lines 50–52", "Cancel"},
		"gated":     {"egress: + api.example.test", "Approve"},
		"search":    {"Covers 6 records", "could not see into", "3 denied"},
		"exposure":  {"tiny-hue@1.4.2", "collect.example.test", "artifacts.tar"},
		"findings":  {"First-seen host", "Denied egress"},
		"ledger":    {"job.retry", "Sealed"},
		"hosts":     {"runner-1", "2 of 16"},
		"signin":    {"Sign in with GitHub"},
	}
	tab := signedIn(t, s.Site, store.Operator, "/")
	for _, view := range s.views() {
		name, path := view[0], view[1]
		if _, part, ok := strings.Cut(path, "?tab="); ok {
			openTab(tab, part)
		} else {
			tab.Go(path)
		}
		tab.Sees("main", says[name]...)
		must.Lack(t, tab.Text("main"), "undefined", "NaN", "[object")
		for theme, width := range map[string]int64{"light": 390, "dark": 1440} {
			tab.Prefer(theme)
			tab.Resize(width, 900, 1)
			fitsSideways(t, tab, name)
			if faint := hardToRead(tab, "body"); len(faint) > 0 {
				t.Errorf("%s, %s: too little contrast: %q", name, theme, faint)
			}
		}
		nameless := browser.Eval[[]string](tab, `[...document.querySelectorAll('a, button, input, select, nav, svg:not([aria-hidden])')]
			.filter((e) => !(e.ariaLabel || e.labels?.length || (e.matches('a, button') && e.textContent.trim()))).map((e) => e.outerHTML)`)
		if len(nameless) > 0 {
			t.Errorf("%s: these have no name for a screen reader: %q", name, nameless)
		}
		must.Equal(t, name+": top headings", browser.Eval[int](tab, `document.querySelectorAll('h1').length`), 1)
	}
}

func TestTheKeyboardIsEnough(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	tab := signedIn(t, s.Site, store.Operator, "/")
	// tabTo presses Tab until the focus is on something, which must show that it has it.
	tabTo := func(selector string) {
		t.Helper()
		for presses := 0; !browser.Eval[bool](tab, `document.activeElement.matches(%s)`, selector); presses++ {
			if presses == 40 {
				t.Fatalf("Tab does not lead to %s", selector)
			}
			tab.Press(kb.Tab)
		}
		tab.Until(`((style) => style.outlineStyle === 'solid' && parseFloat(style.outlineWidth) >= 2)(getComputedStyle(document.activeElement))`)
	}
	tabTo(".skip")
	tab.Press(kb.Enter)
	tab.Until(`document.activeElement.id === 'main'`)

	// In a field, a shortcut's key is only a letter.
	tabTo("[name=branch]")
	tab.Press("colour-palettes" + kb.Enter)
	tab.Until(`location.search === '?branch=colour-palettes' && document.querySelectorAll('.job-row').length === 1`)
	must.Equal(t, "the theme", browser.Eval[string](tab, `document.documentElement.dataset.theme`), "system")
	tabTo(".filters button")
	tab.Press("j" + kb.Enter)
	tab.Sees(".log", "ENOTFOUND")

	tabTo(".log-heading button")
	tab.Press(kb.Enter)
	tab.Sees(".log", "added tiny-hue@1.4.2")
	tab.Until(`document.activeElement.ariaExpanded === 'true'`)
	tab.Press("jjJ")
	tab.Until(`location.hash === '#L2-L3'`)
	tab.Press("2")
	tab.Sees("main", "No rule allows this host")
	tab.Run(`history.back()`)
	tab.Sees(".log", "added tiny-hue@1.4.2")

	tab.Press("?")
	tab.Sees("dialog", "Search the log")
	tab.Press(kb.Escape)
	tab.Until(`!document.querySelector('dialog')`)

	const ground = `getComputedStyle(document.body).backgroundColor`
	light := browser.Eval[string](tab, ground)
	tab.Press("ttgh")
	tab.Sees("h1", "Hosts")
	must.Equal(t, "that the dark theme has lasted to the next page", browser.Eval[string](tab, ground) != light, true)
}
