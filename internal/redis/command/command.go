// Package command is the one table of Redis commands: where their keys are,
// what they may change, and what they do to the connection that runs them.
//
// Redis's own COMMAND cannot stand in for it. No flag there marks a command as
// stateful, and "readonly" covers replies that are random or depend on the
// clock. The tests hold this table against COMMAND instead.
//
// The table errs on the safe side: a command that is not in it is taken to
// block and to write keys that it does not name, until FromInfo describes it. The
// table is built at start-up and never changes, so any goroutine may call anything here.
package command

// Flags say what a command may do, and so which paths it may take.
type Flags uint16

const (
	// Write may change the keys that AppendKeys marks as Written.
	Write Flags = 1 << iota
	// WritesAll may change any key, or who may read it.
	WritesAll
	// RunsWhenFull is a Write that Redis runs though it is out of memory.
	RunsWhenFull
	// Script may write keys that it does not name.
	Script
	// Unknown is not in the table. It has no keys, and its other flags assume the worst.
	Unknown
	// Own must run on the client's own connection. Every command that has an
	// Effect, is Blocking or is WritesAll is also Own.
	Own
	// Blocking may wait for long before it replies.
	Blocking
	// Cacheable has a reply that depends only on the arguments and on the
	// value of the key in args[1]. EXISTS, MGET and PFCOUNT can name further
	// keys, which the caller must check for.
	Cacheable
	// Repeatable is a read whose equal, concurrent calls may share one reply.
	// Its key is where a Cacheable command has it, and every Cacheable command
	// is Repeatable.
	Repeatable
	// ActsAsWrite is no Write, but Redis may replicate it, pause it or spend long on
	// it. It is sent only when a client asks for it, and only once.
	ActsAsWrite
)

// Has reports whether f has any of the given flags.
func (f Flags) Has(flags Flags) bool { return f&flags != 0 }

// Effect is what a command does to its connection, if Redis accepts it.
type Effect uint8

// Most effects are named after the one command that has them.
const (
	None Effect = iota
	Auth
	Hello
	Select
	Reset
	Quit
	Multi
	Exec
	Discard
	Watch
	Unwatch
	Subscribe
	PSubscribe
	SSubscribe
	Unsubscribe
	PUnsubscribe
	SUnsubscribe
	Reply    // CLIENT REPLY
	Tracking // CLIENT TRACKING
	NoTouch  // CLIENT NO-TOUCH
	Steer    // asks for pushes that would lead the client past the sidecar
	Sticky   // sets connection state that a shared connection lacks
	Takeover // from here on, replies no longer pair with commands
	Wait
	WaitAOF
)

// ChangesSubscriptions reports whether the command subscribes or unsubscribes.
func (e Effect) ChangesSubscriptions() bool { return e >= Subscribe && e <= SUnsubscribe }

// Spec describes one command or subcommand. Specs are shared by all callers
// and must not be modified.
type Spec struct {
	// Name is in lower case: "get", or "client|reply" for a subcommand. It is
	// "unknown" for whatever is not in the table, or Redis's name for it after
	// FromInfo, so it never holds a client's bytes.
	Name      string
	Flags     Flags
	Effect    Effect
	Increment Increment

	keys     layout
	handOver HandOver

	subcommands *index // set on a container such as CLIENT
	withBlock   *Spec  // set on a stream read: the same command, given BLOCK

	// Set on a write that only reads, given some arguments: a test for those, and the command then.
	onlyReads func(args [][]byte) bool
	asRead    *Spec
}

// Lookup returns the Spec of the command in args, whose name may be in any
// case. It never returns nil, does not allocate, and only borrows args.
func Lookup(args [][]byte) *Spec {
	if len(args) == 0 {
		return commands.missing
	}
	s := commands.find(args[0])
	switch {
	case s.subcommands != nil && len(args) > 1:
		return s.subcommands.find(args[1])
	case s.withBlock != nil && streamReadMayBlock(args):
		return s.withBlock
	}
	return s
}

// Narrowed returns the Spec of a call that is known to change nothing, and otherwise s. args and argc are as in AppendKeys.
func (s *Spec) Narrowed(args [][]byte, argc int) *Spec {
	if s.asRead != nil && len(args) == argc && s.onlyReads(args) {
		return s.asRead
	}
	return s
}
