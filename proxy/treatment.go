package proxy

import (
	"heatsink/detector"
	"heatsink/localcache"
)

// leastRelief is the share of a key's accesses that the cache or merging must spare Redis, to be named.
const leastRelief = 0.05

// Treatment is what a Server does for a hot key.
type Treatment struct {
	Cached, Merged bool
	Reason         string // why it is not cached
}

// Treatment says what is done for a hot key, by what its latest accesses have saved.
// One that has had none is cached if a reply is ready for them.
func (s *Server) Treatment(k detector.KeyStats) Treatment {
	if s.Observing() {
		return Treatment{Reason: "observe mode"}
	}
	policy, verdict := s.Rules().For([]byte(k.Key)), s.cfg.Cache.Verdict([]byte(k.Key))
	throttled := policy.RateLimit > 0 && (k.ReadsPerSec+k.WritesPerSec)*(1-k.Cached) > float64(policy.RateLimit)
	t := Treatment{Merged: k.Kept-k.Cached >= leastRelief && policy.Merge && !throttled, Reason: verdict.Reason()}
	switch {
	case !policy.Cache && policy.Sharded() && policy.Invalidate:
		t.Reason = "Redis announces no change to its sub-keys; invalidate: false allows caching"
	case !policy.Cache:
		t.Reason = "its rule or an override has cache: false"
	case verdict == localcache.HandedOver && min(k.Cached, k.Kept) >= 4*leastRelief: // that is only its latest read
		t.Cached, t.Reason = true, ""
	case verdict != localcache.Cached:
	case k.Cached >= leastRelief || k.ReadsPerSec+k.WritesPerSec+k.Cached+k.HitRatio == 0:
		t.Cached = true
	case k.WritesPerSec > k.ReadsPerSec || k.HitRatio > 0.5:
		t.Reason = "it is mostly written"
	default:
		t.Reason = s.cfg.Cache.WhyFilled([]byte(k.Key)).Reason()
	}
	return t
}
