package localcache

import "time"

// Verdict says whether a key's reads are cached, and if not, why.
type Verdict uint32

// The verdicts. The last five are given by the caller, to Abandon or Decline. Their numbers
// are stored in the history, so a new one goes last.
const (
	NotRead      Verdict = iota // no cacheable read has been seen
	Cached                      // its fills pay for themselves
	WrittenOften                // writes end its entries before they have paid
	ReadRarely                  // its entries expire before they have paid
	NoRoom                      // its entries are evicted for the cache's size
	Refused                     // Redis answers the read with an error
	NoTTL                       // Redis will not tell its TTL
	TooLarge                    // the reply is larger than LargestReply
	HandedOver                  // its reads follow hand-overs, so each needs a command anyway
	Stateful                    // its readers' connections have state that keeps them off the cache
)

// Reason says why a hot key is not cached, or is "" for Cached.
func (v Verdict) Reason() string {
	switch v {
	case NotRead:
		return "it has had no cacheable read since it turned hot"
	case WrittenOften:
		return "it is written about as often as it is read"
	case ReadRarely:
		return "the same read is not repeated often enough at this sidecar"
	case Refused:
		return "Redis answers its read with an error"
	case NoTTL:
		return "Redis refuses PTTL, so its expiry is not known"
	case TooLarge:
		return "its reply is larger than a sixteenth of cache-size"
	case NoRoom:
		return "the cache is full; raise cache-size"
	case HandedOver:
		return "its reads follow hand-overs, such as locks, pops and scripts, so each needs Redis anyway"
	case Stateful:
		return "its readers are in WATCH or MULTI, or subscribed, or have a CLIENT setting such as TRACKING or NO-TOUCH"
	}
	return ""
}

// Verdict says how a key's reads fare.
func (c *Cache) Verdict(key []byte) Verdict {
	hash := c.Hash(key)
	k := c.stripe(hash).find(hash)
	if k == nil {
		return NotRead
	}
	if verdict := Verdict(k.verdict.Load()); verdict != Cached || k.credit.left() >= fillCost {
		return verdict
	}
	return Verdict(k.cutShort.Load())
}

// WhyFilled says why a key needed its latest fill, which is the reason if a Cached key has few hits.
func (c *Cache) WhyFilled(key []byte) Verdict {
	hash := c.Hash(key)
	if k := c.stripe(hash).find(hash); k != nil {
		return Verdict(k.cutShort.Load())
	}
	return NotRead
}

// Decline records why a read of a hot key gets no hit and offers no fill. It is the
// key's verdict unless other reads keep the key filled.
func (c *Cache) Decline(hash uint64, why Verdict, now time.Duration) {
	if k := c.state(hash, now); k != nil && k.usedUntil.Load() <= int64(now) {
		k.keepUntil(now)
		k.verdict.Store(uint32(why))
	}
}

// noteRefill records why a key needs another fill, for when it runs out of credit.
func (k *keyState) noteRefill(written bool) {
	why := ReadRarely
	if last := Verdict(k.verdict.Load()); written {
		why = WrittenOften
	} else if last == NoRoom || last == HandedOver {
		why = last
	}
	k.cutShort.Store(uint32(why))
}
