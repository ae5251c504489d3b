package persist

import (
	"fmt"
	"slices"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestSalesOutlastTheStockAndItsRecord(t *testing.T) {
	w := onSQLite(t)
	w.db.Exec("UPDATE posts SET views = 1000000")
	s := w.start(views(never) + "    stock: 4\n    max_age: 1m\n")
	c, control, left, inLots := s.Dial(), redistest.Dial(t, w.Addr), 1_000_000, 0
	const evict = `local lent = ARGV[1] - redis.call('GET', 'views:1')
		if lent > 0 then redis.call('DEL', 'views:1', unpack(redis.call('KEYS', 'heatsink:change:*'))) end
		return lent`
	w.await("they are evicted while a lot is out", func() bool {
		c.RunPipeline(slices.Repeat([]string{"HEATSINK.TAKE views:1 1"}, 20)...)
		left -= 20
		inLots = redistest.Number(t, control.Do("EVAL", evict, "0", fmt.Sprint(left)))
		return inLots > 0
	})
	w.await("the loss is found", func() bool { return s.Logs.FilterMessageSnippet("Redis has lost its latest sales").Len() > 0 })
	s.Stop()
	if got := w.column("views", 1); got != fmt.Sprint(left) && got != fmt.Sprint(left-inLots) { // if the epoch ended before the load
		t.Errorf("the row has %s of %d units, with %d in a lot", got, left, inLots)
	}
}

// A volatile-* policy evicts any key with a TTL. The row has every sale by then, so only the lots and the sale are in the record.
func TestAnEvictedStockLosesNoUnitAndLeavesNoRecord(t *testing.T) {
	w := onSQLite(t)
	w.db.Exec("UPDATE posts SET views = 1000000")
	rule := views("every: 50ms, repair: 1s") + "    stock: 4\n    max_age: 1m\n"
	s := w.start(rule)
	c, control, left := s.Dial(), redistest.Dial(t, w.Addr), 1_000_000
	sell := func() {
		c.RunPipeline(slices.Repeat([]string{"HEATSINK.TAKE views:1 1"}, 20)...)
		left -= 20
	}
	const record = "local name = redis.call('KEYS', 'heatsink:change:*')[1] local r = cjson.decode(redis.call('GET', name)) "
	const evict = record + `if r.batches[1] then return -1 elseif not r.lent then return 0 end
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if redis.call('PTTL', key) >= 0 and not key:find('heatsink:persist:') then redis.call('DEL', key) end
		end
		return 1`
	w.await("it is evicted while a lot is out", func() bool {
		w.Ask("PERSIST views:1")
		if sell(); redistest.Number(t, w.Ask("GET views:1")) == left {
			return false
		}
		w.Ask("EXPIRE views:1 3600")
		sell()
		evicted := -1
		w.await("the row has all that the record has", func() bool {
			evicted = redistest.Number(t, control.Do("EVAL", evict, "0"))
			return evicted >= 0
		})
		return evicted == 1
	})
	sell()
	w.await("the lots are back", func() bool { return control.Do("EVAL", record+"return r.lent", "0") == "$-1\r\n" })
	if got := redistest.Number(t, c.Do("GET", "views:1")); got != left {
		t.Errorf("the key has %d of %d units", got, left)
	}
	w.awaitColumn("views", 1, left)
	if said := s.Logs.FilterMessageSnippet("stock:").All(); len(said) > 0 {
		t.Errorf("the sidecar says: %s", said[0].Message)
	}

	// A sidecar may remember a take that changed nothing. It would take the end of the sale for a loss, and undo a restock.
	const age = record + `r.agreed, r.saved = r.agreed - 720000, r.saved - 720000
		return redis.call('SET', name, cjson.encode(r), 'KEEPTTL')`
	ttl := func() int {
		return redistest.Number(t, control.Do("EVAL", record+"return redis.call('PTTL', name)", "0"))
	}
	w.awaitNoMarks()
	control.Do("EVAL", age, "0")
	c.RunPipeline("MULTI", "HEATSINK.TAKE views:1 2000000", "EXEC")
	w.Ask("DEL views:1")
	w.await("a repair pass finds it gone", func() bool { return control.Do("EVAL", record+"return r.gone", "0") == ":1\r\n" })
	if ttl() != -1 {
		t.Fatal("the sale has ended just after a take")
	}
	s.Stop() // since its memory cannot be aged
	control.Do("EVAL", age, "0")
	w.start(rule)
	w.await("the record is to expire", func() bool { return ttl() > 0 })
}
