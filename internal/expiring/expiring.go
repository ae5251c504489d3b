// Package expiring has a bounded map whose entries expire. Any goroutine may use one.
//
// golang-lru's own expirable map starts a goroutine that never ends, and its readers
// exclude each other. Here a read shares the lock and does not allocate.
package expiring

import (
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"heatsink/internal/clock"
)

// Map holds each value for a fixed time. When it is full, the one that was put longest ago goes.
type Map[K comparable, V any] struct {
	life    time.Duration
	entries *lru.Cache[K, *entry[V]]
}

type entry[V any] struct {
	value V
	until atomic.Int64 // as clock.Now gives it
}

// New returns an empty Map. size must be positive.
func New[K comparable, V any](size int, life time.Duration) *Map[K, V] {
	entries, err := lru.New[K, *entry[V]](size)
	if err != nil {
		panic(err)
	}
	return &Map[K, V]{life, entries}
}

// Put adds or replaces a value.
func (m *Map[K, V]) Put(key K, value V) {
	e := &entry[V]{value: value}
	e.until.Store(int64(clock.Now() + m.life))
	m.entries.Add(key, e)
}

// Get returns a value that has not expired.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	if e, found := m.entries.Peek(key); found && int64(clock.Now()) < e.until.Load() {
		return e.value, true
	}
	return value, false
}

// GetShared is Get, except that only one caller misses an expired value. The others go on
// with it while that one puts the next.
func (m *Map[K, V]) GetShared(key K) (value V, ok bool) {
	e, found := m.entries.Peek(key)
	if !found {
		return value, false
	}
	now, until := clock.Now(), e.until.Load()
	return e.value, int64(now) < until || !e.until.CompareAndSwap(until, int64(now+m.life))
}
