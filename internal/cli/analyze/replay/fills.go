package replay

import (
	"bytes"
	"slices"

	"heatsink/internal/redis/command"
	"heatsink/localcache"
)

const (
	// someReply stands for every reply, since a log has none.
	someReply = "*1\r\n$-1\r\n"
	// maxWaiters bounds the reads that are remembered for a fill. Further ones earn its key no credit.
	maxWaiters = 256
	// leastPruned is how many entries are stored between two looks for dead ones, at the least.
	leastPruned = 256
)

// fill takes a localcache.Fill through the steps of backend.Tracking.Fetch, one in each turn.
type fill struct {
	*localcache.Fill
	view     *localcache.View
	db       int
	key      keyUse // owned
	tooLarge bool

	stage   stage
	armed   bool   // its PTTL has been sent
	endsIn  uint64 // a turn
	waiters []localcache.Waiter
}

// stage is what a fill is waiting for.
type stage uint8

const (
	forWrite stage = iota
	forPTTL
	forReply
)

// offerFill starts a fill if the cache wants one. An awaited read joins one that is under way, or else leads the new one.
func (s *Server) offerFill(r *request, raw []byte, key *keyUse, awaited bool) {
	sc, c, p := r.scope, s.pipeline.client, key.policy
	if awaited && s.joinFill(r) {
		return
	}
	started := sc.view.StartFill(localcache.Read{
		Request: raw, Key: key.Name, Hash: key.hash, MaxAge: p.CacheAge(), Stale: p.StaleOnError, IgnoresWrites: !p.Invalidate, Tracked: true,
		Others: len(r.keys) - 1, ActsAsWrite: r.spec.Flags.Has(command.ActsAsWrite), MayWrite: r.spec.Name == "pfcount", Awaited: awaited,
	}, s.at)
	if started == nil {
		return
	}
	f := &fill{Fill: started, view: sc.view, db: r.db, key: *key, endsIn: s.turn + fillTurns}
	f.tooLarge = s.known.replySize(r, key, s.at) > s.cache.LargestReply()
	f.key.Name, sc.fills = bytes.Clone(key.Name), append(sc.fills, f)
	if !p.Invalidate || !slices.Contains(s.writing, key.hash) {
		f.endsIn--
		s.stepFill(f)
	}
	if awaited {
		r.path, f.waiters = leadsFill, append(f.waiters, f.Await())
		c.awaitTurn(f.endsIn)
	}
}

func (s *Server) joinFill(r *request) bool {
	w := r.scope.view.Join(r.Raw, s.cache.HandOvers())
	if !w.Joined() {
		return false
	}
	for _, f := range slices.Backward(r.scope.fills) {
		if bytes.Equal(f.Request(), r.Raw) {
			s.pipeline.client.awaitTurn(f.endsIn)
			if len(f.waiters) < maxWaiters {
				f.waiters = append(f.waiters, w)
			}
			break
		}
	}
	r.path = fromCache
	return true
}

// stepFill takes a fill one step on, and reports whether it has ended.
func (s *Server) stepFill(f *fill) (ended bool) {
	switch f.stage++; f.stage - 1 {
	case forWrite:
		if f.armed = f.Begin(); f.armed {
			s.charge(f.db, f.key.Name, 1)
		} else {
			f.Charge(-1)
		}
		return false
	case forPTTL:
		return !s.sendFill(f)
	}
	if f.tooLarge {
		f.Abandon(localcache.TooLarge)
		s.charge(f.db, f.key.Name, len(f.waiters)) // each then asks Redis itself
		return true
	}
	f.Store([]byte(someReply), s.at)
	s.noteStored(f.view.Last(f.Request(), s.at))
	for i, w := range f.waiters {
		switch entry := w.Entry(s.at); {
		case entry == nil:
			s.charge(f.db, f.key.Name, 1)
		case i == 0 && f.Led():
			entry.Consulted()
		default:
			entry.Served()
		}
	}
	return true
}

// noteStored frees entries by the log's clock. By the real one, the cache would fill up with dead ones.
func (s *Server) noteStored(entry *localcache.Entry) {
	if entry == nil || !entry.Fresh(s.at) {
		return
	}
	if s.stored = append(s.stored, entry); len(s.stored) >= s.pruneAt {
		s.stored = slices.DeleteFunc(s.stored, func(e *localcache.Entry) bool { return e.Prune(s.at) })
		s.pruneAt = 2*len(s.stored) + leastPruned
	}
}

// sendFill follows the reply to the PTTL, and reports whether the read is still wanted.
func (s *Server) sendFill(f *fill) bool {
	if f.armed {
		f.Armed()
	}
	if expiresAt := s.known.of(f.db, &f.key, s.at).expiresAt; expiresAt > 0 {
		f.Limit(expiresAt - s.at)
	}
	if !f.Send() {
		f.Charge(-1)
		f.Abandon(localcache.WrittenOften)
		return false
	}
	if !f.Led() {
		s.charge(f.db, f.key.Name, 1)
	}
	return true
}
