package backend

import (
	"context"
	"errors"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

const (
	// retrackAfter is how long a Tracking runs untracked before tracking is tried again.
	retrackAfter = time.Minute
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
			t.on.scope.charge(keys[0])
		}
	}
}
