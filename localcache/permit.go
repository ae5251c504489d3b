package localcache

import (
	"math"
	"sync/atomic"
	"time"
)

// Permits remembers what Redis has lately accepted from one scope, where entries do not show it: a
// transaction, or a read of several keys, since an ACL with selectors can allow each and refuse them together.
// A permit may push out an older one, whose command then goes to Redis once more. The zero value is empty.
type Permits [1 << 8][4]atomic.Pointer[Permit]

// Permit is one such command.
type Permit struct {
	table       *Permits
	keys, epoch uint64
	at          time.Duration
}

// Permitted returns the date of the latest permit for a command. keys is a hash of what it is about.
func (c *Cache) Permitted(table *Permits, keys uint64) (at time.Duration, ok bool) {
	p := table.slot(keys).Load()
	if p == nil || p.keys != keys || p.epoch != c.epoch.Load() {
		return 0, false
	}
	return p.at, true
}

// AskPermit is called before such a command is sent, with the date that its permit is
// to have. It returns nil while the ACL may be changing.
func (c *Cache) AskPermit(table *Permits, keys uint64, at time.Duration) *Permit {
	p := &Permit{table: table, keys: keys, epoch: c.epoch.Load(), at: at}
	if c.writesAll.Load() > 0 { // after the epoch is noted, since BeginWriteAll raises this first
		return nil
	}
	return p
}

// Grant is called when Redis has accepted the command.
func (p *Permit) Grant() { p.table.slot(p.keys).Store(p) }

// slot returns where the permit for keys is, or else where it would go.
func (t *Permits) slot(keys uint64) (best *atomic.Pointer[Permit]) {
	bucket, oldest := &t[keys%uint64(len(t))], time.Duration(math.MaxInt64)
	for i := range bucket {
		p := bucket[i].Load()
		if p == nil || p.keys == keys {
			return &bucket[i]
		}
		if p.at <= oldest {
			best, oldest = &bucket[i], p.at
		}
	}
	return best
}
