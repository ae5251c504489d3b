package replay

import (
	"bytes"
	"slices"

	"heatsink/internal/redis/command"
	"heatsink/localcache"
)

// someReply stands for every reply, since a log has none.
const someReply = "*1\r\n$-1\r\n"

// fill takes a localcache.Fill through the steps of backend.Tracking.Fetch, one in each turn.
type fill struct {
	*localcache.Fill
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
	f := &fill{Fill: started, db: r.db, key: *key, tooLarge: s.known.replySize(r, key, s.at) > s.cache.LargestReply(), endsIn: s.turn + fillTurns}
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

// maxWaiters bounds the reads that are remembered for a fill. Further ones earn its key no credit.
const maxWaiters = 256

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
