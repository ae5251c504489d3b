package counter

import (
	"fmt"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// A stock's row lacks its latest sales. If Redis loses the key, a load would sell those again.
// So each sidecar remembers what it last saw of the stocks that it has sold from, and watches
// for such a loss. lua/sale.lua has what they then do.

const (
	// maxSales bounds the stocks that are remembered. At the limit, any one makes room.
	maxSales = 1 << 14
	// watchEvery leaves time to find a loss and report it, within the pause that follows one.
	watchEvery = 150 * time.Millisecond
	// A stock is remembered until its row has its sales, and at most for persistedMemory. Without
	// persist that is not known, and it is remembered for loadedMemory after its last sale.
	// SALE_LIFE in package change must be longer.
	persistedMemory = 10 * time.Minute
	loadedMemory    = time.Minute
)

// sale is how far Redis had come with this sidecar's scripts on a stock.
type sale struct {
	id    string
	count int64
}

type memory struct {
	sale
	left              int64
	soldAt, checkedAt time.Duration
	batch             int64 // of changes: once that is written, so are its sales; 0 until it is known
}

type sales struct {
	caller string // this sidecar, in each sale

	mu       sync.Mutex
	byKey    map[dbkey.Key]memory
	watching map[group]bool // those that Redis is being asked about
}

// group is keys that Redis loses together.
type group struct {
	db   int
	node string
}

// watched reports whether a key is a stock that comes back from an origin.
func watched(p *rules.Policy, k dbkey.Key) bool {
	return p.Stock > 0 && p.Loads(k.DB, []byte(k.Name))
}

func memoryOf(p *rules.Policy) time.Duration {
	if p.Persist != nil {
		return persistedMemory
	}
	return loadedMemory
}

// saleArgs are those of checkSale, from newID on.
func (l ledger) saleArgs() [6]string {
	l.sales.mu.Lock()
	defer l.sales.mu.Unlock()
	m := l.sales.byKey[l.key]
	return [6]string{newID(), script.Millis(2 * loadedMemory), l.sales.caller, m.id, itoa(m.count), itoa(m.left)}
}

// note takes the units that are left, and whether this sidecar has just sold some.
func (s *sales) note(k dbkey.Key, now sale, left int64, sold bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, known := s.byKey[k]
	if !known && !sold {
		return
	}
	if m.id != now.id || m.count <= now.count {
		m.sale, m.left = now, left
	} else if sold { // another scope's reply has overtaken this one
		m.left = min(m.left, left)
	}
	if sold {
		m.soldAt, m.checkedAt, m.batch = clock.Now(), clock.Now(), 0
	}
	for other := range s.byKey {
		if known || len(s.byKey) < maxSales {
			break
		}
		delete(s.byKey, other)
	}
	s.byKey[k] = m
}

func (l ledger) reportLoss(units int64) {
	l.counts.corrected.Add(uint64(units))
	l.cfg.Changed(l.key, l.policy)
	l.warn(l.key, fmt.Sprintf("Redis has lost its latest sales; %d units that had left the stock are taken off again", units))
}

// guardSales is for a write that must run on its own path. Unless it only adds, it is held up by a loss, and
// what it has sold is known just after its reply.
func (c *Counters) guardSales(call *feature.Call) {
	var stocks []dbkey.Key
	var checked []<-chan struct{}
	for _, k := range call.Keys {
		if k.Written && watched(k.Policy, k.ID()) {
			stocks, checked = append(stocks, k.ID()), append(checked, c.checks.Add(k.ID(), check{before: !onlyAdds(call)}))
		}
	}
	for _, done := range checked {
		<-done
	}
	if len(stocks) > 0 {
		call.After = append(call.After, func() {
			for _, k := range stocks {
				c.checks.Add(k, check{after: true})
			}
		})
	}
}

// onlyAdds reports whether a write has the same effect before and after a stock is taken down.
func onlyAdds(call *feature.Call) bool {
	kind := call.Spec.Increment
	_, amount, ok := kind.Parse(call.Args)
	return ok && kind.Delta(amount) >= 0
}

// check says whether units may be sold just after it, or have been just before.
type check struct{ before, after bool }

// runCheck may fail: the client's own command then most likely does too.
func (c *Counters) runCheck(k dbkey.Key, checks []check) {
	t := taking{atOnce: true}
	for _, check := range checks {
		t.atOnce, t.sells = t.atOnce && !check.before, t.sells || check.after
	}
	_, _ = c.ledger(k).take(t)
}
