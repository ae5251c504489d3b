package dashboard

import (
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// collisions is a script for the texts that are drawn over another, or stick out of their panel.
// It leaves out the lists that scroll, whose hidden rows lie under what follows.
const collisions = `(() => {
	const lines = [], found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
	while (walker.nextNode()) {
		const node = walker.currentNode, parent = node.parentElement, range = document.createRange();
		if (!node.data.trim() || !parent.checkVisibility() || parent.closest(".unseen, .scrolls, #headline-key")) continue;
		range.selectNode(node);
		const panel = (parent.closest(".segments, td, .tiles > div, .card") ?? document.body).getBoundingClientRect();
		for (const box of range.getClientRects()) {
			if (box.right > panel.right + 1) found.push(node.data + " sticks out");
			const under = lines.find(l => l.node !== node && Math.min(l.box.right, box.right) - Math.max(l.box.left, box.left) > 1 &&
				Math.min(l.box.bottom, box.bottom) - Math.max(l.box.top, box.top) > 4);
			if (under) found.push(node.data + " is over " + under.node.data);
			lines.push({node, box});
		}
	}
	return found.join("; ");
})()`

func TestSimilarKeysCanBeToldApartAndRead(t *testing.T) {
	t.Parallel()
	const session = "session:user:3f2b8c1e-7d4a-4e9b-a6c5-0b1d2e3f4a5b:"
	filler := strings.Repeat("x", 200)
	s := start(t, redistest.Start(t))
	s.PinKeys(session+"cart", session+"profile", "商品\u3000名称", filler+":a:"+filler, filler+":b:"+filler, "y"+filler+":end")
	p := open(t, s.AdminURL)
	p.do(chromedp.EmulateViewport(1280, 800))
	for _, text := range []string{session + "cart", session + "profile", `"商品\xe3\x80\x80名称"`, "x:a:x", "x:b:x", "x … x"} {
		p.sees(keyRows+" .key", text)
	}
	clipped := all(keyRows+" .key") + ".some(e => e.scrollHeight > e.clientHeight + 1 || e.scrollWidth > e.clientWidth + 1)"
	rig.Expect(t, "a name is cut off", value[bool](p, clipped), false)
}

func TestOnAPhoneNothingOverlapsATapEndsAndTheAddressApplies(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", "read", strings.Repeat("x", 5000))
	s := start(t, redis, "--fleet", "shop")
	send(t, s, 10, "GET", "read")
	send(t, s, 2, "INCR", "written")
	p := open(t, s.AdminURL)
	p.do(chromedp.EmulateViewport(320, 640))
	p.sees(firstRow, "read")
	p.sees("#peers tr", "this one")
	p.until(figure("load-clients") + " > 0")
	rig.Expect(t, "collisions", value[string](p, collisions), "")

	_, err := chromedp.Call(p.tab, emulation.SetTouchEmulationEnabled, emulation.SetTouchEmulationEnabledParams{Enabled: true})
	p.check(err)
	p.eventually("a tap to show its moment", func() bool {
		at := value[[2]float64](p, `(e => (e.scrollIntoView({block: "center"}), (box => [box.right - 3, box.y + 20])(e.getBoundingClientRect())))(document.querySelector(".u-over"))`)
		for _, touch := range []input.DispatchTouchEventParams{
			{Type: "touchStart", TouchPoints: []*input.TouchPoint{{X: at[0], Y: at[1]}}},
			{Type: "touchEnd", TouchPoints: []*input.TouchPoint{}},
		} {
			_, err = chromedp.Call(p.tab, input.DispatchTouchEvent, touch)
			p.check(err)
		}
		return strings.Contains(p.text("#load-moment"), " at ")
	})

	value[string](p, `location.hash = "by=writes"`)
	p.sees("#headline", "by writes", "written")
	p.sees("#by label:has(:checked)", "Writes")
	value[string](p, `location.hash = "scope=fleet"`)
	p.sees("#load", "Load of the fleet")
	p.sees("#by label:has(:checked)", "Commands")

	p.until(`document.getElementById("load-moment").innerText === "commands a second"`)
}
