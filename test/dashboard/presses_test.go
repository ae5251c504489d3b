package dashboard

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const overridesDialog = "#overrides-dialog"

// holdNextChange keeps the page's next change from the sidecar until release is called.
func (p *page) holdNextChange() (release func()) {
	p.t.Helper()
	value[bool](p, `(real => {
		const released = new Promise(resolve => (window.releaseChange = resolve));
		window.fetch = async (url, options) => {
			if (options.method !== "GET") {
				window.fetch = real;
				await released;
			}
			return real(url, options);
		};
		return true;
	})(window.fetch.bind(window))`)
	return func() { value[bool](p, "(releaseChange(), true)") }
}

func TestEachPressIsOneActionAndNoEditIsLost(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t))
	s.PinKeys("a", "b", "c")
	p := open(t, s.AdminURL, "status of 412")

	// The next row has moved up by the second half of a double click.
	settled := func(pins int) { // so that nothing moves under the mouse
		p.until(fmt.Sprintf("%s.length === %d && %s.length === %[2]d", all("#in-force li"), pins, all(keyRows)))
	}
	settled(3)
	p.do(chromedp.MouseClickXY(p.point("#controls", "Unpin a")))
	settled(2)
	x, y := p.point("#controls", "Unpin b")
	p.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	p.press("#controls", "Unpin c")
	p.sees("#notice", "Unpinned c")
	rig.Expect(t, "pins", len(s.Pins()), 1)
	settled(1)

	// Enter again, once the conflict shows.
	p.press("#keys", "Overrides…")
	p.press(overridesDialog, "Add an override")
	s.API(`PUT /overrides {"overrides": [{"match": "theirs", "threshold": 7}]}`)
	p.keys("mine" + kb.Enter)
	p.sees(overridesDialog, "someone else has changed")
	value[bool](p, `window.sent = 0, window.fetch = ((real) => (url, how) => (window.sent += how?.method === "PUT", real(url, how)))(window.fetch), true`)
	p.keys(kb.Enter)
	rig.Expect(t, "further saves", value[int](p, "window.sent"), 0)
	rig.Expect(t, "the edit", value[string](p, all("[name=match]")+"[0].value"), "mine")
	rig.Expect(t, "the saved override", s.Rules().Overrides()[0].Match, "theirs")
	p.keys(kb.Escape)

	// A dialog is opened anew while its last change is under way.
	prewarm := func(key string) {
		p.press("#keys", "Prewarm…")
		p.fill("#prewarm-keys", key)
		p.press("#prewarm-dialog", "Prewarm")
	}
	release := p.holdNextChange()
	prewarm("slow")
	p.press("#prewarm-dialog", "Cancel")
	prewarm("second")
	p.sees("#notice", "Redis lacks 1: second")
	p.sees(keyRows, "second")
	p.press("#keys", "Prewarm…")
	p.fill("#prewarm-keys", "third")
	release()
	p.sees("#notice", "Redis lacks 1: slow")
	rig.Expect(t, "the list being typed", value[string](p, all("#prewarm-keys")+"[0]?.value ?? ''"), "third")

	value[bool](p, `(document.getElementById("prewarm-keys").value = Array.from({length: 4097}, (_, i) => i).join("\r"), true)`)
	p.press("#prewarm-dialog", "Prewarm")
	p.sees("#prewarm-dialog .problem", "4,097 keys, and at most 4,096 fit")
}

func TestAKeyStaysUncachedUnderItsOwnOverrideAndCanStopMerging(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t))
	s.API(`PUT /overrides {"overrides": [{"match": "cart:*", "cache": false}]}`)
	send(t, s, merging, "GET", "cart:7 ")
	p := open(t, s.AdminURL)
	p.sees("#headline", "Merged, not cached.")
	p.press("#keys", `Override… "cart:7 "`)
	p.fill(overridesDialog+" [name=threshold]", "5")
	p.press(overridesDialog, "Save")
	p.sees("#in-force li", `cart:7\ `, "threshold 5")
	policy := s.Rules().For([]byte("cart:7 "))
	rig.Expect(t, "its threshold", policy.Threshold, 5)
	rig.Expect(t, "it may be cached", policy.Cache, false)

	p.sees("#headline", "Merged, not cached.", "still reach Redis as one")
	p.press("#headline", "Stop merging…")
	p.press(overridesDialog, "Save")
	p.sees("#in-force li", "never merged, threshold 5")
	p.sees("#headline", "All of its load reaches Redis.")
}

func TestARefusedOverrideIsShownHoweverLongTheList(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t))
	var list []string
	for i := range 20 {
		list = append(list, fmt.Sprintf(`{"match": "k%d"}`, i))
	}
	s.API(`PUT /overrides {"overrides": [` + strings.Join(list, ",") + `]}`)
	p := open(t, s.AdminURL, "status of 400")
	p.do(chromedp.EmulateViewport(320, 560))
	p.sees("#headline", "10 accesses in 1s") // the page has its height
	const field = "#override-rows li:nth-child(3) [name=window]"
	p.press("#keys", "Overrides…")
	p.fill(field, "soon")
	value[bool](p, `(document.getElementById("add-override").focus(), true)`)
	p.press(overridesDialog, "Save")
	p.sees(overridesDialog+" .problem", "Override 3: window")
	p.until(inView(overridesDialog+" .problem") + " && " + inView(field+"[aria-invalid]:focus"))
}
