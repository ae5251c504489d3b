// Package events keeps the latest things that the sidecar did or noticed, for
// operators to read.
//
// A Log is a ring: at its limit the oldest event goes. Readers keep their own
// place by id, so a slow one costs nothing and sees a gap in the ids. Any
// goroutine may call anything. Recording takes a mutex and never waits for a
// reader, but it is not meant for every command.
package events

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// Capacity is how many events a Log holds.
	Capacity = 2048
	// MaxAlike is how many keys of one change get an event each. The rest share
	// one, or they would push everything else out of the log.
	MaxAlike = 64
	// maxText is where a key or a detail is cut.
	maxText = 1024
)

// Kind says what happened. A package may declare kinds of its own.
type Kind string

// The kinds that the sidecar itself records.
const (
	Promoted  Kind = "promoted"
	Demoted   Kind = "demoted"
	Pinned    Kind = "pinned"
	Unpinned  Kind = "unpinned"
	Evicted   Kind = "evicted"
	Prewarm   Kind = "prewarm"
	Mode      Kind = "mode"
	Overrides Kind = "overrides"
	Reload    Kind = "reload"
	Fleet     Kind = "fleet"
	State     Kind = "state"
)

// Event is one thing that happened.
type Event struct {
	ID     uint64 // counts from 1, with no gaps
	Time   time.Time
	Kind   Kind
	HasKey bool // the empty string is a key too
	DB     int
	Key    string
	Detail string // never a value or a credential
}

// Log holds the latest events. The zero value is empty and ready.
type Log struct {
	mu     sync.Mutex
	ring   []Event // grows to Capacity; an event lies at (ID-1) % Capacity
	latest uint64
	more   chan struct{} // closed at the next event; nil while nobody waits
}

// Record adds an event about a key.
func (l *Log) Record(kind Kind, db int, key, detail string) {
	l.add(Event{Kind: kind, HasKey: true, DB: db, Key: cut(key), Detail: cut(detail)})
}

// RecordOneOf is Record for key number i of the n that one change concerns.
func (l *Log) RecordOneOf(i, n int, kind Kind, db int, key, detail string) {
	if i < MaxAlike {
		l.Record(kind, db, key, detail)
	} else if i == MaxAlike {
		l.Note(kind, fmt.Sprintf("%d more keys", n-i))
	}
}

// Note adds an event that is about no key.
func (l *Log) Note(kind Kind, detail string) { l.add(Event{Kind: kind, Detail: cut(detail)}) }

func cut(text string) string {
	if len(text) > maxText {
		return strings.Clone(text[:maxText])
	}
	return text
}

func (l *Log) add(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.ID, e.Time = l.latest+1, time.Now()
	if len(l.ring) < Capacity {
		l.ring = append(l.ring, e)
	} else {
		l.ring[l.latest%Capacity] = e
	}
	l.latest++
	if l.more != nil {
		close(l.more)
		l.more = nil
	}
}

// After returns the events that are still held and came after id, oldest first,
// and a channel that is closed at the next one. An id that has not been given
// out is from an earlier process, and counts as 0.
func (l *Log) After(id uint64) (events []Event, more <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id > l.latest {
		id = 0
	}
	for id = max(id, l.latest-uint64(len(l.ring))); id < l.latest; id++ {
		events = append(events, l.ring[id%Capacity])
	}
	if l.more == nil {
		l.more = make(chan struct{})
	}
	return events, l.more
}
