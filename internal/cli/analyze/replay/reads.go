package replay

import (
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/localcache"
)

// This file asks the cache what proxy/hits.go, mget.go and rest.go ask it, in the same order.

// largeReply is the size from which a hit is worth a barrier to the sidecar.
const largeReply = 16 << 10

// read sets the path of a command that the cache answers. lone is whether its client waits for nothing else.
func (s *Server) read(r *request, lone bool) {
	hot := 0
	for i := range r.keys {
		if r.keys[i].cacheable() {
			hot++
		}
	}
	switch {
	case hot == 0 || !r.spec.Flags.Has(command.Cacheable):
	case r.scope == nil:
		for i := range r.keys {
			if r.keys[i].cacheable() {
				s.cache.Decline(r.keys[i].hash, localcache.Stateful, s.at)
			}
		}
	case len(r.keys) == 1:
		s.readOne(r, lone)
	case r.spec.Name == "mget" && (hot == len(r.keys) || s.worthARest(r, hot, lone)):
		s.readMany(r, lone)
	}
}

func (s *Server) readOne(r *request, lone bool) {
	key, handOvers := &r.keys[0], s.cache.HandOvers()
	hit := s.lookUp(r, r.Raw, key, r.scope.reads.Alone(handOvers), lone)
	if hit == nil {
		return
	}
	if r.path = fromCache; hit.Reflects(handOvers) || !s.barrier(r) || s.worthABarrier(r, key) {
		hit.Served()
	}
}

// lookUp returns the entry for raw, a read of one of r's keys. Without one it offers a fill, which a lone read awaits.
func (s *Server) lookUp(r *request, raw []byte, key *keyUse, alone, lone bool) *localcache.Entry {
	p := &s.pipeline
	if why := localcache.WrittenOften; key.policy.Invalidate && (p.handingOver || slices.Contains(p.written, key.hash)) {
		if p.handingOver {
			why = localcache.HandedOver
		}
		s.cache.Decline(key.hash, why, s.at)
		return nil
	}
	hit, _ := r.scope.view.Get(raw, s.cache.HandOvers(), s.at)
	switch worthless := alone && !s.worthABarrier(r, key); {
	case worthless && hit == nil:
		s.cache.Decline(key.hash, localcache.HandedOver, s.at)
	case !worthless && (hit == nil || r.spec.Name != "pfcount" && hit.ClaimRefill(s.at)):
		s.offerFill(r, raw, key, hit == nil && lone)
	}
	return hit
}

func (s *Server) worthABarrier(r *request, key *keyUse) bool {
	p := key.policy
	return !p.Invalidate || p.StaleOnError > 0 || p.RateLimit > 0 || s.known.replySize(r, key, s.at) >= largeReply
}

// barrier has r wait for the turn's barrier, and reports whether that is sent on its account.
func (s *Server) barrier(r *request) (first bool) {
	s.pipeline.client.awaitTurn(s.turn + 1)
	if first, r.scope.barrier = !r.scope.barrier, true; first {
		r.keys[0].added++
	}
	return first
}

// readMany is readOne for an MGET, which has an entry for each key.
func (s *Server) readMany(r *request, lone bool) {
	handOvers := s.cache.HandOvers()
	alone := r.scope.reads.Alone(handOvers)
	s.renewPermit(r)
	var parts []*localcache.Entry
	var readAt time.Duration
	mget := redcon.AppendBulkString(redcon.AppendArray(make([]byte, 0, 128), 2), "MGET")
	for i := range r.keys {
		if key := &r.keys[i]; key.cacheable() {
			if part := s.lookUp(r, redcon.AppendBulk(mget, key.Name), key, alone, false); part != nil {
				parts, readAt = append(parts, part), max(readAt, part.ReadAt())
			}
		}
	}
	if len(parts) < len(r.keys) {
		if s.worthARest(r, len(parts), lone) {
			s.askForRest(r, parts)
		}
		return
	}
	r.path = fromCache
	doubted := slices.ContainsFunc(parts, func(part *localcache.Entry) bool { return !part.Reflects(handOvers) || !part.Confirmed(readAt) })
	if !doubted || !s.barrier(r) || s.worthABarrier(r, &r.keys[0]) {
		for _, part := range parts {
			part.ServedAmong(len(parts))
		}
	}
}

// renewPermit counts the command with which the sidecar asks whether any keys may be read together.
func (s *Server) renewPermit(r *request) {
	if maxAge := r.keys[0].policy.MaxAge; s.at >= r.scope.permitAt {
		r.scope.permitAt = s.at + maxAge - maxAge/5
		r.keys[0].added++
	}
}

func (s *Server) worthARest(r *request, cached int, lone bool) bool {
	return cached > 0 && (s.cluster || 2*cached >= len(r.keys)) && lone && r.scope.reads.Rests.Pay()
}

// askForRest shares an MGET and a barrier among the rests of one turn. One half of the clients
// gathers while the other half's is in flight.
func (s *Server) askForRest(r *request, parts []*localcache.Entry) {
	sc, c := r.scope, s.pipeline.client
	if sc.rests == 0 {
		r.keys[0].added += 2
		sc.reads.Rests.Sent(2)
	}
	if sc.rests++; 2*sc.rests >= sc.lane.active.count(c, s.at) {
		sc.rests = 0
	}
	sc.reads.Rests.Saved(1)
	for _, part := range parts {
		part.ServedAmong(2 * len(parts))
	}
	r.path = merged
	c.awaitTurn(s.turn + 1)
}
