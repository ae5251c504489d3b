package change

import (
	"time"

	"go.uber.org/zap"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/script"
)

const (
	// rightLife is how long it is remembered whether a scope may run guards.
	rightLife = time.Second
	// maxRights is how many such answers are.
	maxRights = 1024

	// Event is the kind of the events about persisted keys.
	Event events.Kind = "persist"
)

type rightID struct {
	scope  script.Transactor
	policy *rules.Policy
}

// MayGuard reports whether a client's user may keep k's record. That must be known
// beforehand, since a guard that Redis will not queue fails the client's own transaction.
func (r *Recorder) MayGuard(client script.Transactor, k Key) bool {
	id := rightID{client, k.Policy}
	if last, current := r.rights.GetShared(id); current {
		return last
	}
	_, err := script.Do(client, target{Key: k}.guard("try", true), target{Key: k}.guard("try", false))
	granted := !script.Forbidden(err)
	if r.rights.Put(id, granted); !granted && !r.warned.Swap(true) {
		const problem = "a client's user may not run scripts on " + RecordPrefix + "* and on the rule's keys, so its writes are not recorded in one step"
		r.cfg.Log.Warn("persist: "+problem, zap.String("rule", k.Policy.Match), zap.Error(err))
		r.cfg.Events.Note(Event, k.Policy.Match+": "+problem)
	}
	return granted
}
