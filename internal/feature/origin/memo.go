package origin

import (
	"sync"
	"time"
)

const (
	// maxMemos bounds a memo, which is emptied when it is full. Its keys come
	// from the rules, so only many reloads get there.
	maxMemos = 1024
	// memoLifetime lets a changed table or grant be noticed.
	memoLifetime = time.Minute
)

// memo holds what has been learned about queries. The zero value is empty.
type memo[T any] struct {
	mu      sync.Mutex
	entries map[string]memoEntry[T]
}

type memoEntry[T any] struct {
	value   T
	expires time.Time
}

func (m *memo[T]) get(key string) (value T, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.entries[key]; time.Now().Before(e.expires) {
		return e.value, true
	}
	return value, false
}

func (m *memo[T]) put(key string, value T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil || len(m.entries) >= maxMemos {
		m.entries = map[string]memoEntry[T]{}
	}
	m.entries[key] = memoEntry[T]{value, time.Now().Add(memoLifetime)}
}
