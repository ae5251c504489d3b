package counters

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"heatsink/internal/redis/script"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// sale is buyers who take one to three units at a time, until a take of one is refused.
type sale struct {
	sold, unknown atomic.Int64
	buyers        sync.WaitGroup
}

func (s *sale) add(t testing.TB, addr string, buyers int, take ...string) {
	t.Cleanup(s.buyers.Wait)
	for i := range buyers {
		c, random := redistest.Dial(t, addr), rand.New(rand.NewPCG(uint64(i), 0))
		s.buyers.Go(func() {
			for {
				n := 1 + random.Int64N(3)
				switch reply, err := c.TryDo(append(take[:len(take):len(take)], strconv.FormatInt(n, 10))...); {
				case err != nil:
					s.unknown.Add(n)
					return
				case reply == rig.Integer(1):
					s.sold.Add(n)
				case reply != rig.Integer(0):
					t.Errorf("a take got %q", reply)
					return
				case n == 1:
					return
				}
			}
		})
	}
}

const plenty = 1_000_000

// openBuckets takes single units from a stock of plenty until some have come from a lot, and returns what is left.
func (r *redis) openBuckets(s *rig.Sidecar, key string) (left int) {
	r.T.Helper()
	c := s.Dial()
	defer c.Close()
	left = plenty
	c.ExpectPipeline("SET "+key+" "+strconv.Itoa(left), rig.OK)
	redistest.Eventually(r.T, "a lot is out", func() bool {
		for range 37 {
			c.ExpectPipeline("HEATSINK.TAKE "+key+" 1", rig.Integer(1))
			left--
		}
		return redistest.Number(r.T, r.Owner(key).Do("GET", key)) < left
	})
	return left
}

func TestAStockIsSoldExactly(t *testing.T) {
	onBoth(t, func(r *redis) {
		t := r.T
		sidecars := []*rig.Sidecar{r.sidecar(), r.sidecar(), r.sidecar()}
		c := sidecars[0].Dial()
		for range 2 {
			r.openBuckets(sidecars[0], "stock:1")
			c.ExpectPipeline("SET stock:1 5000", rig.OK)
			var sale sale
			for _, s := range sidecars {
				sale.add(t, s.Addr, 10, "HEATSINK.TAKE", "stock:1")
			}
			if sale.buyers.Wait(); sale.sold.Load() != 5000 {
				t.Fatalf("sold %d", sale.sold.Load())
			}
			c.ExpectPipeline("GET stock:1", bulk(0))
		}
	})
}

func TestTakesAreBatchedAndComeFromBucketsOnTheOtherNodes(t *testing.T) {
	r := threeNodes(t, 0)
	s := r.sidecar()
	c := s.Dial()
	left := r.openBuckets(s, "stock:1")
	var l load
	l.add(t, s.Addr, 8, "HEATSINK.TAKE", "stock:1", "1")
	for _, node := range r.Servers {
		if node != r.Owner("stock:1") {
			r.awaitUsedSubKey(r.on(node))
		}
	}
	l.await(t, 5000)
	l.stop()
	takes := int(l.acked.Load())
	c.ExpectPipeline("GET stock:1", bulk(left-takes))
	if sent := int(s.Stats().SentByRules); 2*sent > takes {
		t.Errorf("%d takes made %d commands", takes, sent)
	}
}

func TestATakeLargerThanTheKeyGathersTheRest(t *testing.T) {
	onBoth(t, func(r *redis) {
		t, s := r.T, r.sidecar()
		c, cold := s.Dial(), r.sidecar().Dial()
		left := r.openBuckets(s, "stock:1") - 10
		cold.ExpectPipeline("HEATSINK.TAKE stock:1 10", rig.Integer(1), "GET stock:1", bulk(left), fmt.Sprint("HEATSINK.TAKE stock:1 ", left+1), rig.Integer(0))
		c.ExpectPipeline("INCRBY stock:1 5", rig.Integer(left+5))
		cold.ExpectPipeline(fmt.Sprint("HEATSINK.TAKE stock:2 ", r.openBuckets(s, "stock:2")), rig.Integer(1), "HEATSINK.TAKE stock:2 1", rig.Integer(0))
		if n := s.Stats().Counters.GivenUp; n > 0 {
			t.Errorf("%d units were given up", n)
		}
	})
}

func TestRestocksDuringASaleSellWhatWasStocked(t *testing.T) {
	r := threeNodes(t, 0)
	a, b := r.sidecar(), r.sidecar()
	c := b.Dial()
	c.ExpectPipeline("SET stock:1 "+strconv.Itoa(plenty), rig.OK)
	var sale sale
	sale.add(t, a.Addr, 10, "HEATSINK.TAKE", "stock:1")
	sale.add(t, b.Addr, 10, "HEATSINK.TAKE", "stock:1")
	stocked := plenty
	for _, units := range []int{plenty, plenty, 1000} {
		r.awaitUsedSubKey(anywhere)
		stocked += units - redistest.Number(t, c.Ask("GETSET stock:1 "+strconv.Itoa(units)))
	}
	if sale.buyers.Wait(); int(sale.sold.Load()) != stocked {
		t.Errorf("sold %d of %d", sale.sold.Load(), stocked)
	}
}

func TestACrashDuringASaleSellsNoMoreThanWasStocked(t *testing.T) {
	r := threeNodes(t, 0)
	s, p := r.sidecar(), r.process()
	c := s.Dial()
	c.ExpectPipeline("SET stock:1 "+strconv.Itoa(plenty), rig.OK)
	var sale sale
	sale.add(t, p.Addr, 10, "HEATSINK.TAKE", "stock:1")
	r.awaitUsedSubKey(anywhere)
	p.Kill()
	units := int64(plenty + 5000 - redistest.Number(t, c.Ask("GETSET stock:1 5000")))
	sale.add(t, s.Addr, 20, "HEATSINK.TAKE", "stock:1")
	sale.buyers.Wait()
	if sold, unknown := sale.sold.Load(), sale.unknown.Load(); sold > units || sold+unknown < units || unknown == 0 {
		t.Errorf("sold %d, and %d unanswered", sold, unknown)
	}
	s.Dial().ExpectPipeline("GET stock:1", bulk(0))
}

func TestTheApplicationsOwnScriptIsATake(t *testing.T) {
	r := single(t)
	sha := script.SHA([]byte(deduct))
	s := r.Start(flags(t, `rules: [{match: "stock:*", stock: 4, take_script: "`+sha+`"}]`)...)
	c := s.Dial()
	c.ExpectPipeline("SET stock:1 1000", rig.OK)
	c.Do("SCRIPT", "LOAD", deduct)
	refused := s.Stats().Counters.TakesRefused
	var sale sale
	sale.add(t, s.Addr, 5, "EVALSHA", sha, "1", "stock:1")
	sale.add(t, s.Addr, 5, "EVAL", deduct, "1", "stock:1")
	if sale.buyers.Wait(); sale.sold.Load() != 1000 || s.Stats().Counters.TakesRefused == refused {
		t.Fatalf("sold %d, with %+v", sale.sold.Load(), s.Stats().Counters)
	}
	// What is no take runs as it is.
	if got := c.Do("EVAL", deduct, "1", "stock:1", "-3"); got != rig.Integer(1) {
		t.Errorf("got %q", got)
	}
	c.ExpectPipeline("GET stock:1", bulk(3))
}

func TestTakeExplainsBadInputAndWorksInTransactions(t *testing.T) {
	onBoth(t, func(r *redis) {
		c := r.sidecar().Dial()
		c.ExpectPipeline(
			"HEATSINK.TAKE stock:none 1", rig.Integer(0), "EXISTS stock:none", rig.Integer(0),
			"HEATSINK.TAKE stock:1", "-ERR wrong number of arguments",
			"HEATSINK.TAKE stock:1 0", "-ERR the units", "HEATSINK.TAKE stock:1 -1", "-ERR the units", "HEATSINK.TAKE stock:1 1.5", "-ERR the units",
			"HEATSINK.TAKE other 1", "-ERR unknown command",
			"SET stock:1 many", rig.OK, "HEATSINK.TAKE stock:1 1", "-ERR value is not an integer",
			"LPUSH stock:2 x", rig.Integer(1), "HEATSINK.TAKE stock:2 1", "-WRONGTYPE",
			"SET stock:1 3", rig.OK,
			"MULTI", rig.OK, "heatsink.take stock:1 2", "+QUEUED", "HEATSINK.TAKE stock:1 2", "+QUEUED", "EXEC", "*2\r\n:1\r\n:0\r\n",
			"MULTI", rig.OK, "HEATSINK.TAKE stock:1 1", "+QUEUED", "HEATSINK.TAKE stock:1 x", "-ERR the units", "EXEC", "-EXECABORT",
			"GET stock:1", bulk(1))
	})
}

func TestATakeNeedsTheRightsToItsKeyAndNoOthers(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c, shop, stranger := s.Dial(), s.Dial(), s.Dial()
	c.ExpectPipeline("ACL SETUSER shop on >pw ~stock:* +@all", rig.OK, "ACL SETUSER other on >pw ~heatsink:* +@all", rig.OK)
	left := r.openBuckets(s, "stock:1")
	stranger.ExpectPipeline("AUTH other pw", rig.OK, "HEATSINK.TAKE stock:1 1", "-NOPERM", "HEATSINK.TAKE stock:1 1", "-NOPERM")
	shop.ExpectPipeline("AUTH shop pw", rig.OK, "HEATSINK.TAKE stock:1 7", rig.Integer(1), "GET stock:1", bulk(left-7))
}
