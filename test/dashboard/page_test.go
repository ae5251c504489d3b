package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// patience bounds every wait for the page. Only a failing test waits so long.
const patience = 20 * time.Second

// browser is shared by the tests, each of which has a profile of its own in it.
var browser context.Context

func TestMain(m *testing.M) {
	started, stop, err := StartChromium(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer stop()
	browser = started
	m.Run()
}

// page is a tab that shows a dashboard. Its test fails if the console gets a
// warning or an error that was not allowed.
type page struct {
	t   *testing.T
	tab context.Context

	mu      sync.Mutex
	allowed []string
}

// open loads a page, whose console may show messages that hold one of allowed.
func open(t *testing.T, url string, allowed ...string) *page {
	t.Helper()
	tab, closeTab := chromedp.NewContext(browser, chromedp.WithNewBrowserContext())
	p := &page{t: t, tab: tab, allowed: allowed}
	messages := chromedp.Console(tab)
	var watching sync.WaitGroup
	watching.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			p.judge(message)
		}
	})
	t.Cleanup(func() {
		defer watching.Wait()
		defer closeTab()
		if t.Failed() {
			t.Logf("the page shows:\n%s", p.text("body"))
		}
	})
	_, err := chromedp.Call(tab, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	p.check(err)
	p.do(chromedp.EmulateViewport(1400, 1100), chromedp.Navigate(url))
	return p
}

func (p *page) judge(message chromedp.ConsoleMessage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	complaints := []chromedp.ConsoleType{chromedp.ConsoleWarning, chromedp.ConsoleError, chromedp.ConsoleException}
	isAllowed := slices.ContainsFunc(p.allowed, func(part string) bool { return strings.Contains(message.Text, part) })
	if slices.Contains(complaints, message.Type) && !isAllowed {
		p.t.Errorf("console: %s (%s:%d)", message, message.URL, message.Line+1)
	}
}

// allow lets the console show messages that hold part, from now on.
func (p *page) allow(part string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.allowed = append(p.allowed, part)
}

func (p *page) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.tab, patience)
	defer cancel()
	p.check(chromedp.Do(ctx, steps...))
}

func evaluate[T any](p *page, script string) (T, error) {
	ctx, cancel := context.WithTimeout(p.tab, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

// value returns what a script gives, or what its promise does.
func value[T any](p *page, script string) T {
	p.t.Helper()
	result, err := evaluate[T](p, script)
	p.check(err)
	return result
}

// quote makes a JavaScript string.
func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return string(quoted)
}

// all is a script for the elements that match a selector and can be seen.
func all(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].filter(e => e.checkVisibility())`, quote(selector))
}

// text returns what can be seen of the elements that match, one on each line.
func (p *page) text(selector string) string {
	text, _ := evaluate[string](p, all(selector)+`.map(e => e.innerText).join("\n")`) // a page that is loading has none
	return text
}

func (p *page) eventually(what string, done func() bool) {
	p.t.Helper()
	for deadline, tick := time.Now().Add(patience), time.Tick(25*time.Millisecond); !done(); <-tick {
		if time.Now().After(deadline) {
			p.t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// until waits for a script to give true.
func (p *page) until(script string) {
	p.t.Helper()
	p.eventually(script, func() bool {
		holds, _ := evaluate[bool](p, script) // it may throw until then
		return holds
	})
}

// sees waits until one element that matches shows all the parts.
func (p *page) sees(selector string, parts ...string) {
	p.t.Helper()
	quoted, _ := json.Marshal(append([]string{}, parts...)) // strings cannot fail
	p.until(fmt.Sprintf(`%s.some(e => %s.every(part => e.innerText.includes(part)))`, all(selector), quoted))
}

// lacks waits until nothing that matches can be seen.
func (p *page) lacks(selector string) {
	p.t.Helper()
	p.until(all(selector) + ".length === 0")
}

// named is a script for the control within scope that has a name, as a screen reader gives it.
func named(scope, name string) string {
	return fmt.Sprintf(`%s.find(e => (e.ariaLabel ?? e.innerText).trim() === %s)`, all(scope+" :is(a, button, label, summary)"), quote(name))
}

// point moves the mouse to a control, and returns where that is.
func (p *page) point(scope, name string) (x, y float64) {
	p.t.Helper()
	control := named(scope, name)
	p.eventually("the mouse to be over "+name, func() bool { // the page may shift under it
		at, err := evaluate[[2]float64](p, `(e => {
			e.scrollIntoView({block: "nearest"});
			const box = e.getBoundingClientRect();
			return [box.x + box.width / 2, box.y + box.height / 2];
		})(`+control+`)`)
		if err != nil {
			return false
		}
		x, y = at[0], at[1]
		p.do(chromedp.MouseEvent("mouseMoved", x, y))
		return value[bool](p, control+`?.matches(":hover") ?? false`)
	})
	return x, y
}

// press clicks a control, and takes the mouse away.
func (p *page) press(scope, name string) {
	p.t.Helper()
	p.do(chromedp.MouseClickXY(p.point(scope, name)), chromedp.MouseEvent("mouseMoved", 0, 0))
}

// keys types at whatever has the focus.
func (p *page) keys(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// fill puts text in a field, as pasting over its content does.
func (p *page) fill(selector, text string) {
	p.t.Helper()
	p.until(fmt.Sprintf(`(e => (e.focus(), e.select(), document.execCommand("insertText", false, %s)))(%s[0])`, quote(text), all(selector)))
}

// enter presses a control by the keyboard, which cannot miss one that is moved by the panels above it.
func (p *page) enter(scope, name string) {
	p.t.Helper()
	p.until(`(e => (e.focus(), e === document.activeElement))(` + named(scope, name) + `)`)
	p.keys(kb.Enter)
}

// tabTo presses Tab until a control has the focus.
func (p *page) tabTo(scope, name string) {
	p.t.Helper()
	p.eventually("Tab to reach "+name, func() bool {
		p.keys(kb.Tab)
		return value[bool](p, "(e => e === document.activeElement || e.control === document.activeElement)("+named(scope, name)+")")
	})
}

// focusIsOn waits until a control has the focus.
func (p *page) focusIsOn(scope, name string) {
	p.t.Helper()
	p.until("document.activeElement === " + named(scope, name))
}

// figure is a script for the number that an element shows.
func figure(id string) string {
	return `parseFloat(document.getElementById("` + id + `").innerText.replaceAll(",", ""))`
}

// chartHas is a script for whether some pixel within a rectangle of the canvas c has a colour, told by
// its r, g, b and a. It reads a copy, since the browser warns of a canvas that is read twice.
func chartHas(rectangle, colour string) string {
	return `(c => {
		const copy = new OffscreenCanvas(c.width, c.height).getContext("2d");
		copy.drawImage(c, 0, 0);
		return copy.getImageData(` + rectangle + `).data.some((_, i, d) => i % 4 == 0 && ((r, g, b, a) => ` + colour + `)(d[i], d[i + 1], d[i + 2], d[i + 3]));
	})(document.querySelector("#chart canvas"))`
}
