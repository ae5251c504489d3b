package load

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/redcon"
	"golang.org/x/sync/errgroup"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/feature/change"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/upstream"
)

const (
	// maxLoading is how many keys of one command are loaded at a time.
	maxLoading = 16
	// maxLoads bounds the loads of a key for one command, since it may go again after each.
	maxLoads = 3
	// expiryMargin is the least life that a key must have left for a command that
	// passes, which would otherwise find it missing if it expired on the way. With
	// less, the command waits until the key has expired, and loads it.
	expiryMargin = 100 * time.Millisecond
)

var errFleeting = errors.New("it expires or is deleted each time that it is loaded")

// need is what one command needs of one key.
type need struct {
	probe
	policy      *rules.Policy
	written     bool
	overwritten bool // before anything reads it
	voids       bool // it is overwritten, first or later
	deleted     bool // by a command of its own, and so not under the client's WATCH

	loads  int
	result outcome
	err    error
}

// Serve implements feature.Feature. It takes over a read or an increment where it can,
// since only the reply shows whether the key was still there. Any other command waits
// here until its keys are loaded, and then passes.
func (l *Loader) Serve(call *feature.Call) {
	if call.Queued { // it is EXEC that matters
		return
	}
	if keys := call.Keys; len(keys) == 1 {
		k := keys[0]
		if !k.Policy.Loads(k.DB, k.Name) {
			if change.Persisted(k.Policy, k.DB, k.Name) {
				l.serveIncrement(call, k)
			}
			return
		}
		if l.serveRead(call, k) || l.serveIncrement(call, k) {
			return
		}
	}
	if call.Spec.Increment != command.NoIncrement && call.Repeats {
		return // the key has just been looked for, and an increment does not remove it
	}
	if call.Spec.Name == "mget" && allFound(call.Cached()) {
		return
	}
	needs := needsOf(call)
	if len(needs) == 0 || l.serveOtherRead(call, needs) {
		return
	}
	if slices.ContainsFunc(needs, func(n *need) bool { return n.written }) {
		call.AwaitAll() // or else a key that is seen now could expire during another's load
	}
	call.Await()
	l.prepare(call, needs)
	l.refuseOrPass(call, needs)
}

// needsOf lists each key once.
func needsOf(call *feature.Call) []*need {
	var needs []*need
	byKey, name := make(map[dbkey.Key]*need, len(call.Keys)), call.Spec.Name
	for _, k := range call.Keys {
		if !k.Policy.Loads(k.DB, k.Name) {
			continue
		}
		key := k.ID()
		n := byKey[key]
		if n == nil {
			n = &need{probe: probe{key: key}, policy: k.Policy, overwritten: k.Overwritten, deleted: name == "del" || name == "unlink"}
			if k.Policy.Persist != nil && change.HasDeltas(k.Policy) { // a SET changes the row by what it replaces
				n.overwritten = n.deleted
			}
			byKey[key], needs = n, append(needs, n)
		}
		n.written, n.voids = n.written || k.Written, n.voids || k.Overwritten
	}
	return needs
}

// refuseOrPass comes after prepare.
func (l *Loader) refuseOrPass(call *feature.Call, needs []*need) {
	failed := slices.IndexFunc(needs, func(n *need) bool { return n.err != nil })
	switch first := needs[0]; {
	case failed >= 0 && changesAnything(call, needs):
		l.counts.writesRefused.Add(1)
		call.Reply = errorReply(needs[failed].err)
	case call.Spec.Effect == command.Watch:
		// Without its WATCH, a pipelined transaction would run unguarded. It tells nothing
		// of the key, and the reads after it and the EXEC each load that or fail.
	case failed >= 0:
		failRead(call, needs)
	case call.Spec.Name == "get" && call.Runner != nil && first.absentReply() != nil:
		call.Reply = first.absentReply()
	}
}

// failsRead reports whether a read of this key must fail.
func (n *need) failsRead() bool { return n.err != nil && !n.policy.Load.MissOnError }

// failRead ends a read whose keys could not all be loaded, unless they may be missing.
func failRead(call *feature.Call, needs []*need) {
	i := slices.IndexFunc(needs, func(n *need) bool { // a key that Redis refuses needs no error of ours
		return n.failsRead() && (n.denied == nil || !strings.HasPrefix(n.denied.Error(), "NOPERM"))
	})
	if i < 0 {
		return
	}
	n, reply := needs[i], errorReply(needs[i].err)
	if n.denied != nil && !script.Refused(n.denied) && !errors.Is(n.denied, errUnproven) {
		reply = upstream.UnreachableReply(n.denied)
	}
	if call.Runner == nil {
		call.Reply = reply
	} else {
		answerOrStale(call, reply, nil)
	}
}

func allFound(cached []byte) bool {
	return cached != nil && !slices.ContainsFunc(resp.Elements(cached), resp.IsNil)
}

// changesAnything reports whether a command could store a result that was worked out
// from a missing key. A transaction is judged by the keys that it writes.
func changesAnything(call *feature.Call, needs []*need) bool {
	return call.Spec.Effect != command.Exec && call.Spec.Flags.Has(command.Write) ||
		slices.ContainsFunc(needs, func(n *need) bool { return n.written && n.err != nil })
}

// prepare gets the keys ready, or leaves in each why it could not. A key can go while
// the origin is waited for, so all are then looked for again.
func (l *Loader) prepare(call *feature.Call, needs []*need) {
	for waited := true; waited; {
		waited = false
		byDB := make(map[int][]*need, 1) // a transaction can SELECT
		for _, n := range needs {
			byDB[n.key.DB] = append(byDB[n.key.DB], n)
		}
		for db, needs := range byDB {
			l.look(call.Identity(db), needs)
			waited = l.loadAll(call, needs) || waited
		}
		needs = slices.DeleteFunc(slices.Clone(needs), func(n *need) bool { return n.overwritten || n.hopeless() })
	}
}

// loadAll loads those that need it, of one database's keys that have been looked for.
// It reports whether there were any.
func (l *Loader) loadAll(call *feature.Call, needs []*need) bool {
	needs = slices.DeleteFunc(slices.Clone(needs), func(n *need) bool { return !l.mustLoad(n, n.loads < maxLoads) })
	if len(needs) == 0 {
		return false
	}
	client := call.Identity(needs[0].key.DB)
	if needs = l.withoutUnknown(needs, client); len(needs) == 0 {
		return false
	}
	call.AwaitAll()
	var loads errgroup.Group
	loads.SetLimit(maxLoading)
	for _, n := range needs {
		loads.Go(func() error {
			l.load(n, client)
			return nil
		})
	}
	_ = loads.Wait() // each need has its own error
	return true
}

// withoutUnknown settles in one round trip the keys that known says are absent, where
// their loads would take one each.
func (l *Loader) withoutUnknown(needs []*need, client script.Runner) []*need {
	var unknown []*need
	var keys []dbkey.Key
	for _, n := range needs {
		if n.ttl == missingTTL && n.reason() == forClient && l.unknown(n.key.Name, n.policy) {
			unknown, keys = append(unknown, n), append(keys, n.key)
		}
	}
	if len(keys) == 0 {
		return needs
	}
	for i, exempt := range l.exempt(keys, client) {
		if !exempt {
			unknown[i].result = absent
		}
	}
	return slices.DeleteFunc(needs, (*need).hopeless)
}

// mustLoad judges a key that has been looked for. If it is missing and will stay
// so, n says why.
func (l *Loader) mustLoad(n *need, mayLoad bool) bool {
	switch {
	case n.overwritten || n.ttl != missingTTL && !n.expiresTooSoon():
	case n.denied != nil:
		n.err = n.denied
	case !mayLoad:
		n.err = errFleeting
	default:
		return true
	}
	return false
}

func (l *Loader) load(n *need, client script.Runner) {
	if n.ttl != missingTTL {
		clock.Sleep(l.ctx, n.ttl+2*time.Millisecond)
	}
	n.loads++
	n.result, n.err = l.ensure(n.key, n.policy, n.reason(), client)
}

// Load fills a key that a feature has found missing, and is about to write. If that fails,
// it returns the reply for the write. client may be nil.
func (l *Loader) Load(k dbkey.Key, p *rules.Policy, client script.Runner) (found bool, refusal []byte) {
	if !p.Loads(k.DB, []byte(k.Name)) {
		return false, nil
	}
	n := &need{probe: probe{key: k, ttl: missingTTL}, policy: p, written: true}
	if l.load(n, client); n.err != nil {
		l.counts.writesRefused.Add(1)
		return false, errorReply(n.err)
	}
	return n.result != absent, nil
}

// look probes the keys of one database, and voids the loads of those to be overwritten.
func (l *Loader) look(client script.Transactor, needs []*need) {
	probes := make([]*probe, len(needs))
	for i, n := range needs {
		probes[i] = &n.probe
	}
	l.probeAll(client, probes)
	var overwritten []*need
	for _, n := range needs {
		if n.voids && n.denied == nil {
			overwritten, n.voids = append(overwritten, n), false
		}
	}
	if len(overwritten) > 0 {
		l.void(overwritten, client)
	}
}

func (n *need) reason() reason {
	if n.written && n.policy.Persist != nil { // a wrong "absent" would start its count from zero
		return forPersisting
	}
	return forClient
}

func (n *need) expiresTooSoon() bool { return n.ttl >= 0 && n.ttl < n.margin() }

// hopeless reports whether the key is missing, and will stay so for this command.
func (n *need) hopeless() bool { return n.err != nil || n.result == absent }

// absentReply returns what GET and MGET give in place of nil, if anything.
func (n *need) absentReply() []byte {
	if n.result != absent || n.policy.AbsentReply == nil {
		return nil
	}
	return redcon.AppendBulkString(nil, *n.policy.AbsentReply)
}

func (n *need) margin() time.Duration {
	if ttl := n.policy.Load.TTL; ttl > 0 {
		return min(expiryMargin, ttl/4).Truncate(time.Millisecond)
	}
	return expiryMargin
}

// errorReply words a failure after which the client's own command has not run.
func errorReply(err error) []byte {
	if refusal, ok := errors.AsType[script.Refusal](err); ok && refusal.Error() == err.Error() {
		return redcon.AppendError(nil, string(refusal))
	}
	return redcon.AppendError(nil, "ERR heatsink cannot load this key: "+origin.Brief(err))
}
