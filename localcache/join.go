package localcache

import (
	"time"

	"github.com/tidwall/redcon"
)

// Join returns an entry, not stored, for an MGET of the keys that parts are each an MGET of.
// It is fresh before expiresAt, while all of them are. It takes over parts.
func Join(parts []*Entry, expiresAt time.Duration) *Entry {
	size := len("*65535\r\n")
	for _, part := range parts {
		size += len(part.Element())
	}
	reply := redcon.AppendArray(make([]byte, 0, size), len(parts))
	for _, part := range parts {
		reply = append(reply, part.Element()...)
	}
	return &Entry{reply: reply, parts: parts, expiresAt: expiresAt}
}

// Select returns the entry for some of a joined entry's keys, by their places in it.
func (e *Entry) Select(places []int) *Entry {
	parts := make([]*Entry, len(places))
	for i, place := range places {
		parts[i] = e.parts[place]
	}
	return Join(parts, e.expiresAt)
}

// Element returns the value in the reply to an MGET of one key. It must not be changed.
func (e *Entry) Element() []byte { return e.reply[len("*1\r\n"):] }

// Values that are read at different times can show half of an MSET that is made elsewhere:
//
//  1. Key a is armed. Key b has an entry.
//  2. MSET a b runs.
//  3. The new a is read, for a fill or for the client.
//  4. b's entry is still fresh, since its invalidation is on the way.
//
// So they are given together only if the entries are fresh when all changes have been
// announced that came before the latest of those reads.

// ReadAt returns when the reply came.
func (e *Entry) ReadAt() time.Duration { return e.readAt }

// CanBeConfirmed reports whether Confirmed can come to hold.
func (e *Entry) CanBeConfirmed() bool { return e.tracked || e.ignoresWrites }

// Confirmed reports whether any change before a time is in the reply, or has ended
// the entry. Like Reflects, ask it before Fresh.
func (e *Entry) Confirmed(upTo time.Duration) bool {
	return e.ignoresWrites || e.tracked && e.view.Synced(0, upTo)
}
