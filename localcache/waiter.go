package localcache

import (
	"bytes"
	"time"
)

// Waiter is a read that has joined a Fill. The zero Waiter has not.
type Waiter struct {
	fill  *Fill
	early bool // before it was sent
}

// Await returns the Waiter of the read that started the Fill. It must come before Begin.
func (f *Fill) Await() Waiter { return Waiter{f, true} }

// Join returns a Waiter, if a fill of request is under way whose reply will have every
// write that has begun, and all that Redis had applied by so many hand-overs.
func (v *View) Join(request []byte, handOvers uint64) Waiter {
	id := v.id(request)
	v.mu.Lock()
	defer v.mu.Unlock()
	f := v.filling[id]
	if f == nil || !bytes.Equal(f.entry.request, request) || f.sent && (!f.entry.reflects(handOvers) || !f.mayServe()) {
		return Waiter{}
	}
	f.awaited = true
	return Waiter{f, !f.sent}
}

// Joined is false for the zero Waiter.
func (w Waiter) Joined() bool { return w.fill != nil }

// Wait returns when the Fill has ended, or is late. A read that may write is waited
// for once it has been sent, or its client would send it a second time.
func (w Waiter) Wait() {
	f := w.fill
	if <-f.over.Done(); !f.mayWrite {
		return
	}
	f.entry.view.mu.Lock()
	sent := f.wanted
	f.entry.view.mu.Unlock()
	if sent {
		<-f.ended
	}
}

// Entry returns what answers the read, or nil if Redis must. It need not be fresh for any other read.
func (w Waiter) Entry(now time.Duration) *Entry {
	f := w.fill
	f.entry.view.mu.Lock()
	defer f.entry.view.mu.Unlock()
	if !f.replied || !w.early && now >= f.entry.expiresAt {
		return nil
	}
	return f.entry
}
