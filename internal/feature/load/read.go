package load

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/feature/batch"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
)

// maxJudged is the longest cached reply that gets a verdict, which keeps it in memory.
const maxJudged = 1024

// read is a client's plain read of one key. It is a feature.Pending.
type read struct {
	batch.Command
	policy *rules.Policy
	cached []byte // the reply that the cache has, if any
}

// serveRead takes a plain read of one key, and reports whether it did. Such a read
// goes first and asks later: a hit costs nothing extra, the reply shows what the
// client may do, and the misses of a pipeline are loaded side by side.
func (l *Loader) serveRead(call *feature.Call, k feature.Key) bool {
	spec, args, p := call.Spec, call.Args, k.Policy
	if !spec.Flags.Has(command.Repeatable) || len(args) > 2 && takesManyKeys(spec) || spec.Name == "mget" {
		return false
	}
	cached := call.Cached()
	if cached != nil && settled(cached) {
		return true
	}
	if cached != nil {
		if result, _ := l.verdicts.Get(&cached[0]); result == absent && spec.Name == "get" && resp.IsNil(cached) && p.AbsentReply != nil {
			call.Await()
			call.Reply = redcon.AppendBulkString(nil, *p.AbsentReply)
			return true
		} else if result != "" {
			return true
		}
	}
	if l.needsFold(call, k) || call.Runner == nil || call.Large {
		return false
	}
	if call.Await(); fromReplica(call, settled) {
		return true
	}
	r := &read{Command: batch.Command{Args: resp.Words(args), Merges: p.Merge && !l.cfg.Observing()}, policy: p, cached: cached}
	r.Ready = l.reads.Add(queueID{call.Runner, k.ID()}, r)
	call.Pending = r
	return true
}

// fromReplica answers a read from a replica, if its rules allow that and the reply is
// whole. Any other goes to the primary, since a replica's nil may only be its lag.
func fromReplica(call *feature.Call, whole func(reply []byte) bool) bool {
	replica := call.Replica
	if replica == nil {
		return false
	}
	call.AwaitAll()
	replies, err := replica.Do(resp.Words(call.Args))
	if err != nil || resp.IsError(replies[0]) || !whole(replies[0]) {
		return false
	}
	call.Reply = replies[0]
	return true
}

func takesManyKeys(spec *command.Spec) bool { return spec.Name == "exists" || spec.Name == "pfcount" }

// needsFold reports whether a read must go on to the feature that adds up sub-keys.
// One that the cache would answer does not.
func (l *Loader) needsFold(call *feature.Call, k feature.Key) bool {
	return k.Policy.Sharded() && call.Cached() == nil && l.cfg.Spread(k.ID())
}

// runReads answers concurrent reads of one key.
func (l *Loader) runReads(id queueID, reads []*read) {
	result, err := l.readLoaded(id, reads)
	for _, r := range reads {
		switch {
		case r.Err != nil || settled(r.Result):
		case err != nil && !r.policy.Load.MissOnError:
			r.Result = errorReply(err)
		case err == nil:
			if r.cached != nil && len(r.cached) <= maxJudged && bytes.Equal(r.Result, r.cached) {
				l.verdicts.Put(&r.cached[0], result)
			}
			if result == absent && r.missedGet() && r.policy.AbsentReply != nil {
				r.Result = redcon.AppendBulkString(nil, *r.policy.AbsentReply)
			}
		}
	}
}

// readLoaded reads until the replies are those of a key that is present, or absent from
// the origin. All are read again each time, so that none of a client's later reads sees
// an older value.
func (l *Loader) readLoaded(id queueID, reads []*read) (outcome, error) {
	doubted := func() bool {
		return slices.ContainsFunc(reads, func(r *read) bool { return r.Err == nil && !settled(r.Result) })
	}
	if batch.Send(id.runner.Do, reads); !doubted() {
		return present, nil
	}
	for loads := 0; ; loads++ {
		if loads > 0 || !slices.ContainsFunc(reads, (*read).missedGet) {
			seen := readWatching(id, reads)
			if !doubted() || seen.enough(loads) && !slices.ContainsFunc(reads, (*read).missedGet) {
				return present, nil
			}
		}
		if loads == maxLoads {
			return "", errFleeting
		}
		if result, err := l.ensure(id.key, reads[0].policy, forClient, id.runner); err != nil || result == absent {
			return result, err
		}
	}
}

func (r *read) missedGet() bool { return resp.IsNil(r.Result) && strings.EqualFold(r.Args[0], "get") }

// readWatching runs reads, and returns how their key stood.
func readWatching(id queueID, reads []*read) sighting {
	var seen map[dbkey.Key]sighting
	batch.Send(func(commands ...[]string) (replies [][]byte, err error) {
		replies, seen, err = doWatching(id.runner, []dbkey.Key{id.key}, commands...)
		return replies, err
	}, reads)
	return seen[id.key]
}
