package dashboard

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/alerts"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestAKeyOnWhichNothingIsSavedIsAWarningWithAdvice(t *testing.T) {
	t.Parallel()
	const warned, green = keyRows + ":has([data-tone=warn])", keyRows + ":has([data-tone=good])"
	s := start(t, redistest.Start(t), "--alert-threshold", "20")
	var written atomic.Bool
	sendSingly(t, s, 20, func(int) []string {
		if written.Load() {
			return []string{"SET", "page", "v"}
		}
		return []string{"GET", "page"}
	})
	sendSingly(t, s, 5, same("INCR", "counter"))
	sendSingly(t, s, 30, func(i int) []string {
		if i == 0 {
			return []string{"ZRANGE", "board", "0", "9"}
		}
		return []string{"ZINCRBY", "board", "1", fmt.Sprint(i)}
	})
	sendSingly(t, s, 10, same("ZINCRBY", "board", "1", "rival"))
	p := open(t, s.AdminURL)
	p.sees(green, "page", "cached")
	written.Store(true)
	for _, key := range []string{"counter", "board", "page"} {
		p.sees(warned, key, "none")
	}
	p.sees("#verdict[data-tone=warn]", "Not relieved.", "of its load reaches Redis.")
	p.lacks(green)

	p.sees("#advice li", "board", "ZINCRBY is", "merge: approximate")
	value[bool](p, `(navigator.clipboard.writeText = async text => { window.copied = text }, true)`)
	p.enter("#advice", "Copy the rule for board")
	p.sees("#notice", "Copied")
	rig.Expect(t, "the copy", value[string](p, "window.copied"), "- match: \"board\"\n  merge: approximate\n")

	s.Events().Record(alerts.Ended, 0, "board", "ended")
	s.Events().Record(alerts.Undelivered, 0, "board", "not delivered")
	p.enter("#advice", "board")
	p.sees("#headline", "Key", "board", "Not relieved.", "Pin…", "Evict", "Override…")
	p.sees("#advice li", "merge: approximate")
	const linked = `#events li:has(a[href^="#key=board&db=0"])`
	p.sees(linked+":has([data-tone=bad])", "alert", "the threshold is 20")
	p.sees(linked+":has([data-tone=info])", "alert ended")
	p.sees(linked+":has([data-tone=bad])", "webhook")
	rig.Expect(t, "events of other keys", strings.Contains(p.text("#events"), "counter"), false)
}

func TestLoadThatMakesNoKeyHotIsNamed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("SET", "page", strings.Repeat("x", 500_000))
	s := rig.Start(t, redis.Addr)
	sent := 0
	repeat(t, s, func(conn *redistest.Conn) error {
		sent += 50
		return pipeline(conn, 50, func(i int) []string { return []string{"GET", fmt.Sprint("user:", sent+i)} })
	})
	p := open(t, s.AdminURL)
	p.sees("#keys-empty", "No key is busy.", "The family user:* had")
	p.sees("#headline", "The load is spread out.", "user:*")

	send(t, s, 100, "GET", strings.Repeat("k", 2000))
	p.sees(firstRow, "kkk … kkk", "(2000 bytes", "cut short", "not relieved")
	p.sees("#headline", "(2000 bytes", "Not relieved.", "longer than 1024 bytes")
	p.lacks(firstRow + " button, #headline button")
	longPage := value[string](p, `document.querySelector("#headline-name").hash`)

	send(t, s, 40, "GET", "tiny")
	send(t, s, 1, "GET", "page")
	value[string](p, `location.hash = "by=bytes"`)
	p.sees(keyRows, "tiny", "cached")
	p.sees(firstRow, "page", "not hot")
	p.sees("#headline", "by bytes", "page", "Not relieved.")

	value[string](p, "location.hash = "+quote(longPage))
	p.sees("#commands li", "GET")
	p.sees("#advice li", "longer than 1024 bytes")
	p.lacks("#headline button")
}

func TestInTheFleetViewTheVerdictIsTheFleets(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	there := start(t, redis, "--fleet", "shop")
	send(t, there, 40, "GET", "elsewhere")
	here := start(t, redis, "--fleet", "shop", "--observe")
	p := open(t, here.AdminURL+"/#scope=fleet")
	p.sees("#verdict[data-tone=good]", "Relieved by peers.", "of its commands never reach Redis.", "At this sidecar it is not cached: observe mode.")
	p.sees(firstRow+":has([data-tone=good])", "elsewhere", "by peers")
	rig.Expect(t, "the mode here", here.Mode(), admin.ModeObserve)

	here.Eventually("the fleet's history", func() bool { return strings.Contains(here.API("GET /families?scope=fleet&since=1h"), "elsewhere") })
	p.press("#since", "Hour")
	p.sees("#headline", "of the fleet in the last hour", "elsewhere")
	p.sees("#family-rows tr", "elsewhere")
	p.press("#scope", "This sidecar")
	p.sees("#families-empty", "No key was used.")
}
