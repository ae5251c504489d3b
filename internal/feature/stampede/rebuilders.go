package stampede

import (
	"maps"
	"sync"
	"time"
)

// maxDebts bounds the debts of all connections. A further one is not noted, so its
// connection's reads can be held until the lease ends.
const maxDebts = 1 << 16

// debt is a write that may come on a connection, since it has had a nil for the key or has
// begun to write it.
type debt struct {
	batch    uint64   // of the command that caused it
	read     []string // that got the nil under lease
	until    time.Duration
	storedAt time.Duration // when a value last arrived there
	rebuilds uint64        // the entry's, which ends the debt by changing
}

func (d debt) open(e *entry, now time.Duration) bool {
	return now < d.until && d.rebuilds == e.rebuilds.Load()
}

// debts is those of one connection.
type debts struct {
	byKey     map[*entry]debt
	lastBatch uint64
}

// rebuilders is the connections that others may be waiting for.
type rebuilders struct {
	mu       sync.Mutex
	byClient map[uint64]*debts
	count    int
}

// add keeps the read of a debt that is open, and only prolongs it.
func (b *rebuilders) add(client uint64, e *entry, d debt, now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := b.byClient[client]
	if all == nil {
		all = &debts{byKey: make(map[*entry]debt)}
	}
	switch old, known := all.byKey[e]; {
	case old.open(e, now):
		d.read, d.storedAt, d.until = old.read, old.storedAt, max(old.until, d.until)
	case known:
	case b.count == maxDebts:
		return
	default:
		b.count++
	}
	d.rebuilds = e.rebuilds.Load()
	b.byClient[client], all.byKey[e], all.lastBatch = all, d, d.batch
}

func (b *rebuilders) noteStore(client uint64, e *entry, now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if all := b.byClient[client]; all != nil && all.byKey[e].open(e, now) {
		d := all.byKey[e]
		d.storedAt = now
		all.byKey[e] = d
	}
}

// owing is a connection's open debts, as they concern one key.
type owing struct {
	debt            // for that key, if here
	here, elsewhere bool
	lastBatch       uint64 // that caused any
}

func (b *rebuilders) owed(client uint64, e *entry, now time.Duration) (o owing) {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := b.byClient[client]
	if all == nil {
		return o
	}
	if d := all.byKey[e]; d.open(e, now) {
		o.debt, o.here = d, true
	}
	o.lastBatch = all.lastBatch
	for other, d := range all.byKey {
		if o.elsewhere = other != e && d.open(other, now); o.elsewhere {
			break
		}
	}
	return o
}

func (b *rebuilders) sweep(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count = 0
	for client, all := range b.byClient {
		maps.DeleteFunc(all.byKey, func(e *entry, d debt) bool { return !d.open(e, now) })
		if b.count += len(all.byKey); len(all.byKey) == 0 {
			delete(b.byClient, client)
		}
	}
}
