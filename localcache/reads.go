package localcache

import "sync/atomic"

// Reads is what is known of one scope's reads, on all nodes. The zero value knows nothing.
type Reads struct {
	Permits
	// AskAt is when the permit for any keys may next be asked for.
	AskAt atomic.Int64

	Rests Rests

	// How its hot reads and the hand-overs take turns. Clients may race on these, which
	// costs a fill at most.
	handOvers atomic.Uint64 // the count at the latest read
	repeated  atomic.Bool   // that read was not the first to have it
}

// Alone counts a hot read, and reports whether it and the last each had a hand-over to
// themselves. While that goes on, every hit would need its own barrier.
func (r *Reads) Alone(handOvers uint64) bool {
	first, wasFirst := r.handOvers.Load() < handOvers, !r.repeated.Load()
	if first {
		r.handOvers.Store(handOvers)
	}
	if first != wasFirst {
		r.repeated.Store(!first)
	}
	return first && wasFirst
}

// Rests is the credit for asking Redis for only the rest of an MGET.
type Rests struct {
	credit credit
	aside  atomic.Bool
}

// Pay reports whether that is worth doing now. Once it is not, it is tried again only with
// credit for many, since one by itself can never show that it would have company.
func (r *Rests) Pay() bool {
	if !r.aside.Load() {
		if r.credit.left() > 0 {
			return true
		}
		r.aside.Store(true)
	}
	if r.credit.earn(missCredit); r.credit.left() >= firstCredit {
		r.aside.Store(false)
	}
	return false
}

// Saved records the commands that Redis has been spared. Half of the credit is left for the entries, which have fills to pay for.
func (r *Rests) Saved(commands int) {
	r.credit.earn(int32(min(commands, maxCredit/hitCredit)) * hitCredit / 2)
}

// Sent records those that it has had instead.
func (r *Rests) Sent(commands int) { r.credit.spend(commands) }
