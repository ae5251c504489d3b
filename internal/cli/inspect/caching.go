package inspect

import (
	"context"
	"errors"
	"sync"
	"time"

	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
)

// caching is what became of the connections and commands that the cache relies on.
// Each field is why one did not work, or nil.
type caching struct {
	lane, tracker error
	untracked     error
	ttl, touch    error
}

// tryCaching opens a lane and a tracking connection with the sidecar's own code, and uses the
// second as a fill and a report of hits do.
func tryCaching(ctx context.Context, node *upstream.Node, scope session.Scope) (c caching) {
	var lane *upstream.Lane
	if lane, c.lane = node.OpenLane(ctx, scope, false); c.lane != nil {
		return c
	}
	lane.Close()

	var heard refusals
	var tracker *upstream.Tracker
	if tracker, c.tracker = node.OpenTracker(ctx, scope, &heard); c.tracker != nil {
		return c
	}
	ctx, cancel := context.WithTimeout(ctx, node.ConnectTimeout)
	context.AfterFunc(ctx, tracker.Close)
	var running sync.WaitGroup
	running.Go(func() { _ = tracker.Run() }) // Arm tells of a failure

	// Only the second refusal of TOUCH counts. Arm waits for the reply before its own.
	var err error
	for range 2 {
		tracker.Touch([]string{probeKey})
		_, _, err = tracker.StartPTTL(probeKey)()
	}
	cancel()
	running.Wait()

	c.untracked, c.touch = tracker.Untracked, heard.latest
	switch {
	case errors.Is(err, upstream.ErrKeyForbidden): // which says nothing of the clients' keys
		c.touch = nil
	case errors.Is(err, upstream.ErrTTLRefused):
		c.ttl = err
	case errors.Is(err, upstream.ErrClosed):
		c.tracker = errors.New("it hung up, or did not answer")
	}
	return c
}

// refusals is the upstream.Watcher of a tracking connection that serves no cache.
type refusals struct{ latest error }

func (r *refusals) Refused(err *upstream.RefusedError) { r.latest = err }

func (*refusals) Invalidate([]byte)               {}
func (*refusals) InvalidateAll()                  {}
func (*refusals) HandOvers() uint64               { return 0 }
func (*refusals) SetSynced(uint64, time.Duration) {}

// checkCaching reports whether all of it works. Clients log in as themselves, so what Redis
// refuses the sidecar's user it may yet allow them.
func (c *checker) checkCaching(at string, tried caching) bool {
	const maxAgeAlone = "the cache goes on max_age alone, so a write made elsewhere shows only after that"
	refusal, _ := errors.AsType[*upstream.RefusedError](tried.untracked)
	switch {
	case tried.lane != nil:
		c.warn("%s gives no lane (%v); if clients get none either, nothing is cached or merged", at, tried.lane)
	case tried.tracker != nil:
		c.warn("%s gives no tracking connection (%v); if clients get none either, nothing is cached", at, tried.tracker)
	case refusal != nil && refusal.Command == "HELLO":
		c.warn("%s lacks HELLO 3, which tracking needs (%s); %s", at, refusal.Reply, maxAgeAlone)
	case refusal != nil:
		c.warn("%s refuses CLIENT TRACKING (%s); if it refuses clients too, %s", at, refusal.Reply, maxAgeAlone)
	}
	if tried.ttl != nil {
		c.warn("%s refuses PTTL; if it refuses clients too, nothing is cached", at)
	}
	if refusal, refused := errors.AsType[*upstream.RefusedError](tried.touch); refused {
		c.warn("%s refuses TOUCH (%s); if it refuses clients too, it may evict hot keys first", at, refusal.Reply)
	}
	return tried == caching{}
}
