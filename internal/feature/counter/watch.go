package counter

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/feature/change"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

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

func (s *sales) startWatch(m *topology.Map) map[group]map[dbkey.Key]memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	groups := make(map[group]map[dbkey.Key]memory)
	for k, remembered := range s.byKey {
		g := group{db: k.DB}
		if shard := m.Shard(k.Slot()); shard != nil {
			g.node = shard.Primary.Address
		}
		if s.watching[g] {
			continue
		}
		if groups[g] == nil {
			groups[g] = make(map[dbkey.Key]memory)
		}
		groups[g][k] = remembered
	}
	for g := range groups {
		s.watching[g] = true
	}
	return groups
}

// watch reviews two stocks for all of a node's. A return in time hits the one that was used last.
// A loss of all hits the one that was used first too, even if a take has since mended the other.
// The rest are reviewed after a loss, and when they may be forgotten.
func (c *Counters) watch(stocks map[dbkey.Key]memory) {
	keys := slices.SortedFunc(maps.Keys(stocks), func(a, b dbkey.Key) int { return cmp.Compare(stocks[a].soldAt, stocks[b].soldAt) })
	var lost bool
	for _, k := range slices.Compact([]dbkey.Key{keys[0], keys[len(keys)-1]}) {
		// While it sells, its takes do that. Without persist, no other sidecar waits for the finding.
		l, m := c.ledger(k), stocks[k]
		if now := clock.Now(); now-m.soldAt >= watchEvery && (l.policy.Persist != nil || now-m.checkedAt >= min((now-m.soldAt)/4, time.Second)) {
			lost = l.review(m) || lost
		}
		delete(stocks, k)
	}
	maps.DeleteFunc(stocks, func(k dbkey.Key, m memory) bool {
		p, now := c.policyOf(k), clock.Now()
		return !lost && watched(p, k) && now-m.soldAt < memoryOf(p) && (p.Persist == nil || now-m.checkedAt < p.Persist.Every+time.Second)
	})
	_ = sideBySide(slices.Collect(maps.Keys(stocks)), func(k dbkey.Key) error {
		c.ledger(k).review(stocks[k])
		return nil
	})
}

// review reports a loss, and whether there was one. Otherwise it brings the memory of a stock up to date, as
// for a restock elsewhere, or ends it.
func (l ledger) review(m memory) (lost bool) {
	forget := !watched(l.policy, l.key)
	if !forget {
		now, err := l.readSale(m)
		if err != nil {
			return false
		}
		old := clock.Now()-m.soldAt >= memoryOf(l.policy)
		if lost = now.id != m.id || now.count < m.count; lost && !old && l.mend() {
			return true
		}
		forget = lost || old || now.written
		m.left, m.batch, m.checkedAt = now.left, cmp.Or(m.batch, now.batch), clock.Now()
	}
	l.sales.mu.Lock()
	defer l.sales.mu.Unlock()
	switch current, known := l.sales.byKey[l.key]; {
	case !known || current.sale != m.sale || current.soldAt != m.soldAt: // it has been used since
	case forget:
		delete(l.sales.byKey, l.key)
	default:
		l.sales.byKey[l.key] = m
	}
	return lost
}

// mend loads a stock that was lost and takes it down, or leaves that to the next watch. It reports whether the stock may exist.
func (l ledger) mend() bool {
	found, refusal := l.cfg.Load(l.key, l.policy, nil)
	if found {
		_, _, _ = l.takeOnce(taking{})
	}
	return found || refusal != nil
}

// saleNow is what Redis has of a stock that is remembered.
type saleNow struct {
	sale
	left    int64
	batch   int64 // the latest that the row lacks
	written bool  // the row has this sidecar's sales
}

// readSale reads the key first, so that what it has is from before any loss that the sale does not show.
func (l ledger) readSale(m memory) (saleNow, error) {
	k := l.changeKey()
	persisted, name := k.Persisted(), saleName(l.key)
	if persisted {
		name = k.RecordName()
	}
	replies, err := l.runner.Do([]string{"GET", k.Name}, []string{"GET", name})
	if err == nil {
		err = script.RefusalIn(replies[1])
	}
	if err != nil {
		return saleNow{}, err
	}
	now := saleNow{left: m.left}
	if left, found, ok := unitsIn(replies[0]); found && ok {
		now.left = left
	}
	_, value := redcon.ReadNextRESP(replies[1])
	text := value.String()
	if persisted {
		stock := change.ParseStock(value.Data)
		if text = stock.Sale; !stock.Lent || clock.Now()-m.soldAt > l.policy.Persist.Every+time.Second { // or else sales of its lot are in no batch yet
			now.batch = stock.Latest
		}
		now.written = stock.Latest == 0 && !stock.Lent || m.batch > 0 && stock.Settled >= m.batch
	}
	now.sale = parseSale(text, l.sales.caller, m.count)
	return now, nil
}

// maxCounts is as in lua/sale.lua.
const maxCounts = 4096

// parseSale reads what lua/sale.lua has written. A caller that a full list has dropped keeps the count that it knew.
func parseSale(text, caller string, known int64) sale {
	fields := strings.SplitN(text, " ", 6)
	if len(fields) < 6 {
		return sale{}
	}
	_, mine, listed := strings.Cut(" "+fields[5], " "+caller+"=")
	if !listed && len(fields[5]) >= maxCounts-1 {
		return sale{fields[1], known}
	}
	mine, _, _ = strings.Cut(mine, " ")
	count, _ := resp.ParseInt([]byte(mine))
	return sale{fields[1], count}
}
