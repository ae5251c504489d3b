package dashboard

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestATokenIsAskedForKeptAndForgotten(t *testing.T) {
	t.Parallel()
	const token = "sesame-0123456789"
	s := start(t, redistest.Start(t), "--admin-token", token)
	send(t, s, 5, "GET", "private")
	p := open(t, s.AdminURL, "status of 401")
	p.sees("#unlock", "needs its admin token")
	p.lacks("#board, #switch-mode, .problem")

	p.keys("no" + kb.Enter)
	p.sees("#unlock", "refused that token")
	p.fill("#token", token)
	p.keys(kb.Enter)
	p.sees("#events li", "promoted", "private")
	p.do(chromedp.Reload())
	p.press("#keys", "Evict private")
	p.sees("#notice", "Evicted private")
	rig.Expect(t, "the token outlasts the tab", value[bool](p, `localStorage.length > 0 || document.cookie !== "" || location.href.includes("0123456789")`), false)

	p.press(".top", "Forget token")
	p.sees("#unlock")
	rig.Expect(t, "keys left in the page", value[bool](p, `document.body.textContent.includes("private")`), false)
}

func TestThePageSaysHowToSetATokenWhenRedisHasAPassword(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--requirepass", "secret")
	p := open(t, start(t, redis).AdminURL, "status of 403")
	p.sees("#alerts", "Redis asks for a password", "--admin-token-file")

	redis.Do("CONFIG", "SET", "requirepass", "")
	p.sees("#checks li", "Redis", "single")
}

func TestFailuresAreNamedAndThePageRecovers(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := start(t, redis)
	s.API(`POST /pins {"key": "old"}`)
	p := open(t, s.AdminURL)
	p.sees("#checks li", "Redis", "single")

	redis.Stop()
	p.sees("#alerts", "Redis is not reachable.", redis.Addr)
	p.sees("#checks li", "Redis", "down")

	p.allow("net::ERR_")
	s.Stop()
	p.press("#keys", "Evict old")
	p.sees("#notice", "cannot be reached", "not known")
	p.sees("#alerts", "No contact.", "What you see is from")
	rig.Expect(t, "title", value[string](p, "document.title"), "No contact · heatsink")

	// The new process gives its first event the id that the old one's had.
	redis.Restart()
	again := start(t, redis, "--admin", s.AdminAddr().String())
	again.API(`POST /pins {"key": "new"}`)
	p.sees("#events li", "pinned", "new")
	p.sees(firstRow, "new")
	p.lacks("#alerts .alert")
}

func TestTheFleetViewSumsItsSidecars(t *testing.T) {
	t.Parallel()
	redis, fleetRedis := redistest.Start(t), redistest.Start(t)
	fleet := []string{"--fleet", "shop", "--fleet-url", "redis://" + fleetRedis.Addr}
	here := start(t, redis, fleet...)
	there := start(t, redis, append(fleet, rig.Rules(t, `{match: "x", cache: false}`))...)
	send(t, there, 40, "GET", "elsewhere")
	send(t, there, 5, "SET", "written", "v")
	send(t, here, 2, "GET", "nearby")
	p := open(t, here.AdminURL)
	p.sees("#headline", "nearby")
	p.sees("#peers tr", "this one", "in step")
	p.sees("#peers tr", "other rules")

	p.press("#scope", "Fleet")
	p.sees("#headline", "of the fleet", "elsewhere", "Relieved by peers.")
	p.until(figure("load-clients") + " > 200 && " + figure("load-redis") + " > 40 && " + figure("load-kept") + " > 50")
	p.do(chromedp.Reload())
	p.sees("#load", "Load of the fleet")

	p.press(".top", "Switch to observe…")
	p.sees("#mode-dialog", "fleet shop (2 sidecars)")
	p.press("#mode-dialog", "Switch to observe")
	p.eventually("the peer to observe", func() bool { return there.Mode() == admin.ModeObserve })

	p.allow("status of 503")
	fleetRedis.Stop()
	p.sees("#keys-empty", "cannot be listed", "fleet's Redis")
	p.sees("#alerts", "Out of touch with the fleet.")
	p.press("#scope", "This sidecar")
	p.press("#keys", "Evict nearby")
	p.sees("#notice", "Evicted nearby", "at this sidecar only")
}

func TestThePageFitsANarrowScreenAndFollowsTheTheme(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t))
	long := strings.Repeat("long", 100)
	s.API(`POST /pins {"key": "` + long + `"}`)
	p := open(t, s.AdminURL)
	p.sees("#events li", long)
	p.press("main", "All figures of this sidecar")
	p.sees("#figures div", "pinned_keys", "1")
	for _, width := range []int64{1120, 860, 320} {
		p.do(chromedp.EmulateViewport(width, 700))
		p.until(`(page => page.scrollWidth <= page.clientWidth)(document.documentElement)`)
	}
	p.press("#keys", "Override… "+long)
	p.until(`(d => d.open && d.scrollWidth <= d.clientWidth)(document.getElementById("overrides-dialog"))`)
	p.keys(kb.Escape)

	const brightness = `parseInt(getComputedStyle(document.body).backgroundColor.slice("rgb(".length))`
	p.check(SetSystemTheme(p.tab, "light"))
	p.until(brightness + " > 200")
	p.check(SetSystemTheme(p.tab, "dark"))
	p.until(brightness + " < 50")
	p.press(".top", "Light theme")
	p.do(chromedp.Reload())
	p.sees("#theme", "Dark theme")
	p.until(brightness + " > 200")
}

// The modules that remember are fed by a made-up clock: each minute at first, and then each second.
func TestAWeekOfDataIsKeptInBoundedMemory(t *testing.T) {
	t.Parallel()
	p := open(t, start(t, redistest.Start(t)).AdminURL)
	kept := value[struct{ Points, Keys, Trend, Rows int }](p, `(async () => {
		const [{Timeline}, {Ranking}, {List}] = await Promise.all(["timeline", "ranking", "dom"].map(name => import("./assets/" + name + ".js")));
		const timeline = new Timeline(), ranking = new Ranking(), parent = document.createElement("ul");
		const list = new List(parent, entry => entry.id, () => ({element: document.createElement("li"), update() {}}));
		const report = key => ({key, db: 0, hot: true, reads_per_sec: 1, writes_per_sec: 0, bytes_per_sec: 0});
		const week = 7 * 86400;
		for (let at = 0; at <= week; at += at < week - 1000 ? 60 : 1) {
			timeline.add(at, {clients: 2, redis: 1});
			ranking.update([report("always"), report("once:" + at)], "ops", at);
			list.update(ranking.listed());
		}
		return {Points: timeline.times.length, Keys: ranking.listed().length, Trend: ranking.listed()[0].trend.length, Rows: parent.children.length};
	})()`)
	rig.Expect(t, "points of the chart", kept.Points, 601)
	rig.Expect(t, "points of a trend", kept.Trend, 61)
	rig.Expect(t, "keys", kept.Keys, 2)
	rig.Expect(t, "rows", kept.Rows, 2)
}
