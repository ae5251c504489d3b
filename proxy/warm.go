package proxy

import (
	"context"
	"slices"
	"strings"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

const (
	// maxWarm is how many keys a new scope is filled with. The rest wait for a read.
	maxWarm = 1024
	// warmBatch is how many keys a scope warms at once. It leaves most of the
	// fills under way to clients.
	warmBatch = 32
	// feedPoll is how often a feed that is opening is looked for.
	feedPoll = 2 * time.Millisecond

	noKey = "+none\r\n" // TYPE's reply
)

// A guess is the read that clients most likely make of a key of some type. It is
// only made of a key that is small: a client may want one bit of a huge bitmap.
type guess struct {
	read, size string
	largest    int64
}

func guessFor(typeReply string) (guess, bool) {
	switch typeReply {
	case "+string\r\n":
		return guess{"GET", "STRLEN", 256 << 10}, true
	case "+hash\r\n":
		return guess{"HGETALL", "HLEN", 512}, true
	case "+set\r\n":
		return guess{"SMEMBERS", "SCARD", 512}, true
	}
	return guess{read: "GET"}, typeReply == noKey
}

// Warm fills every scope of a database with keys, before any client has read
// them and under the scope's own credentials. It returns when that is done or
// ctx ends. What cannot be filled is passed over.
func (s *Server) Warm(ctx context.Context, db int, keys []string) {
	var finished []chan struct{}
	s.scopes.each(func(sc *scope) {
		if sc.id.DB != db || !sc.warmed {
			return
		}
		done := make(chan struct{})
		finished = append(finished, done)
		s.scopes.running.Go(func() {
			defer close(done)
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(sc.ctx, cancel)()
			s.warm(ctx, sc, keys)
		})
	})
	for _, done := range finished {
		<-done
	}
}

// warmNew is told of each scope at its first client, under the table's mutex.
func (s *Server) warmNew(sc *scope) {
	if s.cfg.WarmKeys != nil {
		s.scopes.running.Go(func() {
			keys := s.cfg.WarmKeys(sc.id.DB)
			s.warm(sc.ctx, sc, keys[:min(len(keys), maxWarm)])
		})
	}
}

// warming is one key on its way into a scope's cache.
type warming struct {
	key    string
	policy *rules.Policy
	feed   *feed
	guess  guess
}

func (s *Server) warm(ctx context.Context, sc *scope, keys []string) {
	for names := range slices.Chunk(keys, warmBatch) {
		var batch []*warming
		m := s.cfg.Topology.Map()
		for _, key := range names {
			if m == nil || s.Observing() || ctx.Err() != nil {
				return
			}
			// A sharded key may be read only after a fold, which is for a client's read to ask for.
			shard, policy := m.Shard(topology.Slot([]byte(key))), s.Rules().For([]byte(key))
			if shard == nil || !policy.Cache || policy.Sharded() {
				continue
			}
			if f := sc.on(shard.Primary).awaitFeed(ctx); f != nil {
				batch = append(batch, &warming{key: key, policy: policy, feed: f})
			}
		}
		batch = step(ctx, batch, (*warming).askType)
		batch = step(ctx, batch, (*warming).askSize)
		step(ctx, batch, (*warming).fill)
	}
}

// step starts f for each key, and returns those for which it called done with
// true. done is called once, by any goroutine.
func step(ctx context.Context, batch []*warming, f func(w *warming, done func(goOn bool))) (left []*warming) {
	results := make(chan *warming, len(batch))
	for _, w := range batch {
		f(w, func(goOn bool) {
			if goOn {
				results <- w
			} else {
				results <- nil
			}
		})
	}
	for range batch {
		select {
		case w := <-results:
			if w != nil {
				left = append(left, w)
			}
		case <-ctx.Done():
			return nil
		}
	}
	return left
}

func (w *warming) askType(done func(bool)) {
	w.feed.filler.Ask(func(reply string) {
		var ok bool
		w.guess, ok = guessFor(reply)
		// What a missing key's read gets is for its rule's features to say.
		done(ok && (reply != noKey || !w.policy.HasFeatures()))
	}, "TYPE", w.key)
}

func (w *warming) askSize(done func(bool)) {
	if w.guess.size == "" {
		done(true)
		return
	}
	w.feed.filler.Ask(func(reply string) {
		size, ok := resp.Integer([]byte(reply))
		done(ok && size <= w.guess.largest)
	}, w.guess.size, w.key)
}

// fill reads the key once. Replies are cached by the request's exact bytes, so it
// is kept under both of the spellings that client libraries use.
func (w *warming) fill(done func(bool)) {
	key, policy := []byte(w.key), w.policy
	var fills []*localcache.Fill
	for _, name := range []string{w.guess.read, strings.ToLower(w.guess.read)} {
		read := readOf(upstream.AppendCommand(nil, name, w.key), key, w.feed.Hash(key), policy)
		read.Unasked = true
		if fill := w.feed.startFill(read, clock.Now()); fill != nil {
			fills = append(fills, fill)
		}
	}
	if len(fills) == 0 {
		done(false)
		return
	}
	request := upstream.AppendCommand(nil, w.guess.read, w.key)
	w.feed.filler.Fetch(request, key, w.feed.LargestReply(), func(got upstream.Fetched, err error) {
		for _, fill := range fills {
			if err == nil {
				w.feed.store(fill, got)
			} else {
				fill.Abandon(localcache.NotRead) // a wrong guess says nothing of the clients' reads
			}
		}
		done(err == nil)
	})
}

// awaitFeed returns the feed, or nil if it cannot be opened.
func (b *branch) awaitFeed(ctx context.Context) *feed {
	for first := true; ; first = false {
		if f := b.feed.Load(); f != nil {
			return f
		}
		b.mu.Lock()
		if first {
			b.start(&b.feedTurn, clock.Now(), b.runFeed)
		}
		opening := b.feedTurn.taken
		b.mu.Unlock()
		if !opening {
			return nil
		}
		select {
		case <-time.After(feedPoll):
		case <-ctx.Done():
			return nil
		}
	}
}
