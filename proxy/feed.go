package proxy

import (
	"bytes"
	"context"
	"errors"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

const (
	// retrackAfter is how long a feed runs untracked before tracking is tried again.
	retrackAfter = time.Minute
	// maxEarlyFills bounds the fills kept while a feed opens. More are dropped.
	maxEarlyFills = 64
	// reportInterval is how often Redis may be told of hits.
	reportInterval = 100 * time.Millisecond
)

// feed is a Filler and the part of the cache that lives as long as it does.
type feed struct {
	*localcache.Cache
	view     *localcache.View
	filler   *upstream.Filler
	cluster  bool
	openedAt time.Duration
}

// SetSynced completes upstream.Watcher.
func (f *feed) SetSynced(handOvers uint64) { f.view.SetSynced(handOvers) }

// feedOf returns the open feed of the client's scope for key, or nil.
func (c *client) feedOf(key []byte) *feed {
	if b := c.branchOf(key); b != nil {
		return b.feed.Load()
	}
	return nil
}

func readOf(request, key []byte, hash uint64, p *rules.Policy) localcache.Read {
	return localcache.Read{Request: request, Key: key, Hash: hash, MaxAge: p.CacheAge(), Stale: p.StaleOnError, IgnoresWrites: !p.Invalidate}
}

// fill offers the cache a read that it lacks. The read is borrowed.
func (b *branch) fill(read localcache.Read, now time.Duration) {
	if f := b.feed.Load(); f != nil {
		f.fill(read, now)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.start(&b.feedTurn, now, b.runFeed)
	last := len(b.early) - 1
	again := last >= 0 && bytes.Equal(b.early[last].Request, read.Request)
	if !again && len(b.early) < maxEarlyFills && b.feedTurn.taken && b.feed.Load() == nil {
		read.Request, read.Key = bytes.Clone(read.Request), bytes.Clone(read.Key)
		b.early = append(b.early, read)
	}
}

func (b *branch) runFeed() {
	s := b.scope
	cache := s.scopes.cfg.Cache
	f := &feed{Cache: cache, view: cache.NewView(), cluster: s.scopes.cfg.Topology.Map().Cluster, openedAt: clock.Now()}
	refusals := upstream.Refusals{
		Touch:     b.logOnce("Redis is not told of hits, so under maxmemory it may evict hot keys first"),
		Subscribe: b.logOnce("a move of a slot would go unheard, so reads after a hand-over go to Redis"),
	}
	var err error
	if f.filler, err = b.node.OpenFiller(s.ctx, s.id, f, refusals); err != nil {
		b.opened(&b.feedTurn, err, "cannot open a fill connection; hot reads go to Redis")
		b.publish(nil)
		return
	}
	b.opened(&b.feedTurn, f.filler.Untracked, "tracking is off; a write made elsewhere shows only after max_age")
	defer context.AfterFunc(s.ctx, f.close)()
	defer b.node.AfterRetire(f.close)()
	for _, early := range b.publish(f) {
		f.fill(early, clock.Now())
	}
	err = f.filler.Run()
	f.close()
	if f.view.Used() {
		b.lastView.Store(f.view)
	}
	b.feed.Store(nil)
	if !errors.Is(err, upstream.ErrClosed) {
		b.log("lost a fill connection or listener, and dropped what it had cached", err)
	}
}

func (b *branch) publish(f *feed) []localcache.Read {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.feed.Store(f)
	early := b.early
	b.early = nil
	return early
}

func (f *feed) close() {
	f.view.Close()
	f.filler.Close()
}

func (f *feed) tick(now time.Duration) {
	f.filler.Tick(now)
	if f.filler.Untracked != nil && now-f.openedAt >= retrackAfter {
		f.close()
	}
}

// reportHits tells Redis of the hits that it has not seen, and returns how many commands that took.
func (f *feed) reportHits(now time.Duration) (sent uint64) {
	group := func(string) int { return 0 }
	if f.filler.TouchesApart() {
		group = func(key string) int { return int(f.Hash([]byte(key))) }
	} else if f.cluster {
		group = func(key string) int { return topology.Slot([]byte(key)) }
	}
	for _, keys := range f.view.Reports(group, now) {
		if f.filler.Touch(keys) {
			sent++
		}
	}
	return sent
}

// startFill returns a Fill if the read is worth fetching now.
func (f *feed) startFill(read localcache.Read, now time.Duration) *localcache.Fill {
	read.Tracked = f.filler.Untracked == nil &&
		(!f.cluster || f.filler.HearsOfMove(func() string { return slotChannel(read.Key) }))
	return f.view.StartFill(read, now)
}

// slotChannel names a shard channel in key's slot. Nothing is published there.
func slotChannel(key []byte) string {
	return "heatsink:slot:{" + topology.Tag(topology.Slot(key)) + "}"
}

// store ends a fill with its reply. A missing key is not tracked on a cluster: while its
// slot moves, it can be created on a node that knows nothing of the entry.
func (f *feed) store(fill *localcache.Fill, got upstream.Fetched) {
	if got.Missing && f.cluster {
		fill.Untrack()
	}
	fill.Store(got.Reply, got.TTL)
}

func (f *feed) fill(read localcache.Read, now time.Duration) {
	fill := f.startFill(read, now)
	if fill == nil {
		return
	}
	f.filler.Fetch(read.Request, read.Key, f.LargestReply(), func(got upstream.Fetched, err error) {
		switch {
		case err == nil:
			f.store(fill, got)
		case errors.Is(err, upstream.ErrTooLarge):
			fill.Abandon(localcache.TooLarge)
		case errors.Is(err, upstream.ErrTTLRefused):
			fill.Abandon(localcache.NoTTL)
		case errors.Is(err, upstream.ErrForbidden):
			fill.Forbid()
		default:
			fill.Abandon(localcache.Refused)
		}
	})
}
