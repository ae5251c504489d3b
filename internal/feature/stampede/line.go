package stampede

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

const (
	// maxInLine bounds the reads in all lines. Further ones go straight to Redis.
	maxInLine = 1 << 14
	// The bounds on the time between two looks for a write made elsewhere.
	fastestPoll = 5 * time.Millisecond
	slowestPoll = 50 * time.Millisecond
)

// pollAfter adds about a tenth to a wait.
func pollAfter(waited time.Duration) time.Duration {
	return min(max(waited/10, fastestPoll), slowestPoll)
}

// line is one scope's reads of a key that is missing or being rebuilt. They run together,
// in order, and again for as long as they must wait. So every reply is one that Redis
// has given to that user.
type line struct {
	wake    chan struct{}
	arrived []*waiter // under the entry's mu
}

// waiter is a read in a line. It is a feature.Held.
type waiter struct {
	args          []string
	read          read
	client, batch uint64
	policy        *rules.Policy
	joinedAt      time.Duration
	done          chan struct{}
	entry         *entry
	line          *line
	rebuilders    *rebuilders

	held, yielded   atomic.Bool
	hurried, urgent atomic.Bool

	// The line's goroutine only, until done is closed.
	lastTry bool   // it was urgent before its latest read was sent
	chosen  bool   // to get one of the turn's nils
	miss    []byte // the reply that it was held with
	reply   []byte
	err     error
}

func (w *waiter) Done() <-chan struct{}  { return w.done }
func (w *waiter) Reply() ([]byte, error) { return w.reply, w.err }

func (w *waiter) missed() bool { return w.err == nil && w.read.isMiss(w.reply) }
func (w *waiter) found() bool  { return w.err == nil && !resp.IsError(w.reply) && !w.missed() }

// serveInLine puts a read in line if it may be a miss under lease, unless the key stays
// absent, or if it may meet a rebuild.
func (r *Refresher) serveInLine(call *feature.Call, k feature.Key, rd read) {
	e, now := r.entries.find(k), clock.Now()
	watched := e != nil && e.watches(rd, now)
	var cached []byte
	if !watched { // or else the cache could be filled with half a hash
		if k.Policy.Lease == 0 || rd.shape == noMiss {
			return
		}
		if cached = call.Cached(); cached != nil && !rd.isMiss(cached) {
			return
		}
		if e = r.entryFor(k, now); e == nil {
			return
		}
	}
	e.mu.Lock()
	e.usedAt = now
	staysAbsent := !watched && e.absence != nil && now >= e.absence.ends
	plain := e.rests(call.Runner, now) || staysAbsent || cached != nil && rd.field && now < e.presentUntil
	e.mu.Unlock()
	if !plain && call.Runner != nil && !call.Large {
		call.Await()
		r.joinLine(call, e, k.Policy, rd)
	}
}

func (r *Refresher) joinLine(call *feature.Call, e *entry, p *rules.Policy, rd read) {
	if r.inLine.Add(1) > maxInLine {
		r.inLine.Add(-1)
		r.report.full.Add(1)
		return
	}
	client := call.Runner
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.lines[client]
	if l == nil {
		if e.lines == nil {
			e.lines = make(map[script.Runner]*line)
		}
		l = &line{wake: make(chan struct{}, 1)}
		e.lines[client] = l
		r.workers.Go(func() { r.serveLine(e, client, l) })
	}
	w := &waiter{
		args: feature.CloneArgs(call.Args), read: rd, client: call.Client, batch: call.Batch, policy: p,
		joinedAt: clock.Now(), done: make(chan struct{}), entry: e, line: l, rebuilders: &r.rebuilders,
	}
	call.Pending = w
	l.arrived = append(l.arrived, w)
	signal(l.wake)
}

// serveLine runs until the line is empty.
func (r *Refresher) serveLine(e *entry, client script.Runner, l *line) {
	var waiters []*waiter
	for {
		e.mu.Lock()
		waiters, l.arrived = append(waiters, l.arrived...), nil
		if len(waiters) == 0 {
			delete(e.lines, client)
			e.mu.Unlock()
			return
		}
		e.mu.Unlock()

		for _, w := range waiters {
			w.lastTry = w.urgent.Load()
		}
		v := r.tryLine(e, client, waiters)
		if waiters = r.release(e, waiters, v); len(waiters) > 0 {
			r.pause(pollAfter(clock.Now()-waiters[0].joinedAt), l.wake)
		}
	}
}

// tryLine gives each waiter a reply, and says what to make of them.
func (r *Refresher) tryLine(e *entry, client script.Runner, waiters []*waiter) verdict {
	watched := waiters[0].held.Load() || e.watches(waiters[0].read, clock.Now())
	readAll(client, waiters)
	p := r.policyInForce(e.key)
	if p == nil || !choosesRebuilders(p) {
		return unknown
	}
	first := slices.IndexFunc(waiters, (*waiter).missed)
	switch {
	case first < 0 && !slices.ContainsFunc(waiters, (*waiter).found):
		return unknown
	case first < 0, slices.ContainsFunc(waiters, func(w *waiter) bool { return w.found() && w.read.shape != noMiss }):
	case waiters[first].read.field && r.exists(e, client):
		readAll(client, waiters) // it may have been written since
	case p.Lease == 0:
		e.mu.Lock()
		defer e.mu.Unlock()
		r.lapse(e, p)
		return absent
	default:
		if v := r.claimLease(e, client, waiters[first]); v != present {
			return v
		}
		watched = true
	}
	if !watched && !e.watches(waiters[0].read, clock.Now()) {
		return present
	}
	v, rebuilt := r.checkRebuild(e, client, p, slices.ContainsFunc(waiters, func(w *waiter) bool { return w.read.hash }))
	if rebuilt { // what they have read may be from before its end
		readAll(client, waiters)
	}
	return v
}

// exists tells a missing field from a missing key without a script, which would end
// the cached replies for the other fields.
func (r *Refresher) exists(e *entry, client script.Runner) bool {
	sent := clock.Now()
	reply, ok := r.askInTime(e, client, pttl(e.key))
	ttl := duration(reply)
	if !ok || ttl == missing {
		return false
	}
	if ttl < 0 {
		ttl = never
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.presentUntil = sent + min(ttl, trustTime)
	return true
}

// readAll runs the waiters' reads as their client. Equal ones share a reply, where the
// rule allows merging and that takes no connection back in time: its reads then keep
// their order among those that are sent.
func readAll(client script.Runner, waiters []*waiter) {
	var commands [][]string
	places := make([]int, len(waiters))
	latest, reached := make(map[string]int), make(map[uint64]int)
	for i, w := range waiters {
		if i > 0 && w.policy.Merge && w.client == waiters[i-1].client && slices.Equal(w.args, waiters[i-1].args) {
			places[i] = places[i-1] // a long line is mostly pipelines, and is gone through at each poll
			continue
		}
		text := strings.Join(w.args, " ")
		place, seen := latest[text]
		if !seen || !w.policy.Merge || place < reached[w.client] || !slices.Equal(commands[place], w.args) {
			place, commands = len(commands), append(commands, w.args)
		}
		places[i], latest[text], reached[w.client] = place, place, place
	}
	replies, err := client.Do(commands...)
	for i, w := range waiters {
		if w.err = err; err == nil {
			w.reply = replies[places[i]]
		}
	}
}
