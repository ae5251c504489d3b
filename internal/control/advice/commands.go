package advice

import (
	"bytes"
	"fmt"
	"time"

	"heatsink/internal/control/insight"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/merge"
	"heatsink/localcache"
)

const (
	// staleFor is the max_age that is advised for a key whose writes are not to end its cached replies.
	staleFor = 100 * time.Millisecond
	// A linger is advised in which so many writes arrive.
	lingerFor = 10
	// repeats is how many reads within max_age would be relieved if they were the same read.
	repeats = 20
)

// culprit returns the command that Redis got most of, and a sentence that says so.
func (s subject) culprit() (spec *command.Spec, why string) {
	var worst insight.CommandReport
	sent := func(c insight.CommandReport) float64 { return c.Share * (1 - c.KeptOffRedis) }
	for _, c := range s.Commands() {
		if sent(c) > sent(worst) {
			worst = c
		}
	}
	return command.Lookup(bytes.Split([]byte(worst.Name), []byte(" "))),
		fmt.Sprintf("%s is %.0f%% of its accesses, and %.0f%% of those reach Redis.", worst.Name, 100*worst.Share, 100*(1-worst.KeptOffRedis))
}

func mayBeRelieved(spec *command.Spec) bool {
	exactly, approximately := merge.Merges(spec)
	return exactly || approximately || spec.Flags.Has(command.Repeatable)
}

func (s subject) forCommand(spec *command.Spec, why string) insight.Advice {
	exactly, approximately := merge.Merges(spec)
	mostly := func(accesses float64) bool { return accesses > s.Total.Accesses/2 }
	switch {
	case spec.Flags.Has(command.Cacheable):
		return s.forReads(why)
	case spec.Flags.Has(command.Script):
		return noRule(why, "A script always runs in Redis.", "call it less often, or read the key with a plain command")
	case !mayBeRelieved(spec):
		return noRule(why, "That command can be neither cached nor merged.", "send fewer, or spread them over several keys")
	case mostly(s.Dedicated):
		return noRule(why, "They need their clients' own connections, as in a transaction, and so cannot merge.", "send them outside MULTI and WATCH")
	case mostly(s.Unmergeable) && (!approximately || s.policy.Approximate):
		return noRule(why, "Each needs an answer of its own, as SET NX does, so they cannot merge.", "send fewer, or spread them over several keys")
	case mostly(s.Lone) && s.OneConnection():
		return noRule(why, "Commands merge only when they arrive together, and these come one at a time.", "pipeline them, or add them up in the application")
	case !s.policy.Merge:
		return s.rule(why+" Merging is switched off for it.", "merge them", "If an override has switched it off, remove that instead.", "merge: true")
	case approximately && !s.policy.Approximate && !s.policy.HasFeatures():
		return s.rule(why+" By default only equal commands of this kind are merged.", "merge those that arrive together",
			"The data stays right, but the replies become estimates.", "merge: approximate")
	case (exactly || approximately) && s.policy.Linger == 0 && !s.policy.HasFeatures() && !s.OneConnection():
		linger := time.Duration(min(max(lingerFor*1000/s.Peak.Accesses, 1), 20)) * time.Millisecond
		return s.rule(why+" Commands merge only when they arrive together.", "have each wait for others",
			fmt.Sprintf("Each write then takes up to %s longer, so a caller that waits for each reply can send only %d a second. It suits many callers, not a few busy loops.",
				linger, time.Second/linger),
			fmt.Sprint("linger: ", linger))
	}
	return noRule(why, "Commands merge only when they arrive together, and few of these do.", "add them up in the application")
}

func (s subject) forReads(why string) insight.Advice {
	p, verdict := s.policy, s.Verdict
	ignoreWrites := func(because string) insight.Advice {
		age := min(p.MaxAge, staleFor)
		return s.rule(why+" "+because, "cache it all the same",
			fmt.Sprintf("That gives up read-your-writes: a read can be %s old, even after the client's own write, or under a lock.", age),
			"invalidate: false", fmt.Sprint("max_age: ", age))
	}
	because := "It is not cached because " + verdict.Reason() + "."
	if verdict == localcache.Cached && s.Total.Writes > s.Total.Accesses/20 {
		verdict, because = localcache.WrittenOften, "Each write ends its cached reply."
	}
	switch {
	case !p.Cache && p.Sharded() && p.Invalidate:
		return ignoreWrites("Redis announces no change to its sub-keys.")
	case !p.Cache:
		return s.rule(why+" Caching is switched off for it.", "cache it",
			"A read can then miss a write made elsewhere until Redis has announced that. If an override has switched it off, remove that instead.", "cache: true")
	case (verdict == localcache.WrittenOften || verdict == localcache.HandedOver) && p.Invalidate && p.Persist == nil:
		return ignoreWrites(because)
	case verdict == localcache.ReadRarely && (s.Peak.Accesses-s.Peak.Writes)*p.MaxAge.Seconds() > repeats:
		return noRule(why, "A reply is cached for one exact command, and these differ too much, or name other keys too.", "have the application repeat fewer different reads")
	case verdict == localcache.ReadRarely && p.Invalidate:
		return s.rule(why+" "+because, "keep each reply longer",
			"A change that Redis does not announce, such as SWAPDB, is then missed for that long.", fmt.Sprint("max_age: ", 10*p.MaxAge))
	case verdict == localcache.NotRead:
		because = "None was cached: the key was not hot for long enough, heatsink was observing, or the reads also name keys that are not hot."
	case verdict == localcache.Cached:
		because = "It is cached, but reads reach Redis until it is hot, after a write, and if they also name keys that are not hot."
	}
	return insight.Advice{Text: why + " " + because}
}

func noRule(why, because, instead string) insight.Advice {
	return insight.Advice{Text: fmt.Sprintf("%s %s No rule helps: %s.", why, because, instead)}
}
