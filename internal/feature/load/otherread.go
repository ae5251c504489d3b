package load

import (
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/feature"
	"heatsink/internal/feature/batch"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
)

// serveOtherRead takes a read that serveRead does not, such as MGET or HSCAN, and
// reports whether it did. This too goes first and asks later, but its client waits.
func (l *Loader) serveOtherRead(call *feature.Call, needs []*need) bool {
	spec := call.Spec
	if call.Runner == nil || spec.Flags.Has(command.Write) || readsUnnamedKeys(call) ||
		slices.ContainsFunc(call.Keys, func(k feature.Key) bool { return l.needsFold(call, k) }) {
		return false
	}
	amends := spec.Name == "mget" && slices.ContainsFunc(needs, func(n *need) bool { return n.policy.AbsentReply != nil })
	if (call.Runner == nil || call.Large) && !amends {
		return false
	}
	if call.Await(); spec.Name == "mget" && fromReplica(call, allFound) {
		return true
	}
	reply, err := l.readAllLoaded(call, resp.Words(call.Args), needs)
	answerOrStale(call, reply, err)
	return true
}

// answerOrStale is Answer, except that it heeds stale_on_error if Redis cannot be reached.
func answerOrStale(call *feature.Call, reply []byte, err error) {
	done := make(chan struct{})
	close(done)
	call.Pending = &batch.Command{Ready: done, Result: reply, Err: err}
}

// readsUnnamedKeys reports whether a read must keep its place behind the client's
// commands on other keys, as a script must.
func readsUnnamedKeys(call *feature.Call) bool {
	return call.Spec.Name == "sort_ro" || call.Spec.HandOver(call.Args, len(call.Args)) != command.NoHandOver
}

// readAllLoaded runs a read until each of its keys is there, or will not be.
func (l *Loader) readAllLoaded(call *feature.Call, args []string, needs []*need) ([]byte, error) {
	name, open := call.Spec.Name, slices.Clone(needs)
	// The reply to these two can show by itself that all is there.
	for watch := name != "mget" && name != "exists"; ; watch = true {
		var watched []dbkey.Key
		for _, n := range open {
			if watch && (name != "mget" || n.loads > 0) { // a key of another type is nil to MGET
				watched = append(watched, n.key)
			}
		}
		replies, seen, err := doWatching(call.Runner, watched, args)
		if err != nil {
			return nil, err
		}
		reply := replies[0]
		if count, _ := resp.Integer(reply); resp.IsError(reply) || name == "exists" && int(count) == len(args)-1 {
			return reply, nil
		} else if name == "exists" && !watch {
			continue
		}

		var nils map[string]bool
		if name == "mget" {
			nils = nilsOf(args[1:], reply)
		}
		missing := slices.DeleteFunc(slices.Clone(open), func(n *need) bool {
			if name == "mget" {
				return !nils[n.key.Name] || seen[n.key] == seenThere
			}
			return seen[n.key].enough(n.loads)
		})
		for _, n := range missing {
			n.ttl = missingTTL
		}
		l.loadAll(call, missing)
		if i := slices.IndexFunc(missing, (*need).failsRead); i >= 0 {
			return errorReply(missing[i].err), nil
		}
		if len(slices.DeleteFunc(missing, (*need).hopeless)) == 0 {
			if name == "mget" {
				reply = withAbsentReplies(args[1:], reply, needs)
			}
			return reply, nil
		}
		open = slices.DeleteFunc(open, (*need).hopeless)
	}
}

// nilsOf returns the keys that are nil in the reply to their MGET.
func nilsOf(keys []string, reply []byte) map[string]bool {
	nils := make(map[string]bool)
	for i, part := range resp.Elements(reply) {
		if resp.IsNil(part) {
			nils[keys[i]] = true
		}
	}
	return nils
}

func withAbsentReplies(keys []string, reply []byte, needs []*need) []byte {
	standIns := make(map[string][]byte)
	for _, n := range needs {
		if standIn := n.absentReply(); standIn != nil {
			standIns[n.key.Name] = standIn
		}
	}
	if len(standIns) == 0 {
		return reply
	}
	amended := redcon.AppendArray(nil, len(keys))
	for i, part := range resp.Elements(reply) {
		if standIn := standIns[keys[i]]; standIn != nil && resp.IsNil(part) {
			part = standIn
		}
		amended = append(amended, part...)
	}
	return amended
}
