package admin

// StampedeStats is the figures of refresh, lease, jitter and rate_limit rules.
type StampedeStats struct {
	Waiters                       int
	Extended, ExtendLimits        uint64
	EarlyMisses, Leases           uint64
	WaitsFilled, WaitsMissed      uint64
	Jittered, Throttled           uint64
	FallbacksError, FallbacksFull uint64
}

func (s StampedeStats) figures() []figure {
	return []figure{
		gauge("lease_waiters", s.Waiters, "Reads that are held for another caller's lease."),
		counter("ttl_extensions", s.Extended, "Times that a hot key's TTL was renewed."),
		counter("ttl_extension_limits", s.ExtendLimits, "Values whose extensions have used up their limit."),
		counter("early_misses", s.EarlyMisses, "Callers chosen to rebuild a key before it expires."),
		counter("leases", s.Leases, "Callers given the lease on a missing key."),
		counterBy("lease_waits", "result", "Reads that were held for a lease, by what they got.",
			sample{"value", s.WaitsFilled},
			sample{"nil", s.WaitsMissed}),
		counter("ttls_jittered", s.Jittered, "Commands whose TTL was given jitter."),
		counter("throttled_commands", s.Throttled, "Commands refused by a rate limit."),
		counterBy("stampede_fallbacks", "reason", "Times that a stampede rule stood aside.",
			sample{"error", s.FallbacksError},
			sample{"full", s.FallbacksFull}),
	}
}
