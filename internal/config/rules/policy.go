package rules

import "time"

// Policy says when a key is hot and what may be done about it.
type Policy struct {
	Match string // the rule's pattern; "" for the default

	Codec      Codec // how the rule's keys are spelt
	CodecGiven bool  // by the rule itself, so a key in the other spelling does not bind

	Threshold int           // accesses within Window that make a key hot
	Window    time.Duration // the sliding window that accesses are counted in
	Hold      time.Duration // how long a key stays hot after it was last over Threshold
	MaxAge    time.Duration // the oldest a cached reply can be

	StaleOnError time.Duration // how much older it can be while Redis is unreachable

	Cache      bool // replies may be cached
	Invalidate bool // a write ends the cached replies; otherwise only their age does
	Merge      bool // concurrent commands may be merged

	Approximate bool          // so may writes whose replies can then only be estimated
	Linger      time.Duration // how long a hot write waits for others to merge with

	ReadFromReplica bool // reads may go to a replica, and so miss the client's own writes

	Split      int    // sub-keys that a hot counter's increments are spread over; 0 for none
	Stock      int    // buckets that a hot stock is sold from; 0 for none
	TakeScript string // the SHA-1, in lower case, of a script that is run as HEATSINK.TAKE

	CacheSoldOut bool // a take may be refused by a cached value, although reads of the stock are not cached

	Refresh   Refresh
	Lease     time.Duration // the longest that readers of a missing hot key wait for one of them to write it
	Jitter    float64       // the most that a TTL is lengthened by, as a share of it
	RateLimit int           // commands a second on one key that may reach Redis; 0 for any number

	// Each of these is nil unless the rule has it. Pattern comes with Load or Persist.
	Load        *Load
	AbsentReply *string // what a read gets for a key that the origin lacks, in place of nil
	Known       *Known
	Prewarm     *Prewarm
	Persist     *Persist
	Pattern     *Pattern

	DB         int        // the Redis database whose keys are persisted and prewarmed
	DBGiven    bool       // the rule names DB, so keys in other databases are ordinary ones
	FieldCodec FieldCodec // how the fields of a loaded or persisted hash are spelt

	featured bool // set by NewSet
}

// Refresh is what is done for a hot key shortly before it expires.
type Refresh struct {
	Mode   RefreshMode   // "" for nothing
	Before time.Duration // how shortly
	TTL    time.Duration // what Extend renews the TTL to
	Limit  time.Duration // the most that Extend adds to one value's life; 0 for no limit
}

// RefreshMode is a way to keep a key's expiry from causing a stampede.
type RefreshMode string

// The refresh modes.
const (
	Extend    RefreshMode = "extend"
	EarlyMiss RefreshMode = "early-miss"
	Reload    RefreshMode = "reload"
)

// HasFeatures reports whether commands on the policy's keys are shown to a Feature.
func (p *Policy) HasFeatures() bool { return p.featured }

func (p *Policy) asksForFeatures() bool {
	return p.Sharded() || p.UsesOrigin() || p.Refresh.Mode != "" || p.Lease > 0 || p.Jitter > 0 || p.RateLimit > 0
}

// HotRate returns the accesses a second that make a key hot.
func (p *Policy) HotRate() float64 { return float64(p.Threshold) / p.Window.Seconds() }

// Sharded reports whether part of a key's value may be in sub-keys.
func (p *Policy) Sharded() bool { return p.Split > 0 || p.Stock > 0 }

// FoldLag is how far a sharded key itself may be behind its whole value.
func (p *Policy) FoldLag() time.Duration { return min(p.MaxAge/2, time.Second) }

// CacheAge is how long a reply may be cached, which leaves room in MaxAge for
// the age that it already has.
func (p *Policy) CacheAge() time.Duration {
	if p.Sharded() {
		return p.MaxAge - p.FoldLag()
	}
	return p.MaxAge
}
