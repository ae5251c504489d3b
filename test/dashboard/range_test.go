package dashboard

import (
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// watchFetch is a script that lists the page's requests in asked. It holds back the replies
// about a day or about the key "slow", and release hands them to the page and waits for a draw.
const watchFetch = `(() => {
	const real = fetch;
	window.asked = [];
	window.held = [];
	window.fetch = async (url, options) => {
		asked.push(url);
		const response = await real(url, options), text = await response.text();
		if (/since=24h|name=slow/.test(url)) await new Promise(go => held.push(go));
		return {ok: response.ok, status: response.status, headers: response.headers, text: async () => text};
	};
	window.release = async () => {
		for (const go of held.splice(0)) go();
		await new Promise(requestAnimationFrame);
		await new Promise(requestAnimationFrame);
		return true;
	};
	return true;
})()`

func (p *page) dragOverChart(from, to float64) {
	p.t.Helper()
	box := value[struct{ X, Y, Width float64 }](p, `document.querySelector(".u-over").getBoundingClientRect().toJSON()`)
	left := chromedp.ButtonType(input.MouseButtonLeft)
	p.do(
		chromedp.MouseEvent("mouseMoved", box.X+from*box.Width, box.Y+20),
		chromedp.MouseEvent("mousePressed", box.X+from*box.Width, box.Y+20, left),
		chromedp.MouseEvent("mouseMoved", box.X+to*box.Width, box.Y+20, left),
		chromedp.MouseEvent("mouseReleased", box.X+to*box.Width, box.Y+20, left),
		chromedp.MouseEvent("mouseMoved", 0, 0),
	)
}

func TestTheAddressHoldsTheRangeAndTheKeyAndLateRepliesAreDropped(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t))
	c := s.Client("SELECT 3")
	rig.Must(t, pipeline(c, 500, same("GET", "a&b=c #d")))
	rig.Must(t, pipeline(c, 50, same("INCR", "slow")))
	p := open(t, s.AdminURL+"/#key=a%26b%3Dc+%23d&db=3&since=7d")
	p.sees("#headline", "Key in the last week", "a&b=c #d (db 3)")
	p.sees("#since label:has(:checked)", "Week")

	value[bool](p, watchFetch)
	value[string](p, `location.hash = "key=slow&db=3&since=1h"`)
	p.until("held.length === 1")
	p.lacks("#commands li, #headline button")
	value[bool](p, "(history.back(), true)")
	p.sees("#commands li", "GET")
	value[bool](p, "release()")
	rig.Contains(t, p.text("#commands"), "GET")

	p.press("#view", "← All keys")
	p.sees(firstRow, "a&b=c #d")
	p.tabTo("#since", "Week")
	p.keys(kb.ArrowLeft)
	p.until(`location.hash === "#since=24h" && held.length === 5`)
	p.keys(kb.ArrowLeft)
	p.sees("#load-moment", "in the busiest minute")
	p.dragOverChart(0.25, 0.5)
	p.sees("#keys-empty", "No key was hot from")
	p.sees("#families-empty", "No key was used.")
	value[bool](p, "release()")
	rig.Expect(t, "rows of an earlier range", p.text("tbody tr"), "")
	minutes := value[float64](p, `(a => (Date.parse(a.get("until")) - Date.parse(a.get("since"))) / 60000)(new URLSearchParams(location.hash.slice(1)))`)
	rig.Between(t, int(minutes), 14, 16)

	p.press("#view", "Range…")
	const setFields = `(ms => (document.getElementById("range-to").valueAsNumber = document.getElementById("range-from").valueAsNumber + ms, true))`
	value[bool](p, setFields+"(-60000)")
	p.keys(kb.Enter)
	p.sees("#range-problem", "before its end")
	value[bool](p, setFields+"(3 * 3600000)")
	p.keys(kb.Enter)
	p.sees(firstRow, "a&b=c #d")
	p.lacks("#since label:has(:checked)")

	value[bool](p, `(Object.defineProperty(document, "hidden", {value: true}), asked.length = 0, document.dispatchEvent(new Event("visibilitychange")))`)
	p.until("asked.length >= 2")
	rig.Expect(t, "a hidden tab asks only for the status", value[bool](p, `asked.every(url => url.endsWith("status"))`), true)
}
