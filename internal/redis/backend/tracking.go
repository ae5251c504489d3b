package backend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

const (
	// retrackAfter is how long a Tracking runs untracked before tracking is tried again.
	retrackAfter = time.Minute
	// maxEarlyFills bounds the fills that wait for a Tracking to open. More are dropped.
	maxEarlyFills = 64
)

// Tracking is a scope's Tracker on one node, and the part of the cache that lives as long as it does.
type Tracking struct {
	*upstream.Tracker
	View *localcache.View

	on       *NodeConns
	cache    *localcache.Cache
	cluster  bool
	openedAt time.Duration
}

// watcher passes on what a Tracker hears.
type watcher struct {
	*localcache.Cache
	*localcache.View
	on     *NodeConns
	logged sync.Map // the commands whose refusal has been
}

func (w *watcher) Refused(err *upstream.RefusedError) {
	consequence := "Redis is not told of hits, so under maxmemory it may evict hot keys first"
	if err.Command == "SSUBSCRIBE" {
		consequence = "a move of a slot would go unheard, so reads after a hand-over go to Redis"
	}
	if _, again := w.logged.Swap(err.Command, true); !again {
		w.on.log(consequence, err)
	}
}

// Tracking returns the one that is open, or nil.
func (n *NodeConns) Tracking() *Tracking { return n.tracking.open.Load() }

// AwaitTracking opens it if need be, and returns nil if that fails.
func (n *NodeConns) AwaitTracking() *Tracking {
	t, _ := n.tracking.await(func() <-chan struct{} { return n.tracking.start(n, n.runTracking) })
	return t
}

// TrackingProblem returns why the latest attempt to track failed, or nil.
func (n *NodeConns) TrackingProblem() error {
	n.tracking.mu.Lock()
	defer n.tracking.mu.Unlock()
	return n.tracking.problem
}

// LastEntry returns the entry for request, of any age, or nil.
func (n *NodeConns) LastEntry(request []byte, now time.Duration) (old *localcache.Entry) {
	if t := n.Tracking(); t != nil {
		old = t.View.Last(request, now)
	}
	if view := n.lastView.Load(); old == nil && view != nil {
		old = view.Last(request, now)
	}
	return old
}

func (n *NodeConns) runTracking() {
	s, cfg := n.scope, &n.scope.backend.cfg
	t := &Tracking{View: cfg.Cache.NewView(), on: n, cache: cfg.Cache, cluster: cfg.Topology.Map().Cluster, openedAt: clock.Now()}
	err := n.login(func(id session.Scope) (err error) {
		t.Tracker, err = n.Node.OpenTracker(s.ctx, id, &watcher{Cache: cfg.Cache, View: t.View, on: n})
		return err
	})
	if err != nil {
		if n.tracking.opened(nil, err) {
			n.log("cannot open a tracking connection; hot reads go to Redis", err)
		}
		return
	}
	if n.tracking.opened(t, t.Untracked) {
		n.log("tracking is off; a write made elsewhere shows only after max_age", t.Untracked)
	}
	defer context.AfterFunc(s.ctx, t.close)()
	defer n.Node.AfterRetire(t.close)()
	err = t.Run()
	if t.close(); t.View.Used() {
		n.lastView.Store(t.View)
	}
	if n.tracking.ended(t); !errors.Is(err, upstream.ErrClosed) {
		n.log("lost a tracking connection, and dropped what it had cached", err)
	}
}

func (t *Tracking) close() {
	t.View.Close()
	t.Close()
}

func (t *Tracking) tick(now time.Duration) {
	if t.Tick(now); t.Untracked != nil && now-t.openedAt >= retrackAfter {
		t.close()
	}
}

// ReportHits tells Redis of the hits that it has not seen.
func (t *Tracking) ReportHits(now time.Duration) {
	group := func(string) int { return 0 }
	if t.TouchesApart() {
		group = func(key string) int { return int(t.cache.Hash([]byte(key))) }
	} else if t.cluster {
		group = func(key string) int { return topology.Slot([]byte(key)) }
	}
	for _, keys := range t.View.Reports(group, now) {
		if t.Touch(keys) {
			t.on.scope.backend.HitReports.Add(1)
		}
	}
}

// Fill offers the cache a read that it lacks, and does not wait. The read is borrowed.
func (n *NodeConns) Fill(read localcache.Read, now time.Duration) {
	if t := n.Tracking(); t != nil {
		if fill := t.StartFill(read, now); fill != nil {
			n.scope.backend.Go(func() { t.Fetch(fill) })
		}
		return
	}
	if n.earlyFills.Load() >= maxEarlyFills || n.earlyKey.Swap(read.Hash) == read.Hash && n.earlyFills.Load() > 0 {
		return
	}
	early := read
	early.Request, early.Key = bytes.Clone(read.Request), bytes.Clone(read.Key)
	n.earlyFills.Add(1)
	n.scope.backend.Go(func() {
		defer n.earlyFills.Add(-1)
		if n.AwaitTracking() != nil {
			n.Fill(early, clock.Now())
		}
	})
}

// StartFill returns a Fill if the read is worth fetching now.
func (t *Tracking) StartFill(read localcache.Read, now time.Duration) *localcache.Fill {
	// Nothing is published on this channel.
	channel := func() string { return "heatsink:slot:{" + topology.Tag(topology.Slot(read.Key)) + "}" }
	read.Tracked = t.Untracked == nil && (!t.cluster || t.HearsOfMove(channel))
	return t.View.StartFill(read, now)
}

// Fetch ends fills of one key with the reply to the first one's read.
func (t *Tracking) Fetch(fills ...*localcache.Fill) {
	lane, err := t.on.awaitLane(readLane)
	var reply []byte
	switch request, key, limit := fills[0].Request(), fills[0].Key(), t.cache.LargestReply(); {
	case err != nil:
	case t.Untracked != nil:
		// Nothing is armed, so all goes in one round trip. The first PTTL alone would miss a key
		// that is created in between, and the second alone one that expires in between.
		before, read, after := lane.StartPTTL(key), lane.Start(request, limit), lane.StartPTTL(key)
		reply, err = read()
		err = cmp.Or(err, t.limit(before, fills), t.limit(after, fills))
	default:
		if err = t.Arm(fills...); err == nil {
			reply, err = lane.Fetch(request, limit)
		}
	}
	t.Store(reply, err, fills...)
}

// Arm comes before the read of a fill, so that any change after that read is announced.
//
// A missing key is not tracked on a cluster: while its slot moves, it can be created on
// a node that knows nothing of the entry.
func (t *Tracking) Arm(fills ...*localcache.Fill) error {
	return t.limit(t.StartPTTL(fills[0].Key()), fills)
}

func (t *Tracking) limit(pttl func() (time.Duration, bool, error), fills []*localcache.Fill) error {
	ttl, exists, err := pttl()
	for _, fill := range fills {
		if fill.Limit(ttl); !exists && t.cluster {
			fill.Untrack()
		}
	}
	return err
}

// Store ends fills that were armed with the outcome of their read. It takes over reply, and may wait.
func (t *Tracking) Store(reply []byte, err error, fills ...*localcache.Fill) {
	for _, fill := range fills {
		switch {
		case errors.Is(err, upstream.ErrTooLarge):
			fill.Abandon(localcache.TooLarge)
		case errors.Is(err, upstream.ErrKeyForbidden), err == nil && resp.HasPrefix(reply, "-NOPERM"):
			fill.Forbid(localcache.Refused)
		case errors.Is(err, upstream.ErrTTLRefused):
			fill.Forbid(localcache.NoTTL)
		case err != nil, resp.IsError(reply):
			fill.Abandon(localcache.Refused)
		default:
			fill.Store(reply)
		}
	}
}

// Read returns the node's reply to a read, which is not redirected.
func (n *NodeConns) Read(request []byte, limit int) ([]byte, error) {
	lane, err := n.awaitLane(readLane)
	if err != nil {
		return nil, err
	}
	return lane.Fetch(request, limit)
}
