package stampede

import (
	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

// mostArguments is how many replace.lua can give to one command.
const mostArguments = 4000

// oldValue is one that a caller was told is gone, while Redis still has it.
type oldValue struct {
	expires string // on Redis's clock, which tells it from any later value

	allowed script.Runner // may run replaceScript; under the entry's mu
}

// replaceOld makes a write that follows an early miss end as it would after a real expiry.
// The script takes the command's place, so it keeps its order, also in a transaction.
//
// Only the first write can be the rebuild's start. Any other has changed the value, which must then not be
// dropped, or may have given the new one the same expiry. HSET leaves no TTL, so the script tells for itself.
func (r *Refresher) replaceOld(call *feature.Call, k feature.Key) {
	e := r.entries.find(k)
	if e == nil {
		return
	}
	spec := call.Spec
	// Under load or persist, the old value may have changes that its row has not. A client that watches has seen it.
	replaces := len(call.Keys) == 1 && !k.Policy.UsesOrigin() && !call.Partial && seesOldValue(spec, call.Args) && !call.Watching
	client, now := call.Identity(k.DB), clock.Now()
	e.mu.Lock()
	old := e.replacing
	stands := replaces && old != nil && now < e.oldUntil+clockSlack
	allowed := stands && old.allowed == client
	if !replaces || storeOf(spec) == storesWhole || spec.Name == "hsetex" {
		e.replacing = nil
	}
	e.mu.Unlock()
	if !stands {
		return
	}
	replace := script.Call{Script: replaceScript, Keys: []string{e.key.Name}, Args: []string{old.expires}}
	if !allowed { // a refusal must not become the write's reply
		if _, err := script.Ask(client, replace.Eval()...); err != nil {
			r.fail(e, client, err)
			return
		}
		e.mu.Lock()
		old.allowed = client
		e.mu.Unlock()
	}
	args := resp.Words(call.Args)
	replace.Args = append(append(replace.Args, args[0]), args[2:]...)
	call.Rewrite = replace.Eval()
}

// seesOldValue reports whether a command is a well-formed way to create a key that would
// fail on one that exists, or keep part of it.
func seesOldValue(spec *command.Spec, args [][]byte) bool {
	has := func(options [][]byte, word string) bool { return optionAt(options, word) < len(options) }
	switch n := len(args); spec.Name {
	case "set":
		return n > 3 && n < mostArguments && has(args[3:], "NX")
	case "setnx", "msetnx":
		return n == 3
	case "hsetnx":
		return n == 4
	case "hset", "hmset":
		return n >= 4 && n%2 == 0
	case "hsetex":
		return n >= 6 && n < mostArguments && !has(args[2:2+optionAt(args[2:], "FIELDS")], "FXX")
	}
	return false
}
