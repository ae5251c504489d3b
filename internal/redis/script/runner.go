package script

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
