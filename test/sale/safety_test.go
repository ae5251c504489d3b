package sale

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

var seeds = flag.Int("seeds", 2, "how many sales with mishaps to run")

// begin starts a sale that is large enough for all sidecars to have lots before it ends.
func (p *shop) begin(f rig.Fleet, mayFail bool) *crowd {
	c := p.crowd()
	c.mayFail = mayFail
	for _, s := range f {
		c.add(s.Addr, 6, false)
	}
	c.await("all sell from lots", func() bool { return inBuckets(f) })
	c.awaitMore(500)
	return c
}

// leave cuts the stock down to so many units, through a sidecar, and returns how many have been stocked in all.
func (c *crowd) leave(s *rig.Sidecar, stocked, units int) int {
	return stocked + units - redistest.Number(c.T, s.Dial().Do("GETSET", key, strconv.Itoa(units)))
}

func TestWithNoMishapExactlyAllIsSold(t *testing.T) {
	p := newShop(t, 3)
	p.stock(plenty)
	f := p.three(p.rules)
	c := p.begin(f, false)
	stocked := c.leave(f[0], plenty, 8000)
	if got := c.awaitSoldOut(); got != stocked || unitsGivenUp(f) > 0 {
		t.Errorf("%d of %d units were sold, and %d given up", got, stocked, unitsGivenUp(f))
	}
	p.awaitRow(0)
}

func TestNoMishapOversells(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			p, random := newShop(t, 3), rand.New(rand.NewPCG(seed, 0))
			rules := []string{p.rules, p.noTable}[seed%2]
			p.stock(plenty)
			p.home.Do("SET", key, strconv.Itoa(plenty))
			f, stocked := p.start(rules), plenty
			reloaded := rig.ConfigFile(t, rules)
			changing := rig.Start(t, p.Servers[0].Addr, append(p.flags(""), "--config", reloaded)...)
			reload := func(rules string) {
				if err := os.WriteFile(reloaded, []byte(rules), 0o600); err != nil {
					t.Fatal(err)
				}
				changing.Reload()
			}
			c := p.begin(f, true)
			c.add(changing.Addr, 4, true)
			var third *rig.Process
			givenUp := 0
			restart := func() {
				if third != nil {
					third.Kill()
					givenUp += givenUpIn(third.Output())
				}
				third = rig.Spawn(t, p.Servers[0].Addr, p.flags(rules)...)
				c.add(third.Addr, 4, false)
			}
			restart()

			direct := redistest.Dial(t, p.home.Addr)
			mishaps := []func(){
				restart,
				func() { reload(""); c.awaitMore(300); reload(rules) },
				func() { c.add(p.home.Addr, 1, true) },
				func() { stocked += 100; direct.Do("INCRBY", key, "100") },
				func() { stocked += plenty - redistest.Number(t, direct.Do("GETSET", key, strconv.Itoa(plenty))) },
			}
			for _, i := range random.Perm(len(mishaps)) {
				c.awaitMore(500 + random.Int64N(2000))
				if mishaps[i](); random.IntN(2) == 0 { // so that the next finds lots out again
					p.home.Do("EVAL", "for _, name in ipairs(redis.call('KEYS', 'heatsink:whole:*')) do redis.call('DEL', name) end", "1", key)
				}
			}
			stocked = c.leave(f[0], stocked, 3000)
			got := c.awaitSoldOut()
			givenUp += unitsGivenUp(append(f, changing)) + givenUpIn(third.Output())
			unknown := int(c.unknown.Load())
			if t.Logf("%d of %d units were sold, %d given up, and %d unanswered", got, stocked, givenUp, unknown); got > stocked || got+givenUp+unknown < stocked {
				t.Fail()
			}
		})
	}
}

// givenUpIn adds up the units that a sidecar's log tells of.
func givenUpIn(log string) (units int) {
	for _, match := range regexp.MustCompile(`(\d+) units were given up`).FindAllStringSubmatch(log, -1) {
		n, _ := strconv.Atoi(match[1])
		units += n
	}
	return units
}

func TestASidecarWithoutTheRuleSellsFromWhatIsLeft(t *testing.T) {
	p := newShop(t, 3)
	p.home.Do("SET", key, strconv.Itoa(plenty))
	f, unaware := p.start(p.noTable, p.noTable), p.start("")
	c := p.begin(f, false)
	c.add(unaware[0].Addr, 6, true)
	c.await("the API says why", func() bool { return givesReason(f, "another writer") })
	stocked := c.leave(f[0], plenty, 2000)
	got, givenUp := c.awaitSoldOut(), unitsGivenUp(f)
	t.Logf("%d units were given up", givenUp)
	if got+givenUp != stocked || givenUp == 0 || givenUp > 2*24*6*3 || !told(f, "units were given up") {
		t.Errorf("%d of %d units were sold, and %d given up", got, stocked, givenUp)
	}
}

func TestAnOperatorsSetIsObeyed(t *testing.T) {
	for name, test := range map[string]struct {
		direct      bool
		units, most int
	}{
		"through a sidecar":  {units: 0, most: 0},
		"direct":             {direct: true, units: 2000, most: 2000},
		"direct, and to end": {direct: true, units: 0, most: 3 * 24 * 6 * 3}, // the lots
	} {
		t.Run(name, func(t *testing.T) {
			p := newShop(t, 1)
			p.stock(plenty)
			f := p.three(p.rules)
			c, operator := p.begin(f, false), f[1].Dial()
			if test.direct {
				operator = redistest.Dial(t, p.home.Addr)
			}
			var before int
			c.between(func() {
				operator.Do("SET", key, strconv.Itoa(test.units))
				before = int(c.sold.Load())
			})
			after := c.awaitSoldOut() - before
			if t.Logf("%d units were sold after SET %d", after, test.units); after > test.most || after+unitsGivenUp(f) < test.units {
				t.Errorf("%d were given up", unitsGivenUp(f))
			}
		})
	}
}

func TestAStockThatRedisLosesIsNotSoldAgainFromItsRow(t *testing.T) {
	restart := func(p *shop) { p.home.Restart() }
	for name, test := range map[string]struct {
		rules func(*shop) string
		lose  func(*shop)
	}{
		"a restart": {func(p *shop) string { return p.rules }, restart},
		"a flush":   {func(p *shop) string { return p.rules }, func(p *shop) { p.home.Do("FLUSHALL") }},
		"a restart, and the script is no take": {func(p *shop) string {
			p.deduct = "redis.call('INCR', 'orders') " + p.deduct
			return p.rules
		}, restart},
	} {
		t.Run(name, func(t *testing.T) {
			const units = 3000
			p := newShop(t, 1)
			p.stock(units)
			f := p.three(slow(test.rules(p)))
			c := p.crowd()
			c.mayFail = true
			c.add(f[0].Addr, 6, false)
			c.add(f[1].Addr, 6, true)
			c.awaitMore(1000)
			c.stop()
			// The last sales are known only to a sidecar that then has no client.
			last := p.visit(f[2:].Addrs(), 1, 300, []string{"EVAL", p.deduct, "1", key, "1"})
			test.lose(p)

			rest := p.crowd()
			rest.mayFail = true
			redistest.Eventually(t, "the sidecar serves", func() bool {
				reply, _ := f[0].Dial().TryDo("PING")
				return reply == "+PONG\r\n"
			})
			rest.add(f[0].Addr, 6, false)
			got := int(c.sold.Load()) + last + rest.awaitSoldOut()
			if t.Logf("%d of %d units were sold", got, units); got > units || got < units*9/10 || !told(f, "Redis has lost its latest sales") {
				t.Fail()
			}
			f.Stop()
			p.awaitRow(0)
		})
	}
}

// slow keeps all sales from the row until a stop.
func slow(rules string) string { return strings.Replace(rules, "every: 1s", "every: 1h", 1) }

func TestAStockThatGoesBackInTimeIsNotSoldAgain(t *testing.T) {
	p := newShop(t, 1)
	p.stock(200)
	f := p.start(slow(p.rules), slow(p.rules))
	take := []string{"HEATSINK.TAKE", key, "1"}
	got := p.visit(f.Addrs(), 1, 25, take)
	p.home.Do("EVAL", `for _, name in ipairs(redis.call('KEYS', '*stock:7')) do redis.call('COPY', name, name, 'DB', 1) end`, "0")
	got += p.visit(f[:1].Addrs(), 1, 50, take)
	p.home.Do("SWAPDB", "0", "1")
	unaware := p.visit(f[1:].Addrs(), 1, 2, take) // that sidecar has lost nothing
	redistest.Eventually(t, "the loss is found", func() bool { return told(f, "Redis has lost its latest sales") })
	if got += p.visit(f.Addrs(), 1, 200, take); got > 200 || got+unaware < 200 {
		t.Errorf("%d of 200 units were sold, and %d before the loss was found", got, unaware)
	}
}

func TestASidecarThatKnowsOfNoSaleWaitsForThoseThatDo(t *testing.T) {
	p := newShop(t, 1)
	p.stock(100)
	f, take := p.start(slow(p.rules), slow(p.rules)), []string{"HEATSINK.TAKE", key, "1"}
	got := p.visit(f[:1].Addrs(), 1, 100, take)
	p.home.Do("FLUSHALL")
	if got += p.visit(f[1:].Addrs(), 1, 100, take); got != 100 {
		t.Errorf("%d of 100 units were sold", got)
	}
}

func TestAnIdleSidecarDoesNotUndoARestock(t *testing.T) {
	p := newShop(t, 1)
	p.stock(20)
	f, take := p.start(p.rules, p.rules), []string{"HEATSINK.TAKE", key, "1"}
	got := p.visit(f[:1].Addrs(), 1, 10, take)
	f[1].Dial().Do("INCRBY", key, "1000000")
	redistest.Eventually(t, "the row has the restock, while the sale goes on", func() bool {
		got += p.visit(f[1:].Addrs(), 1, 10, take)
		return redistest.Number(t, p.db.Text("SELECT units FROM products")) > 20
	})
	p.home.Do("FLUSHALL")
	got += p.visit(f[1:].Addrs(), 1, 1, take)
	if left := redistest.Number(t, f[0].Dial().Do(show...)); left+got > 1000020 || left+got < 999000 {
		t.Errorf("%d units are left after %d were sold", left, got)
	}
}

func TestWhereRedisRefusesWritesAScriptThatWritesNothingRuns(t *testing.T) {
	p := newShop(t, 1)
	p.stock(0)
	c := p.start(regexp.MustCompile(`(?m)^ +persist:.*$`).ReplaceAllString(p.rules, ""))[0].Dial()
	c.Do(show...)
	p.home.Do("CONFIG", "SET", "min-replicas-to-write", "1")
	if script, own := c.Do(p.take("1")...), c.Do("HEATSINK.TAKE", key, "1"); script != refused || own != refused {
		t.Errorf("got %q and %q", script, own)
	}
}

func TestASaleThatItsRowHasIsForgotten(t *testing.T) {
	p := newShop(t, 1)
	p.stock(5)
	f := p.start(p.rules)
	take := []string{"HEATSINK.TAKE", key, "1"}
	p.visit(f.Addrs(), 1, 6, take)
	p.awaitRow(0)
	redistest.Eventually(t, "the sale is no longer watched", func() bool {
		before := p.home.Calls("get")
		time.Sleep(600 * time.Millisecond)
		return p.home.Calls("get") == before
	})
	p.db.Exec("UPDATE products SET units = 30") // the next rehearsal
	p.home.Do("FLUSHALL")
	if got := p.visit(f.Addrs(), 1, 40, take); got != 30 {
		t.Errorf("%d of 30 units were sold", got)
	}
}

func TestLotsThatASidecarWithoutPersistPutsBackDoNotRaiseTheRow(t *testing.T) {
	p := newShop(t, 1)
	p.stock(plenty)
	f, other := p.start(p.rules), p.start(p.noTable)[0].Dial()
	c := p.begin(f, false)
	c.stop()
	other.Do("STRLEN", key)
	left := plenty - int(c.sold.Load())
	f.Stop()
	if p.awaitRow(left); redistest.Number(t, p.home.Do(show...)) != left {
		t.Errorf("the key has %q of %d units", p.home.Do(show...), left)
	}
}

func TestARestockDoesNotWaitForOtherSidecars(t *testing.T) {
	p := newShop(t, 1)
	p.stock(10)
	c := p.start(p.rules)[0].Dial()
	c.Do("INCRBY", key, "1")
	record := regexp.MustCompile(`heatsink:change:[^\r]*`).FindString(p.home.Do("KEYS", "heatsink:change:*"))
	p.home.Do("EVAL", `local r = cjson.decode(redis.call('GET', KEYS[1]))
		r.sale = r.sale:gsub('^(%d+ %w+ %S+) %d+', '%1 99999999999999') -- a pause that never ends
		redis.call('SET', KEYS[1], cjson.encode(r))`, "1", record)
	c.Expect("INCRBY "+key+" 1", rig.Integer(12)) // one that waited would time out
}

func TestAFoldDoesNotStartADeletedCounterFromZero(t *testing.T) {
	p := newShop(t, 1)
	p.stock(plenty)
	rules := regexp.MustCompile(`(?m)^ +(persist|take_script):.*$`).ReplaceAllString(strings.Replace(p.rules, "stock: 8", "split: 8", 1), "")
	f := p.start(rules)
	c, total := f[0].Dial(), plenty
	redistest.Eventually(t, "the key is deleted with increments in its sub-keys", func() bool {
		c.SendRaw(strings.Repeat(redistest.Encode("INCR", key), 20))
		for range 20 {
			c.Read()
			total++
		}
		return p.home.Do("EVAL", `return tonumber(redis.call('GET', KEYS[1])) < tonumber(ARGV[1]) and redis.call('DEL', KEYS[1])`, "1", key, fmt.Sprint(total)) == sold
	})
	f.Stop()
	if got := p.home.Do(show...); got != "$-1\r\n" {
		t.Errorf("the key has %q", got)
	}
}
