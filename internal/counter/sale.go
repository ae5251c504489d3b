package counter

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/change"
	"heatsink/internal/clock"
	"heatsink/internal/rules"
	"heatsink/internal/script"
	"heatsink/internal/topology"
)

// A stock's row lacks its latest sales. If Redis loses the key, a load would sell those again.
// So each sidecar remembers what it last saw of the stocks that it has sold from, and watches
// for such a loss. lua/sale.lua has what they then do.

const (
	// maxSales bounds the stocks that are remembered. At the limit, any one makes room.
	maxSales = 1 << 14
	// watchEvery leaves time to find a loss and report it, within the pause that follows one.
	watchEvery = 250 * time.Millisecond
	// A stock is remembered until its row has its sales, and at most for persistedMemory. Without
	// persist that is not known, and it is remembered for loadedMemory after its last sale.
	persistedMemory = 10 * time.Minute
	loadedMemory    = time.Minute
)

// sale is how far Redis had come with a stock.
type sale struct {
	id    string
	count int64
}

type memory struct {
	sale
	left              int64
	soldAt, checkedAt time.Duration
}

type sales struct {
	mu       sync.Mutex
	byKey    map[key]memory
	watching map[group]bool // those that Redis is being asked about
}

// group is keys that Redis loses together.
type group struct {
	db   int
	node string
}

// watched reports whether a key is a stock that comes back from an origin.
func watched(p *rules.Policy, k key) bool {
	return p.Stock > 0 && p.Load != nil && p.Binds(k.db, []byte(k.name))
}

func memoryOf(p *rules.Policy) time.Duration {
	if p.Persist != nil {
		return persistedMemory
	}
	return loadedMemory
}

// saleArgs are those of checkSale, from newID on.
func (l ledger) saleArgs() []string {
	l.sales.mu.Lock()
	defer l.sales.mu.Unlock()
	m := l.sales.byKey[l.key]
	return []string{newID(), script.Millis(2 * loadedMemory), m.id, itoa(m.count), itoa(m.left)}
}

// note takes the units that are left, and whether this sidecar has just sold some.
func (s *sales) note(k key, now sale, left int64, sold bool) {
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
		m.soldAt, m.checkedAt = clock.Now(), clock.Now()
	}
	if s.byKey == nil {
		s.byKey, s.watching = make(map[key]memory), make(map[group]bool)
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
	l.cfg.Changed(l.key.db, l.key.name, l.policy)
	l.warn(l.key, fmt.Sprintf("Redis has lost its latest sales; %d units that had left the stock are taken off again", units))
}

// guardSales is for a write that must run on its own path. It is held up by a loss, and
// what it has sold is known just after its reply.
func (c *Counters) guardSales(call rules.Call) {
	var stocks []key
	var checked []<-chan struct{}
	for _, k := range call.Keys() {
		if k.Written && watched(k.Policy, keyOf(k)) {
			stocks, checked = append(stocks, keyOf(k)), append(checked, c.checks.Add(keyOf(k), false))
		}
	}
	for _, done := range checked {
		<-done
	}
	if len(stocks) > 0 {
		call.After(func() {
			for _, k := range stocks {
				c.checks.Add(k, true)
			}
		})
	}
}

// runCheck may fail: the client's own command then most likely does too.
func (c *Counters) runCheck(k key, afterSales []bool) {
	_, _ = c.ledger(k).take(taking{sells: slices.Contains(afterSales, true)})
}

// watchSales asks each node about its own stocks, so that one that hangs holds up no other's.
func (c *Counters) watchSales(ctx context.Context) {
	for running := true; running; {
		running = clock.Sleep(ctx, watchEvery) // a stop has a last look
		for g, stocks := range c.sales.startWatch(c.cfg.Topology.Map()) {
			c.workers.Go(func() {
				c.watch(stocks)
				c.sales.mu.Lock()
				defer c.sales.mu.Unlock()
				delete(c.sales.watching, g)
			})
		}
	}
}

func (s *sales) startWatch(m *topology.Map) map[group]map[key]memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	groups := make(map[group]map[key]memory)
	for k, remembered := range s.byKey {
		g := group{db: k.db}
		if shard := m.Shard(topology.Slot([]byte(k.name))); shard != nil {
			g.node = shard.Primary.Address
		}
		if s.watching[g] {
			continue
		}
		if groups[g] == nil {
			groups[g] = make(map[key]memory)
		}
		groups[g][k] = remembered
	}
	for g := range groups {
		s.watching[g] = true
	}
	return groups
}

// watch reads two sales for all of a node's. A return in time hits the one that was used last.
// A loss of all hits the one that was used first too, even if a take has since mended the other.
func (c *Counters) watch(stocks map[key]memory) {
	keys := slices.SortedFunc(maps.Keys(stocks), func(a, b key) int { return cmp.Compare(stocks[a].soldAt, stocks[b].soldAt) })
	ends := slices.Compact([]key{keys[0], keys[len(keys)-1]})
	var lost bool
	for _, k := range ends {
		now, _, err := c.ledger(k).readSale()
		if err != nil {
			return
		}
		lost = lost || now.lacks(stocks[k].sale)
	}
	now := clock.Now()
	keys = slices.DeleteFunc(keys, func(k key) bool {
		m, p := stocks[k], c.policyOf(k)
		return !lost && watched(p, k) && now-m.soldAt < memoryOf(p) && (p.Persist == nil || now-m.checkedAt < p.Persist.Every+watchEvery)
	})
	_ = eachKey(keys, func(k key) error {
		c.ledger(k).review(stocks[k])
		return nil
	})
}

func (s sale) lacks(seen sale) bool { return s.id != seen.id || s.count < seen.count }

// readSale also reports whether the row is known to have all that was sold.
func (l ledger) readSale() (s sale, written bool, err error) {
	var text, version string
	if k := l.changeKey(); change.Persisted(k.Policy, k.DB, []byte(k.Name)) {
		text, written, err = k.Sale(l.runner)
	} else {
		var replies [][]byte
		if replies, err = l.runner.Do([]string{"GET", l.key.saleName()}); err == nil {
			_, value := redcon.ReadNextRESP(replies[0])
			text, err = value.String(), script.RefusalIn(replies[0])
		}
	}
	_, _ = fmt.Sscan(text, &version, &s.id, &s.count) // one that is not there lacks all
	return s, written, err
}

// needsWatching reports a loss if there has been one.
func (l ledger) needsWatching(m memory) bool {
	if !watched(l.policy, l.key) {
		return false
	}
	now, written, err := l.readSale()
	old := clock.Now()-m.soldAt >= memoryOf(l.policy)
	switch {
	case err != nil:
		return true
	case !now.lacks(m.sale):
		return !written && !old
	case old && l.policy.Persist == nil:
		return false
	}
	found, refusal := l.cfg.Load(l.key.db, l.key.name, l.policy, nil)
	if found {
		_, _, _ = l.takeOnce(taking{}) // or else the next watch does
	}
	return found || refusal != nil
}

// review forgets a stock that needs no more watching.
func (l ledger) review(m memory) {
	forget := !l.needsWatching(m)
	l.sales.mu.Lock()
	defer l.sales.mu.Unlock()
	if current, known := l.sales.byKey[l.key]; forget && current.soldAt == m.soldAt {
		delete(l.sales.byKey, l.key)
	} else if known {
		current.checkedAt = clock.Now()
		l.sales.byKey[l.key] = current
	}
}
