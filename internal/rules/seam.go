package rules

import (
	"time"

	"heatsink/internal/command"
)

// RunTime bounds Call.Repeats.
const RunTime = 10 * time.Millisecond

// Feature is behaviour that a rule switches on. It sees each command that names
// a key whose policy has any feature, and no other command.
type Feature interface {
	// Serve runs on the goroutine that reads the client's commands, and holds up
	// only that client. If it does nothing, the command goes on as usual. The
	// Call is borrowed, and so are its bytes.
	Serve(Call)
}

// Call is one command of a client that Redis has not refused to log in.
// Features get it in turn, until one gives it to Answer or Later.
type Call interface {
	Spec() *command.Spec
	Args() [][]byte
	// Keys returns the command's keys that have a feature. For EXEC they are
	// those that the transaction has watched and queued.
	Keys() []Key
	// Queued reports whether the command is inside MULTI, and runs only at EXEC.
	Queued() bool
	// Watching reports whether the client has a WATCH in force.
	Watching() bool
	// Client identifies the connection.
	Client() uint64
	// Batch is equal for the commands of a connection that arrived together, as a pipeline's do.
	Batch() uint64
	// Partial reports whether the command is over 1 MiB, so that Args may have only its
	// start. It must not be rewritten, and refusing it may disconnect the client.
	Partial() bool
	// Repeats reports whether the command arrived with the one just before it, which
	// had the same Spec and key, which this feature let pass, and which no other gave
	// to Answer. It is false at least once in each RunTime.
	Repeats() bool

	// Runner runs commands with the client's credentials, database and protocol.
	// Clients that have those in common get equal Runners. It is nil if this
	// command must take the client's own connection.
	Runner() Transactor
	// Identity is Runner for asking what the client may do in a database, and is
	// there in a transaction too. It is never nil: features see only clients that Redis has accepted.
	Identity(db int) Transactor
	// Delegate is Runner for running the command itself, to be given to Later. A client on
	// its own connection has one too, if a lane would do just what that would. It first
	// waits for all of the client's earlier commands, except Pendings that are inOrder.
	Delegate(inOrder func(Pending) bool) Transactor
	// Replica is Runner for sending the command, a read, to a replica. It is nil unless
	// the rules allow that and one is ready.
	Replica() Runner
	// RESP3 reports the protocol of a client that has a Runner.
	RESP3() bool
	// AwaitLane reports whether the Runner can take the place of the client's own
	// connection for this command: the lanes of its keys open, and their replies are
	// not huge.
	AwaitLane() bool
	// Cached returns the reply that the command will get from the cache, or nil. It
	// first waits for those given to Later that Await would. If the reply ends before
	// the features are done, they see the command once more.
	Cached() []byte
	// CachedValue is Cached for a GET of the command's one key, whatever the key's rule says
	// of caching. Any write ends that reply. If there is none, it offers a fill.
	CachedValue() []byte

	// Await returns when the client's earlier commands on these keys have run,
	// apart from those of the same Spec that were given to Later: a feature keeps
	// their order itself. Call it before acting on the keys or waiting for long.
	Await()
	// AwaitLater returns when all that were given to Later have run, on any key. A
	// write that passes waits for that anyway, so call it before learning what the
	// write relies on.
	AwaitLater()
	// Flush sends the client's earlier commands and replies on their way, so that a
	// long wait does not hold them up.
	Flush()

	// Rewrite replaces the command with another on the same keys.
	Rewrite(args ...string)
	// Inserted returns how many commands Enclose has put in the open transaction, and
	// whether it may put more.
	Inserted() (n int, ok bool)
	// Enclose queues two commands in the client's transaction: one just before this command,
	// and one before the next SELECT or EXEC, unless an equal one waits for that. The client
	// sees nothing of them, but if Redis will not queue one the transaction fails.
	Enclose(before, after []string)
	// Answer takes over reply, and gives it in place of Redis's. Without a Runner
	// it must be an error, which also fails a transaction. It is no hand-over.
	Answer(reply []byte)
	// Later is Answer for a reply that is not there yet, and needs a Runner or a Delegate. The
	// rest of the client's batch is served meanwhile, but not its next one unless this is a Held.
	Later(Pending)
	// After has f called when Redis, or a Pending, has answered the command. It is
	// not called for a command that is only queued, or lost. It must not block.
	After(f func())
}

// CloneArgs returns an owned copy of a Call's arguments, as a Runner takes them.
func CloneArgs(args [][]byte) []string {
	cloned := make([]string, len(args))
	for i, arg := range args {
		cloned[i] = string(arg)
	}
	return cloned
}

// Pending is a reply on its way.
type Pending interface {
	// Done is closed when Reply may be called.
	Done() <-chan struct{}
	// Reply gives an error if the outcome is unknown, which disconnects the client.
	// A read that an outage has failed is answered as stale_on_error says.
	Reply() ([]byte, error)
}

// Held is a Pending read that may wait long for another caller's write. If callers share
// the connection, that write can arrive behind the read, so later batches are served
// meanwhile. Its methods must not block.
type Held interface {
	Pending
	// Yield asks whether the commands of later batches may run first. Their replies still
	// come after this one.
	Yield() bool
	// Hurry says that a command which is not Held waits behind this one: to run, or after
	// Yield only for its reply's turn. It is urgent if the command came in a later batch.
	Hurry(urgent bool)
}

// Key is a key of a Call.
type Key struct {
	Name    []byte
	DB      int
	Policy  *Policy
	Hot     bool
	Written bool // the command may change it

	Overwritten bool // the command deletes or replaces it, whatever it holds
}

// Runner runs commands on lanes, wherever their keys are. Any goroutine may use it.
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
	// any, none has run, and the error is its first script.Refusal.
	Transact(commands ...[]string) (replies [][]byte, err error)
}
