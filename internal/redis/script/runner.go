package script

import "github.com/tidwall/redcon"

// Runner runs commands wherever their keys are. Any goroutine may use it.
type Runner interface {
	// Do returns the raw reply to each command. Those on one key run in order. It
	// never sends a write twice: after an error, any of them may have run. A node
	// that cannot be reached gives an error reply instead.
	Do(commands ...[]string) (replies [][]byte, err error)
}

// Transactor is a Runner that can also run commands as one step.
type Transactor interface {
	Runner
	// Transact is Do inside MULTI, for commands on one slot. If Redis refuses to queue
	// any, none has run, and the error is its first Refusal.
	Transact(commands ...[]string) (replies [][]byte, err error)
}

// Do is a Runner's Do that also returns the first error reply as a Refusal, with the replies.
func Do(r Runner, commands ...[]string) ([][]byte, error) {
	replies, err := r.Do(commands...)
	for _, reply := range replies {
		if err == nil {
			err = RefusalIn(reply)
		}
	}
	return replies, err
}

// Ask runs one command, as Call.Run does a script.
func Ask(r Runner, args ...string) (reply redcon.RESP, err error) {
	replies, err := Do(r, args)
	if err == nil {
		_, reply = redcon.ReadNextRESP(replies[0])
	}
	return reply, err
}

// AsSidecar takes a step with the sidecar's own credentials, and again with those of
// client if the error is one that denied accepts. client may be nil.
func AsSidecar[T any](own, client Runner, denied func(error) bool, step func(Runner) (T, error)) (T, error) {
	result, err := step(own)
	if client != nil && denied(err) {
		return step(client)
	}
	return result, err
}
