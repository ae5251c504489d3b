package stampede

import (
	"hash/crc32"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/command"
)

// A turn gives one nil. With double-checked locking that is too few: the second check
// sees the value, or is held, and nobody writes. But a rebuilder that fails leaves the
// same silence, and more nils would then be a stampede. So silence earns only a second
// nil. More are given once that many have been seen to draw few writes.

const (
	// maxNils bounds the nils of a turn.
	maxNils = 256
	// maxAllowances bounds the rules that are remembered. At the limit all are forgotten.
	maxAllowances = 1 << 12
	// allowanceLife is how long more than two nils are given with no turn to show that they are safe.
	// Rebuilds that fail just as a key goes can pass for a lock.
	allowanceLife = 10 * time.Minute
)

type turnKind uint8

const (
	firstTurn turnKind = iota // a value's first early miss, or a lease
	laterTurn                 // an early miss after one that drew no write
	lapsed                    // the key is missing after a turn with no write, and everyone gets nil
)

// turn is a time in which this sidecar gives nils for a key, and what they draw. It is
// under the entry's mu.
type turn struct {
	kind          turnKind
	early         bool // its nils are false
	policy        *rules.Policy
	allowance     allowance // the rule's, when it began
	client, batch uint64    // of the read that got the first nil
	began, ends   time.Duration

	spare     int  // nils that it may still give
	anyClient bool // or else only to client

	nils, writes int
	firstField   uint32        // a checksum; the first write's, or 0
	countUntil   time.Duration // a later write has another cause
}

// rebuildSpan is longer than a rebuild, if the rule is set as it should be.
func rebuildSpan(p *rules.Policy) time.Duration {
	if p.Refresh.Mode == rules.EarlyMiss {
		return max(p.Refresh.Before, p.Lease)
	}
	return p.Lease
}

// beginTurn is called with the entry's mu held.
func (r *Refresher) beginTurn(e *entry, kind turnKind, p *rules.Policy, length time.Duration) *turn {
	now, allowed := clock.Now(), r.allowances.of(p)
	nils := allowed.first
	if kind == laterTurn {
		nils = allowed.later
	}
	e.turn = &turn{
		kind: kind, policy: p, allowance: allowed, began: now, ends: now + length,
		spare: nils - 1, anyClient: nils > 2, countUntil: now + rebuildSpan(p),
	}
	return e.turn
}

// lapse notes that everyone gets nil, if that follows a turn. It is called with the entry's mu held.
func (r *Refresher) lapse(e *entry, p *rules.Policy) {
	if clock.Now() < e.watchUntil && (e.turn == nil || e.turn.kind != lapsed || e.oldUntil != 0) {
		r.beginTurn(e, lapsed, p, rebuildSpan(p))
		e.watch(0, p)
	}
}

// takeSpare reports whether the turn has n more nils for a connection. A lone spare is kept
// for the connection that had the first, which a pool most likely lends for the second check.
func (t *turn) takeSpare(n int, client, batch uint64, at time.Duration) bool {
	followsNil := at > t.began && (client != t.client || batch != t.batch)
	if t.kind == lapsed || n > t.spare || at >= t.ends || !followsNil || client != t.client && !t.anyClient {
		return false
	}
	t.spare -= n
	return true
}

// countWrite reports whether a write is that of one more rebuild. One rebuild of a hash
// can take several, but names each field once.
func (t *turn) countWrite(spec *command.Spec, args [][]byte, now time.Duration) bool {
	if now >= t.countUntil {
		return false
	}
	again := storeOf(spec) != storesFields
	for field := range fieldsOf(spec, args) {
		sum := crc32.ChecksumIEEE(field)
		if t.writes == 0 {
			t.firstField = sum
		}
		if again = sum == t.firstField; again {
			break
		}
	}
	if !again {
		return false
	}
	if t.writes++; t.writes == 1 {
		t.countUntil = now + 2*rebuildSpan(t.policy)
	}
	return true
}

// allowance is how many nils a rule's turns give.
type allowance struct{ first, later int }

func leastAllowance() allowance { return allowance{first: 1, later: 2} }

// stampeded reports whether most nils drew a write. With two checks each, at most half do.
func stampeded(nils, writes int) bool { return 2*writes > nils+1 }

// after returns the allowance that follows a turn in which the key was rebuilt. writes counts
// those through this sidecar.
func (a allowance) after(kind turnKind, nils, writes int) allowance {
	switch {
	case stampeded(nils, writes), kind == firstTurn && nils == 1, kind != lapsed && writes == 0:
		return leastAllowance() // the callers do not check twice, or there is no telling
	case writes > max(1, nils/4):
		return allowance{first: 2, later: 2} // they do, but no lock holds many of them back
	case kind == firstTurn:
		return a
	}
	safe := min(2*nils, maxNils)
	return allowance{first: max(a.first, min(a.later, safe)), later: max(a.later, safe)}
}

// allowances is what has been learnt of each rule's callers.
type allowances struct {
	mu     sync.Mutex
	byRule map[string]learnt // by pattern
}

type learnt struct {
	allowance
	// A turn's first write looks like its only one until the others come. If rebuilds are
	// slow, key after key would so raise the allowance. So a stampede keeps it down for a time.
	doubtUntil time.Duration
	at         time.Duration
}

func (s *allowances) of(p *rules.Policy) allowance {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch l, ok := s.byRule[p.Match]; {
	case !ok:
		return leastAllowance()
	case clock.Now()-l.at > allowanceLife:
		return allowance{first: min(l.first, 2), later: 2}
	default:
		return l.allowance
	}
}

// learn is called again for each write that a turn draws, and the last call counts.
func (s *allowances) learn(t *turn, now time.Duration) {
	if t.nils == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := learnt{allowance: t.allowance.after(t.kind, t.nils, t.writes), at: clock.Now()}
	switch {
	case stampeded(t.nils, t.writes):
		next.doubtUntil = now + 2*rebuildSpan(t.policy)
	case now < s.byRule[t.policy.Match].doubtUntil:
		return
	case t.kind == firstTurn && next.allowance == t.allowance: // it has only confirmed what it began with
		if l, ok := s.byRule[t.policy.Match]; ok && l.allowance == t.allowance {
			l.at = next.at
			s.byRule[t.policy.Match] = l
		}
		return
	}
	if len(s.byRule) >= maxAllowances {
		clear(s.byRule)
	}
	s.byRule[t.policy.Match] = next
}
