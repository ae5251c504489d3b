package dashboard

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"heatsink/internal/control/admin"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestPinEvictAndPrewarm(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", "there", "v")
	s := start(t, redis, "--max-age", "1m")
	client := s.Dial()
	s.Heat(client, "GET", "there")
	p := open(t, s.AdminURL)

	_, hit := s.Hit(client, "GET", "there")
	rig.Expect(t, "a hit before the eviction", hit, true)
	p.press("#headline", "Evict")
	p.sees("#events li", "evicted", "there")
	_, hit = s.Hit(client, "GET", "there")
	rig.Expect(t, "a hit after it", hit, false)

	p.press("#keys", "Pin a key…")
	p.fill("#pin-key", `"unclosed`)
	p.keys(kb.Enter)
	p.sees("#pin-dialog .problem", "must be one quoted key")
	p.fill("#pin-key", `"sale\x00\xff\u00e9"`)
	p.fill("#pin-db", "2")
	p.keys(kb.Enter)
	p.sees("#in-force li", `"sale\x00\xff\xc3\xa9" (db 2)`, "until")
	pin := s.Pins()[0]
	rig.Expect(t, "pinned key", pin.Key, dbkey.Key{DB: 2, Name: "sale\x00\xffé"})
	rig.Expect(t, "its time", time.Until(pin.Expires).Round(time.Hour), time.Hour)

	p.press("#keys", "Prewarm…")
	p.fill("#prewarm-keys", " there \n\nabsent\n\"\\xfe\"\n")
	p.press("#prewarm-dialog", "Prewarm")
	p.sees("#notice", "Prewarmed 3 keys.", "Redis lacks 2: absent")
	p.sees(keyRows, `"\xfe"`, "prewarmed")
	p.press("#controls", "Release 3 keys")
	p.sees("#notice", "Released 3")
	_, held := s.Prewarmed()
	rig.Expect(t, "prewarmed keys", held, 0)
}

func TestTheModeChangesOnlyOnceConfirmed(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t))
	send(t, s, 20, "GET", "k")
	p := open(t, s.AdminURL)
	p.until(figure("load-kept") + " > 50")

	p.press(".top", "Switch to observe…")
	p.sees("#mode-dialog", "Switch this sidecar to observe?", "Redis will get about")
	p.keys(kb.Enter) // Cancel has the focus
	p.lacks("dialog")
	rig.Expect(t, "mode", s.Mode(), admin.ModeActive)

	p.press(".top", "Switch to observe…")
	p.press("#mode-dialog", "Switch to observe")
	p.sees("#alerts", "Observe mode.")
	p.sees("#notice[data-tone=good]", "The mode is now observe.", "ends with the process", "--state-dir")
	p.sees("#headline", "Only watched.")
	rig.Expect(t, "mode", s.Mode(), admin.ModeObserve)

	p.press("#headline", "Switch to active…")
	p.press("#mode-dialog", "Switch to active")
	p.lacks("#alerts .alert")
	rig.Expect(t, "mode", s.Mode(), admin.ModeActive)
}

func TestOverridesAreEditedWithoutLosingAnotherOperatorsChange(t *testing.T) {
	t.Parallel()
	const dialog, theirs = "#overrides-dialog", `{"overrides":[{"match":"theirs:*","threshold":7}]}`
	s := start(t, redistest.Start(t))
	saved := func() string { return strings.TrimSpace(s.API("GET /overrides")) }
	send(t, s, 5, "GET", "cart[1]*")
	p := open(t, s.AdminURL, "status of 400", "status of 412")

	p.press("#headline", "Stop caching…")
	p.fill(dialog+" [name=window]", "soon")
	p.press(dialog, "Save")
	p.sees(dialog+" .problem", "window: want a duration")
	p.fill(dialog+" [name=window]", "2s")
	s.API("PUT /overrides " + theirs)
	p.press(dialog, "Save")
	p.sees(dialog, "someone else has changed", "theirs:* → threshold 7")
	rig.Expect(t, "after a conflict", saved(), theirs)
	p.press(dialog, "Replace theirs with mine")
	p.sees("#in-force li", `cart\[1]\*`, "never cached, window 2s")
	p.sees(keyRows, "cart[1]*", "cache: false")

	p.press("#keys", "Overrides…")
	p.press(dialog, "Remove")
	s.API("PUT /overrides " + theirs)
	p.press(dialog, "Save")
	p.press(dialog, "Drop my changes and edit theirs")
	p.press(dialog, "Add an override")
	p.keys("m*" + kb.Tab + "5")
	p.press(dialog+" li:last-child", "Move up")
	p.press(dialog, "Save")
	p.sees("#notice", "2 overrides in force.")
	rig.Expect(t, "overrides", saved(), `{"overrides":[{"match":"m*","threshold":5},{"match":"theirs:*","threshold":7}]}`)
}
