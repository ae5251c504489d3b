// Package feature is the seam between the request path and what rules switch on.
//
// The proxy fills in a Call and shows it to each Feature in turn. A feature reads the
// facts, may ask the Conn for what takes time, and sets the Outcome. Features import
// this package and never the proxy.
package feature

import (
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// RunTime bounds Call.Repeats.
const RunTime = 10 * time.Millisecond

// Feature is behaviour that a rule switches on. It sees each command that names
// a key whose policy has any feature, and no other command.
type Feature interface {
	// Serve runs on the goroutine that reads the client's commands, and holds up
	// only that client. If it does nothing, the command goes on as usual. The
	// Call is borrowed, and so are its bytes.
	Serve(*Call)
}

// Call is one command of a client that Redis has accepted. Features get it in
// turn, until one sets its Reply or Pending.
type Call struct {
	Spec *command.Spec
	Args [][]byte
	// Keys are the command's keys that have a feature. For EXEC they are those that
	// the transaction has watched and queued.
	Keys []Key

	Client uint64 // identifies the connection
	Batch  uint64 // is equal for the commands of a connection that arrived together
	RESP3  bool

	Queued   bool // the command is inside MULTI, and runs only at EXEC
	Watching bool // the client has a WATCH in force
	// Enclosed counts the commands that features have put in the open transaction.
	// MayEnclose says whether they may put more.
	Enclosed   int
	MayEnclose bool
	// Partial is set for a command over 1 MiB, whose Args may be only its start. It
	// must not be rewritten, and refusing it may disconnect the client.
	Partial bool
	// Repeats is set if the command arrived with the one just before it, which had the
	// same Spec and key, which this feature let pass, and to which no other gave a
	// Reply. It is false at least once in each RunTime.
	Repeats bool
	// Large is set if a key has lately had a huge reply, which should not be held whole.
	Large bool

	// Runner runs commands as the client: with its user, database and protocol. Clients
	// that have those in common get equal Runners. It is nil if this command needs a
	// connection of the client's own.
	Runner script.Transactor
	// Replica is Runner for sending the command, a read, to a replica. It is nil unless
	// the rules allow that and one is ready.
	Replica script.Runner

	Conn
	Outcome
}

// Conn is what a feature may ask of the client's connection. Each method may wait.
type Conn interface {
	// Await returns when the client's earlier commands have run. It passes over reads of
	// other keys if this is a read too, and over Pendings of the same Spec and key, whose
	// order their feature keeps. Call it before acting on the keys.
	Await()
	// AwaitAll is Await with no exception, and sends the client the replies that are ready.
	// Call it before a long wait, and before learning what a write relies on.
	AwaitAll()
	// Delegate returns a Runner for running the command itself, as a Pending. A client
	// without a Runner has one too, if a lane would do just what its own connection would.
	// It first waits for all earlier commands, except the Pendings that are inOrder.
	Delegate(inOrder func(Pending) bool) script.Transactor
	// Identity is Runner for asking what the client may do in a database. It is never nil.
	Identity(db int) script.Transactor
	// Cached returns the reply that the command will get from the cache, or nil. If that
	// reply is invalidated before the features are done, they see the command once more.
	Cached() []byte
	// CachedValue is Cached for a GET of the command's one key, whatever the key's rule says
	// of caching. Any write invalidates that reply. If there is none, it starts a fill.
	CachedValue() []byte
}

// Outcome is what features make of a Call. The zero Outcome lets the command pass.
type Outcome struct {
	// Reply is given in place of Redis's, and is owned by the proxy from then on. Without a
	// Runner it must be an error, which also fails a transaction. It is no hand-over.
	Reply []byte
	// Pending is a Reply that is not there yet. It needs a Runner or a Delegate.
	Pending Pending
	// Rewrite is a command on the same keys, which later features and Redis get instead.
	Rewrite []string
	// Enclose is put in the client's transaction.
	Enclose []Enclosure
	// After is called when Redis, or a Pending, has answered the command. It is not
	// called for a command that is only queued, or lost. These must not block.
	After []func()
}

// Enclosure is two commands in a client's transaction: one just before the client's command,
// and one before the next SELECT or EXEC, unless an equal one waits for that. The client
// sees nothing of them, but if Redis will not queue one the transaction fails.
type Enclosure struct{ Before, After []string }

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
	Policy  *rules.Policy
	Hot     bool
	Written bool // the command may change it

	Overwritten bool // the command deletes or replaces it, whatever it holds
}

// ID returns an owned copy of the key's database and name.
func (k Key) ID() dbkey.Key { return dbkey.Key{DB: k.DB, Name: string(k.Name)} }
