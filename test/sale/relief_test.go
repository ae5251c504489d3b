package sale

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const plenty = 10_000_000

var show = []string{"GET", key}

// atBest fails only if three measurements do. A machine that stalls makes for small batches, and for more upkeep.
func atBest(t *testing.T, what string, measure func() (figures string, good bool)) {
	t.Helper()
	for range 3 {
		figures, good := measure()
		if t.Logf("%s: %s", what, figures); good {
			return
		}
	}
	t.Errorf("%s costs too much", what)
}

// upkeepSince returns the commands that three sidecars send however few the takes, for the time by which
// a slow machine has made a measurement last over a second.
func upkeepSince(began time.Time) int {
	return int(400 * max(time.Since(began)-time.Second, 0).Seconds())
}

func TestAPageThatShowsTheStockCostsWhatItDoesWithNoRule(t *testing.T) {
	p := newShop(t, 3)
	take := p.take("1")
	busiest := func(f rig.Fleet, clients, pages int) float64 {
		p.visit(f.Addrs(), clients, 100/clients, show, take)
		return float64(slices.Max(p.CommandsDuring(func() {
			if got := p.visit(f.Addrs(), clients, pages, show, take); got != 3*clients*pages {
				t.Errorf("%d units were sold", got)
			}
		})))
	}
	compare := func(what string, f rig.Fleet, clients, pages int, plain float64) {
		atBest(t, what, func() (string, bool) {
			ratio := busiest(f, clients, pages) / plain
			return fmt.Sprintf("%.2f times the commands with no rule", ratio), ratio <= 1.1
		})
	}
	p.stock(plenty)
	p.home.Do("SET", key, "10000000")
	plain := p.three("")
	crowded, alone := busiest(plain, 16, 40), busiest(plain, 1, 250)
	plain.Stop()

	f := p.three(p.rules)
	compare("the flash sale", f, 16, 40, crowded)
	if !givesReason(f, "would cost Redis more than it saves") {
		t.Error("the API does not say why the stock is not in buckets")
	}
	f.SwitchTo(admin.ModeObserve)
	compare("the same in observe mode", f, 16, 40, crowded)
	take = []string{"HEATSINK.TAKE", key, "1"}
	compare("the same with HEATSINK.TAKE, in observe mode", f, 16, 40, crowded)
	f.Stop()

	f, take = p.three(p.noTable), p.take("1")
	compare("without a table", f, 16, 40, crowded)
	compare("without a table, and one client at each sidecar", f, 1, 250, alone)
	f.SwitchTo(admin.ModeObserve)
	compare("without a table, in observe mode", f, 1, 250, alone)
}

func TestTakesAloneAreSpreadUntilPagesShowTheStock(t *testing.T) {
	p := newShop(t, 3)
	p.stock(plenty)
	f, taken := p.three(p.rules), 0
	redistest.Eventually(t, "the stock is in buckets", func() bool {
		taken += p.visit(f.Addrs(), 8, 20, p.take("1"))
		return inBuckets(f)
	})
	atBest(t, "9,600 takes", func() (string, bool) {
		began := time.Now()
		each := p.CommandsDuring(func() { taken += p.visit(f.Addrs(), 8, 400, p.take("1")) })
		figures := fmt.Sprint("commands by node: ", each)
		each[slices.Index(p.Servers, p.home)] -= upkeepSince(began)
		return figures, 2*slices.Max(each) <= sum(each) && sum(each) <= 3*9600
	})
	if got := redistest.Number(t, f[0].Dial().Do(show...)); got != plenty-taken {
		t.Errorf("%d are left after %d were taken", got, taken)
	}

	redistest.Eventually(t, "the buckets step aside", func() bool {
		taken += p.visit(f.Addrs(), 8, 20, show, p.take("1"))
		return givesReason(f, "would cost Redis more than it saves") && p.home.Do("KEYS", "heatsink:counter:*") == "*0\r\n"
	})
	p.awaitRow(plenty - taken)
	if unitsGivenUp(f) > 0 {
		t.Errorf("%d units were given up", unitsGivenUp(f))
	}
}

func TestSoldOutIsAnsweredLocallyUntilTheKeyChanges(t *testing.T) {
	p := newShop(t, 3)
	p.stock(480)
	f := p.three(p.rules)
	if got := p.visit(f.Addrs(), 4, 80, p.take("1")); got != 480 {
		t.Fatalf("%d of 480 units were sold", got)
	}
	p.awaitRow(0)
	for _, take := range [][]string{p.take("1"), {"HEATSINK.TAKE", key, "1"}} {
		atBest(t, take[0], func() (string, bool) {
			const takes = 6000
			began := time.Now()
			all := sum(p.CommandsDuring(func() {
				if got := p.visit(f.Addrs(), 4, takes/12, take); got > 0 {
					t.Errorf("%d more were sold", got)
				}
			}))
			return fmt.Sprintf("%d commands for %d takes", all, takes), 20*(all-upkeepSince(began)) <= takes
		})
	}

	c := f[0].Dial()
	c.Do("INCRBY", key, "1")
	if first, second := c.Do(p.take("1")...), c.Do(p.take("1")...); first != sold || second != refused {
		t.Errorf("after a restock of one, takes got %q and %q", first, second)
	}
	p.visit(f.Addrs(), 1, 100, p.take("1"))
	p.home.Do("INCRBY", key, "1")
	redistest.Eventually(t, "a direct restock is sold", func() bool { return c.Do(p.take("1")...) == sold })
}

func TestASplitHashThatEachPageReadsCostsWhatItDoesWithNoRule(t *testing.T) {
	p := newShop(t, 3)
	// With one client at each sidecar, nothing is merged by chance.
	count, read := []string{"HINCRBY", "post:1", "views", "1"}, []string{"HGETALL", "post:1"}
	busiest := func(f rig.Fleet) int {
		p.visit(f.Addrs(), 1, 200, count, read)
		return slices.Max(p.CommandsDuring(func() { p.visit(f.Addrs(), 1, 250, count, read) }))
	}
	plain := busiest(p.three(""))
	f := p.three(`rules: [{match: "post:*", split: 8}]`)
	redistest.Eventually(t, "increments alone are split", func() bool {
		p.visit(f.Addrs(), 4, 20, count)
		return inBuckets(f)
	})
	atBest(t, "the page", func() (string, bool) {
		ratio := float64(busiest(f)) / float64(plain)
		return fmt.Sprintf("%.2f times the commands with no rule", ratio), ratio <= 1.2
	})
	if !givesReason(f, "would cost Redis more than it saves") {
		t.Error("the API does not say why the key is not split")
	}
}
