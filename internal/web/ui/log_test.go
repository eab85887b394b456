package ui_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/browser"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
)

func TestALogOf100MiBIsNeverLoadedWhole(t *testing.T) {
	t.Parallel()
	const size, needle, linked = 100 << 20, 31_337, 1_234_567
	site := website.Start(t, website.Options{})
	job := site.Add(site.Public, "test", "build").Start().Step(0)
	last := 1
	for written := 0; written < size; {
		var piece []byte
		for len(piece) < 1<<20 {
			last++
			piece = append(strconv.AppendInt(append(piece, "output "...), int64(last), 10), ". and some more to fill it up with\n"...)
			if last == needle-1 {
				piece, last = append(piece, "a Needle in all that hay\n"...), needle
			}
		}
		job.Emit(event.Event{Output: &event.Output{Data: piece}})
		written += len(piece)
	}
	// At their full height these rows would be taller than any element that Chromium draws.
	must.Equal(t, "that the rows need over 2^25 pixels", 20*last > 1<<25, true)

	tab := visit(t, site.URL)
	arrives := func(line int, text string) {
		t.Helper()
		seesLine(tab, line, text)
		if nodes := browser.Eval[int](tab, `document.querySelectorAll('*').length`); nodes > 1500 {
			t.Errorf("at line %d the page has %d elements", line, nodes)
		}
	}
	at := func(line int) {
		t.Helper()
		arrives(line, fmt.Sprintf("output %d.", line))
	}
	tab.Go(pageOf(job))
	at(last)
	tab.Sees(".log-size", "100 MiB")
	tab.Press("gg")
	at(2)
	tab.Press("/needle" + kb.Enter)
	tab.Run(`document.activeElement.blur()`)
	arrives(needle, "a Needle in all that hay")
	must.Equal(t, "what is marked", tab.Text(".hit mark"), "Needle")

	// The scroll bar spans the whole log, and the wheel still goes row by row.
	const lineInView = `Number(document.elementFromPoint(400, 600)?.closest('.log-row:not([data-pending])')?.dataset.line ?? 0)`
	tab.Run(`const view = document.querySelector('.log-scroll'); view.scrollTop = view.scrollHeight / 2`)
	tab.Until(`Math.abs(`+lineInView+` / %s - 0.5) < 0.01`, last)
	middle := browser.Eval[int](tab, lineInView)
	for turn := 1; turn <= 5; turn++ {
		tab.Wheel(400, 600, -600)
		tab.Until(lineInView+` === %s`, middle-30*turn)
	}
	tab.Run(`const view = document.querySelector('.log-scroll'); view.scrollTop = view.scrollHeight`)
	at(last)

	tab.Go(fmt.Sprintf("%s?attempt=1#L%d", pageOf(job), linked))
	at(linked)
	must.Contain(t, tab.Text(".chosen"), fmt.Sprint(linked))
	tab.Press("G")
	at(last)
	if received := tab.Received(); received < 50_000 || received > 2<<20 {
		t.Errorf("the page was sent %d bytes", received)
	}
}

func TestStepsFoldAndLinesCanBeLinkedFoundAndCopied(t *testing.T) {
	t.Parallel()
	site := website.Start(t, website.Options{})
	long := strings.Repeat("wide ", 300) + "END"
	job := site.Add(site.Public, "test", "install", "check", "never").Start().
		Step(0).Print(numbered(2, 400)).
		Step(1).Print("==> forged\n\n\x1b[1mout\x1b[32mput 7.\x1b[0m again\n" + long + "\n").End(1)
	tab := visit(t, site.URL)
	tab.Go(pageOf(job))
	tab.Run(`navigator.clipboard.writeText = async (text) => { window.copied = text }`)
	folds := func(want string) {
		t.Helper()
		tab.Until(`[...document.querySelectorAll('.log-rows .log-heading button')].map((b) => b.querySelector('bdi').textContent + ' ' + b.ariaExpanded).join() === %s`, want)
	}
	folds("install false,check true")
	seesLine(tab, 402, "==> forged")

	const scrollsSideways = `((view) => view.scrollWidth > view.clientWidth)(document.querySelector('.log-scroll'))`
	seesLine(tab, 405, long)
	tab.Until("!" + scrollsSideways)
	tab.Press("w")
	tab.Until(scrollsSideways)
	tab.Press("w")

	// What is selected is the text alone, with its empty lines.
	must.Equal(t, "the selection", browser.Eval[string](tab, `(() => {
		const text = (n) => document.querySelector('[data-line="' + n + '"] .log-text');
		getSelection().setBaseAndExtent(text(402), 0, text(404), text(404).childNodes.length);
		return getSelection().toString();
	})()`), "==> forged\n\noutput 7. again")

	tab.Click(`[data-line="402"] .log-number`)
	tab.Click(`[data-line="404"] .log-number`, kb.ModifierShift)
	tab.Until(`location.hash === '#L402-L404' && document.querySelectorAll('.chosen').length === 3`)
	tab.Click(`[aria-label="Copy the text"]`)
	tab.Until(`window.copied === %s`, "==> forged\n\noutput 7. again\n")

	// A hit opens its step, and is marked across a change of style.
	tab.Press("/OUTPUT 7." + kb.Enter)
	seesLine(tab, 7, "output 7.")
	tab.Sees(".log-count", "1 of 2")
	tab.Click(`[aria-label="Next match"]`)
	seesLine(tab, 404, "again")
	must.Equal(t, "the marks", tab.Text(".hit mark"), "out\nput 7.")
	tab.Press("N")
	seesLine(tab, 7, "output 7.")

	// A selection outlasts scrolling far from it.
	tab.Run(`getSelection().selectAllChildren(document.querySelector('[data-line="7"] .log-text'))`)
	tab.Press("G")
	seesLine(tab, 405, "END")
	must.Equal(t, "the selection", browser.Eval[string](tab, `getSelection().toString()`), "output 7.")
	tab.Press("/no such (text" + kb.Enter)
	tab.Sees(".log-count", "No matches")

	tab.Go(pageOf(job) + "?attempt=1#L220-L212")
	seesLine(tab, 212, "output 212.")
	tab.Sees(".log-range", "Lines 212–220")
	tab.Click(".log-sticky button")
	folds("install false,check true")
	tab.Click(".log-rows .log-heading:nth-child(2) button")
	folds("install false,check false")
	tab.Press(kb.Enter)
	folds("install false,check true")
}
