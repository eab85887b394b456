package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// patience ends a test that would hang. It is no measure of speed.
const patience = 2 * time.Minute

// Tab is one page, with cookies and storage of its own.
type Tab struct {
	t      testing.TB
	ctx    context.Context
	origin string
	watch
}

// Open returns a tab for the pages at an origin, which lasts until the test ends.
func (b *Browser) Open(t testing.TB, origin string) *Tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(b.ctx, chromedp.WithNewBrowserContext())
	tab := &Tab{t: t, ctx: ctx, origin: origin}
	t.Cleanup(func() {
		cancel()
		for _, complaint := range tab.TakeComplaints() {
			t.Error("in the browser:", complaint)
		}
	})
	must.Do(t, chromedp.Listen(ctx, func(event any) { tab.note(origin, event) }))
	// A page that is not in front would stop following its job.
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	must.Do(t, err)
	tab.Resize(1440, 900, 1)
	tab.Prefer("light")
	return tab
}

func run[T any](tab *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(tab.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (tab *Tab) do(action chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	_, err := run(tab, action)
	must.Do(tab.t, err)
}

// Resize sets the size of the view in CSS pixels, and how many of the screen's make one.
func (tab *Tab) Resize(width, height int64, scale float64) {
	tab.t.Helper()
	_, err := chromedp.Call(tab.ctx, emulation.SetDeviceMetricsOverride, emulation.SetDeviceMetricsOverrideParams{Width: width, Height: height, DeviceScaleFactor: scale})
	must.Do(tab.t, err)
}

// Prefer sets the system's theme to "light" or "dark". It also asks for no motion, which spares the processor.
func (tab *Tab) Prefer(theme string) {
	tab.t.Helper()
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
		{Name: "prefers-color-scheme", Value: theme}, {Name: "prefers-reduced-motion", Value: "reduce"},
	}})
	must.Do(tab.t, err)
}

// Go loads a path, and waits until nothing on it is loading.
func (tab *Tab) Go(path string) {
	tab.t.Helper()
	tab.do(chromedp.Navigate(tab.origin + path))
	tab.Settle()
}

// Settle waits until nothing on the page says that it is loading.
func (tab *Tab) Settle() {
	tab.t.Helper()
	tab.Until(`document.querySelector('h1') && !document.querySelector('.skeleton, [data-pending], [aria-busy=true]')`)
}

// script fills the verbs of a format with arguments as JavaScript literals.
func script(format string, args []any) string {
	if len(args) == 0 {
		return format
	}
	literals := make([]any, len(args))
	for i, arg := range args {
		literals[i] = must.Get(json.Marshal(arg))
	}
	return fmt.Sprintf(format, literals...)
}

// Eval returns the value of an expression, or of the promise that it gives. Each %s stands for an argument, as JSON.
func Eval[T any](tab *Tab, expression string, args ...any) T {
	tab.t.Helper()
	value, err := run(tab, chromedp.Evaluate[T](script(expression, args), chromedp.EvalAwaitPromise))
	must.Do(tab.t, err)
	return value
}

// Run is Eval for statements.
func (tab *Tab) Run(statements string, args ...any) {
	tab.t.Helper()
	Eval[bool](tab, "(async () => {"+statements+"; return true})()", args...)
}

// Until waits for an expression to be true, also while one page gives way to another.
func (tab *Tab) Until(expression string, args ...any) {
	tab.t.Helper()
	expression = script(expression, args)
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		ok, err := run(tab, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if err == nil && ok {
			return
		} else if time.Now().After(deadline) || tab.threw() {
			tab.t.Fatalf("never true (%v): %s\nThe page says:\n%.2000q", err, expression, tab.Text("main"))
		}
	}
}

// Text returns what a reader sees of the elements that a selector finds.
func (tab *Tab) Text(selector string) string {
	tab.t.Helper()
	return strings.Join(Eval[[]string](tab, `[...document.querySelectorAll(%s)].map((e) => e.innerText)`, selector), "\n")
}

// Sees waits until an element that a selector finds shows each of the texts.
func (tab *Tab) Sees(selector string, texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.Until(`[...document.querySelectorAll(%s)].some((e) => e.innerText.includes(%s))`, selector, text)
	}
}

// Click presses the mouse on the first element that a selector finds, with any keys held.
func (tab *Tab) Click(selector string, held ...kb.Modifier) {
	tab.t.Helper()
	tab.Until(`document.querySelector(%s)`, selector)
	at := Eval[[2]float64](tab, `((e) => {
		e.scrollIntoView({block: 'nearest'});
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(document.querySelector(%s))`, selector)
	tab.do(chromedp.MouseClickXY(at[0], at[1], chromedp.ButtonModifiers(held...)))
}

// Wheel turns the mouse's wheel over a point.
func (tab *Tab) Wheel(x, y, pixels float64) {
	tab.t.Helper()
	// The protocol wants both deltas, and the library leaves out one that is 0.
	_, err := chromedp.Call(tab.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: input.DispatchMouseEventTypeMouseWheel, X: x, Y: y, DeltaX: 0.001, DeltaY: pixels})
	must.Do(tab.t, err)
}

// Press types keys, which may be those of package kb.
func (tab *Tab) Press(keys string) {
	tab.t.Helper()
	for _, key := range keys {
		events := kb.Encode(key)
		// As from a real keyboard, the character comes with the key going down, so that a page that takes the key gets no text.
		if len(events) == 3 {
			events[0].Text, events[0].UnmodifiedText = events[1].Text, events[1].UnmodifiedText
			events = slices.Delete(events, 1, 2)
		}
		for _, event := range events {
			_, err := chromedp.Call(tab.ctx, input.DispatchKeyEvent, *event)
			must.Do(tab.t, err)
		}
	}
}

// Screenshot returns a PNG of the view.
func (tab *Tab) Screenshot() []byte {
	tab.t.Helper()
	image, err := run(tab, chromedp.CaptureScreenshot())
	must.Do(tab.t, err)
	return image
}
