package dashboard

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"heatsink/internal/control/insight"
	"heatsink/internal/testutil/rig"
)

const secret = "s3cret-value"

// peakIsDrawn waits until the upper half of the chart has the violet of a peak.
func (p *page) peakIsDrawn() {
	p.t.Helper()
	p.until(chartHas("0, 0, c.width, c.height / 2", "a > 100 && r > g + 30 && b > r + 30"))
}

// spike is a hot hash that two clients read, many cold keys of one family, and a big value.
func spike(t *testing.T, s *rig.Sidecar) {
	web, job := s.Client("CLIENT SETNAME web"), s.Client("CLIENT SETNAME <b>job</b>")
	web.Do("HSET", "cart:7", "item", secret)
	job.Do("SET", "catalog", strings.Repeat(secret, 2<<20/len(secret)))
	for round := range 50 {
		rig.Must(t, pipeline(web, 75, same("HGETALL", "cart:7")))
		rig.Must(t, pipeline(job, 25, same("HGET", "cart:7", "item")))
		rig.Must(t, pipeline(job, 300, func(i int) []string { return []string{"GET", fmt.Sprintf("sku:%d:price", 300*round+i)} }))
	}
}

// showsAbout checks the number in the first element that matches.
func (p *page) showsAbout(selector string, want, within float64) {
	p.t.Helper()
	if got := value[float64](p, `parseFloat(`+all(selector)+`[0].innerText.replaceAll(",", ""))`); math.Abs(got-want) > within {
		p.t.Errorf("%s: got %v, want %v within %v", selector, got, want, within)
	}
}

func TestASpikeIsExplainedAfterARestart(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, r *rig.Redis) {
		flags := rig.EasilyHot("--state-dir", t.TempDir())
		s := r.Start(flags...)
		spike(t, s)
		s.Stop()
		s = r.Start(flags...)
		var key insight.KeyReport
		s.DecodeAPI("GET /key?name=cart:7&since=1h", &key)

		p := open(t, s.AdminURL)
		peak := value[string](p, fmt.Sprintf(`Math.round(%v).toLocaleString("en")`, key.PeakOpsPerSec))
		minute := value[string](p, fmt.Sprintf(`new Date(%d).toTimeString().slice(0, 5)`, key.PeakAt.UnixMilli()))
		p.sees("#spike", "cart:7 peaked at "+peak+" commands a second", minute)
		p.peakIsDrawn()

		p.press("#spike", "Show that time")
		p.sees("#headline", "Hottest key from", "cart:7", "Peak of", "Relieved.")
		p.sees("#family-rows tr:first-child", "sku:*:price", "GET 100%", "<b>job</b> 100%")
		p.showsAbout(`#family-rows [data-column="Share"]`, 75, 5)
		p.showsAbout(`#family-rows [data-column="Keys"]`, 15_000, 3000)
		p.sees("#big li", "catalog", "2.0 MiB", "SET by <b>job</b>")
		p.sees("#advice li", "catalog", "One SET moved 2.0 MiB")

		p.press("#keys", "cart:7")
		p.sees("#command-rows li:first-child", "HGETALL", "kept off Redis")
		p.showsAbout("#command-rows .number", 75, 5)
		p.sees("#client-rows li:first-child", "web", "127.0.0.1:", "user default", "HGETALL\u00a0100%")
		p.showsAbout("#client-rows .number", 75, 5)
		p.sees("#client-rows li:last-child", "<b>job</b>", "HGET\u00a0100%")
		p.sees("#facts", "cart:*", peak+"/s", fmt.Sprint(key.ReplyBytes.Max, " B"))
		p.peakIsDrawn()
		rig.Expect(t, "a value on the page", value[bool](p, `document.body.textContent.includes("`+secret+`")`), false)
		p.do(chromedp.EmulateViewport(320, 640))
		rig.Expect(t, "collisions on the key's page", value[string](p, collisions), "")

		value[bool](p, "(history.back(), true)")
		p.sees("#big li", "catalog")
		p.sees("#family-rows tr", "sku:*:price")
		rig.Expect(t, "collisions in the range", value[string](p, collisions), "")
		p.enter("#big", "catalog")
		p.sees("#headline", "Key from", "catalog")
		p.until(`document.activeElement.id === "headline-title"`)
	})
}
