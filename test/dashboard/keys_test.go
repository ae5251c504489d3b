package dashboard

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	keyRows  = "#key-rows tr"
	firstRow = keyRows + ":first-child"
)

func TestThePageGoesFromEmptyToTellingWhatIsHotAndWhatIsDone(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", "big", strings.Repeat("x", 20_000))
	s := start(t, redis, rig.Rules(t, `{match: "lock:*", cache: false, merge: false}`, lingering("likes")))
	p := open(t, s.AdminURL)
	p.sees("#headline", "No key is hot", "10 accesses in 1s")
	p.sees("#keys-empty", "No traffic", s.Addr)
	p.sees("#events-empty")
	p.sees("#in-force-empty")
	p.lacks("#scope, #fleet, #unlock, .alert")

	send(t, s, 40, "GET", "product:7")
	send(t, s, merging, "INCR", "likes")
	send(t, s, 2, "GET", "big")
	send(t, s, 6, "GET", "lock:1")
	p.sees("#headline", "product:7", "Cached.", "of its commands never reach Redis", "Evict", redis.Addr)
	p.sees("#unrelieved", "lock:1 sends Redis")
	p.sees(firstRow, "product:7", "cached", "%", redis.Addr)
	p.sees(keyRows, "likes", "merged")
	p.sees(keyRows, "lock:1", "none", "Its rule or an override has cache: false.")
	p.sees("#events li", "promoted", "product:7")
	p.sees("#checks li", "Tracking", "Redis announces")
	p.sees("#nodes li", redis.Addr, "primary", "100%")
	p.until(figure("load-redis") + " > 0 && " + figure("load-clients") + " > 2 * " + figure("load-redis") + " && " + figure("load-kept") + " > 50")
	p.until(`document.querySelector("#key-rows .line").getTotalLength() > 1`)
	p.until(chartHas("c.width - 12, 0, 6, c.height", "r > b + 100"))

	for _, order := range [][2]string{{"Writes", "likes"}, {"Bytes", "big"}, {"Reads", "product:7"}} {
		p.press("#by", order[0])
		p.sees(firstRow, order[1])
		p.sees("#headline", "by "+strings.ToLower(order[0]), order[1])
	}
}

func TestKeysAreTextWhateverTheirBytes(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror="document.title='run'"><b>k</b>`
	s := start(t, redistest.Start(t))
	send(t, s, 8, "GET", markup)
	p := open(t, s.AdminURL)

	// The API's lossy text is the same for the first two.
	texts := map[string]string{"a\xff": `"a\xff"`, "a\xfe": `"a\xfe"`, "": `""`, "x\u202ey\n": `"x\xe2\x80\xaey\x0a"`, "商品:1": "商品:1"}
	for key := range texts {
		send(t, s, 1, "GET", key)
	}
	for _, text := range texts {
		p.until(named("#keys", "Evict "+text) + `.closest("tr").querySelector(".key").innerText === ` + quote(text))
	}
	s.Events().Record("from_a_later_version", 3, markup, "<i>detail</i>")
	p.sees("#headline-key", markup)
	p.sees("#events li", "from a later version", markup+" (db 3)", "<i>detail</i>")
	p.press("#keys", "Evict "+markup)
	p.sees("#notice", markup)
	rig.Expect(t, "elements made from keys", value[int](p, `document.querySelectorAll("main img, b, #events i").length`), 0)
	rig.Expect(t, "title", value[string](p, "document.title"), "heatsink")

	p.press("#keys", `Pin… "a\xff"`)
	p.press("#pin-dialog", "Pin")
	p.sees(keyRows, `"a\xff"`, "pinned")
	rig.Expect(t, "pins", len(s.Pins()), 1)
	rig.Expect(t, "pinned key", s.Pins()[0].Key, dbkey.Key{Name: "a\xff"})

	p.enter("#controls", `"a\xff"`)
	p.until(`location.hash === "#key_base64=Yf8%3D&db=0"`)
	p.sees("#headline", `"a\xff"`, "reads/s", "Unpin")
	p.sees("#commands li", "GET", "100%")
	p.press("#view", "← All keys")
	p.enter("#keys", markup)
	p.sees("#headline", "Pin…", markup)
	p.sees("#fact-family", "<img src=x")
	rig.Expect(t, "elements made from a key on its page", value[int](p, `document.querySelectorAll("main img, b").length`), 0)
	p.press("#view", "← All keys")

	p.enter("#keys", `Unpin "a\xff"`)
	p.sees("#events li", "unpinned", `"a\xff"`)
	rig.Expect(t, "pins", len(s.Pins()), 0)

	p.press("#keys", "Override… "+markup)
	p.press("#overrides-dialog", "Never cache")
	p.press("#overrides-dialog", "Save")
	p.sees(keyRows, markup, "cache: false")
}

func TestTheKeyboardReachesARowAndKeepsItsPlaceAsRowsMove(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t), rig.Rules(t, lingering("written")))
	send(t, s, 2*merging, "GET", "read")
	send(t, s, merging, "INCR", "written")
	p := open(t, s.AdminURL)
	p.sees(keyRows, "written", "merged")
	p.sees(firstRow, "read", "cached")

	p.tabTo("#by", "Commands")
	p.keys(kb.ArrowRight + kb.ArrowRight)
	p.sees(firstRow, "written")
	p.tabTo("#keys", "Pin… read")
	send(t, s, 3*merging, "INCR", "read")
	p.sees(firstRow, "read")
	p.focusIsOn("#keys", "Pin… read")

	p.keys(kb.Enter)
	p.sees("#pin-dialog")
	p.keys(kb.Escape)
	p.focusIsOn("#keys", "Pin… read")
	p.keys(kb.Enter + kb.Enter)
	p.focusIsOn("#keys", "Unpin read")

	// A row that goes leaves the focus at its panel, not at the top of the page.
	p.tabTo("#controls", "Unpin read")
	p.keys(" ")
	p.until(`document.activeElement.id === "controls-title"`)
	rig.Expect(t, "pins", len(s.Pins()), 0)
}

func TestRowsStayPutUnderThePointer(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t))
	send(t, s, 2, "GET", "steady")
	p := open(t, s.AdminURL)
	p.sees("#headline", "steady", "Cached.")
	p.point("#keys", "Evict steady")
	send(t, s, 40, "GET", "rising")
	p.sees("#headline-key", "rising")
	rig.Expect(t, "the first row", p.text(firstRow+" .key"), "steady")
	p.do(chromedp.MouseEvent("mouseMoved", 0, 0))
	p.sees(firstRow, "rising")
}
