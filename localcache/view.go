package localcache

import (
	"bytes"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

// View is the part of the cache that one scope sees, for as long as one tracking
// connection lives. No entry is ever seen through another View.
type View struct {
	cache *Cache
	salt  uint64

	closed, used atomic.Bool
	synced       atomic.Uint64 // a count of hand-overs
	heardUpTo    atomic.Int64  // a time; every change before it has been announced

	mu         sync.Mutex
	filling    map[uint64]*Fill // the latest for each entry id
	underWay   int              // at most maxFilling
	unreported []*usage
}

// NewView returns an empty View.
func (c *Cache) NewView() *View {
	return &View{cache: c, salt: c.views.Add(1) * spread, filling: make(map[uint64]*Fill)}
}

// Close ends all of the View's entries, and those still being filled.
func (v *View) Close() { v.closed.Store(true) }

// Get returns the good entry for request, or nil. If it Reflects so many hand-overs,
// ready is true. If not, it will once the View is Synced.
func (v *View) Get(request []byte, handOvers uint64, now time.Duration) (e *Entry, ready bool) {
	if e = v.Last(request, now); e == nil {
		return nil, false
	}
	if ready = e.reflects(handOvers); now >= e.expiresAt || !e.current() || !ready && !e.tracked {
		return nil, false
	}
	return e, ready
}

// Last returns the entry for request, good or not, or nil.
func (v *View) Last(request []byte, now time.Duration) *Entry {
	if e := v.cache.find(v.id(request), now); e != nil && e.view == v && bytes.Equal(e.request, request) {
		return e
	}
	return nil
}

// Used reports whether the View has ever had an entry.
func (v *View) Used() bool { return v.used.Load() }

func (v *View) id(request []byte) uint64 { return maphash.Bytes(v.cache.seed, request) ^ v.salt }
