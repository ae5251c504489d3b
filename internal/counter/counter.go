// Package counter spreads a hot counter, or a hot stock, over sub-keys on all
// primaries. It is the rules.Feature of split and stock.
//
// A key that is spread has a record on its own slot, which names an epoch and its
// sub-keys. A sub-key only accumulates. The key's whole value is what it holds,
// plus what the sub-keys hold beyond what the record says is absorbed. Folding
// moves that difference in one script, so it can be repeated, raced or cut short.
// A stock is a counter that is only decremented, by at most a quota in each sub-key.
//
//	read   fold, then read the key
//	write  hold the record, close the epoch, write the key, release
//
// Sidecars share nothing but those keys, and an index by which they find the ones
// that a crash has left. Additions and takes run as the client, and the rest as
// the sidecar. Any goroutine may call anything.
package counter

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tidwall/redcon"
	"go.uber.org/zap"

	"heatsink/internal/batch"
	"heatsink/internal/change"
	"heatsink/internal/command"
	"heatsink/internal/events"
	"heatsink/internal/rules"
	"heatsink/internal/script"
	"heatsink/internal/topology"
)

// The events of a key that starts, and stops, being spread by this sidecar.
const (
	splitEvent  events.Kind = "split"
	foldedEvent events.Kind = "folded"
)

// Config is what Counters work with.
type Config struct {
	Own      func(db int) rules.Runner // with the sidecar's own credentials
	Rules    func() *rules.Set
	Recorder *change.Recorder
	Topology *topology.Topology
	Events   *events.Log
	Log      *zap.Logger
}

// Counters serves the keys under split and stock rules.
type Counters struct {
	cfg     Config
	counts  counts
	workers sync.WaitGroup

	increments, takes, reads batch.Queues[queueID, *op]

	warned  atomic.Bool // that the sidecar's own credentials are refused
	indexed atomic.Bool // the index may have keys

	mu      sync.RWMutex
	pauses  int
	spreads map[key]*spread // at most maxSpreads
}

// queueID is the commands that can share a batch.
type queueID struct {
	runner rules.Runner
	key    key
}

// op is one client's command in a batch. It is a rules.Pending.
type op struct {
	args   []string
	spec   *command.Spec
	field  string // of a sub-key
	n      int64  // the delta, or the units to take
	spread *spread

	done     <-chan struct{}
	reply    []byte
	err      error
	inSubKey bool // it is added, and waits for its estimate
}

func (o *op) Done() <-chan struct{}  { return o.done }
func (o *op) Reply() ([]byte, error) { return o.reply, o.err }

// New returns Counters that Run will start.
func New(cfg Config) *Counters {
	c := &Counters{cfg: cfg, spreads: make(map[key]*spread)}
	c.increments.Run, c.increments.Workers = c.add, &c.workers
	c.takes.Run, c.takes.Workers = c.sell, &c.workers
	c.reads.Run, c.reads.Workers = c.read, &c.workers
	return c
}

// Serve implements rules.Feature.
func (c *Counters) Serve(call rules.Call) {
	keys := call.Keys()
	only := len(keys) == 1 && call.Spec().Effect == command.None
	switch {
	case only && keys[0].Policy.Split > 0 && call.Spec().Increment != command.NoIncrement:
		c.serveIncrement(call, keys[0])
	case only && keys[0].Policy.Stock > 0 && c.serveTake(call, keys[0]):
	case only && keys[0].Policy.Sharded() && c.serveRead(call, keys[0]):
	case !call.Queued(): // or else it is EXEC that matters
		c.settle(call)
	}
}

func (c *Counters) enqueue(q *batch.Queues[queueID, *op], call rules.Call, k rules.Key, o *op) {
	call.Await()
	o.done = q.Add(queueID{call.Runner(), keyOf(k)}, o)
	call.Later(o)
}

func (c *Counters) ledger(k key) ledger { return ledger{c.cfg.Own(k.db), k, c.policyOf(k), &c.counts} }

func (c *Counters) policyOf(k key) *rules.Policy { return c.cfg.Rules().For([]byte(k.name)) }

// writer is for a batch's commands on the key itself, which may be persisted.
func (c *Counters) writer(id queueID) rules.Runner {
	return c.cfg.Recorder.Runner(id.runner, change.Key{DB: id.key.db, Name: id.key.name, Policy: c.policyOf(id.key)})
}

func keyOf(k rules.Key) key { return key{k.DB, string(k.Name)} }

// errorReply words a failure after which the client's own command has not run.
func errorReply(err error) []byte {
	if refusal, ok := errors.AsType[script.Refusal](err); ok {
		return redcon.AppendError(nil, string(refusal))
	}
	return redcon.AppendError(nil, "ERR heatsink cannot fold this key: "+err.Error())
}

// Stats is what Counters hold and have done.
type Stats struct {
	Keys                    int // that this sidecar is spreading
	Increments              uint64
	TakesSold, TakesRefused uint64
	Folds, Strays           uint64
	Dropped                 uint64 // sums that an overwritten key could not take
}

type counts struct{ increments, sold, refused, folds, strays, dropped atomic.Uint64 }

// Stats returns the current figures.
func (c *Counters) Stats() Stats {
	n := &c.counts
	stats := Stats{
		Increments: n.increments.Load(), TakesSold: n.sold.Load(), TakesRefused: n.refused.Load(),
		Folds: n.folds.Load(), Strays: n.strays.Load(), Dropped: n.dropped.Load(),
	}
	for _, s := range c.allSpreads() {
		if spreading, _ := s.status(); spreading {
			stats.Keys++
		}
	}
	return stats
}

// Spreading reports whether a key is being spread, and if that was tried in vain, why.
func (c *Counters) Spreading(db int, name string) (spreading bool, reason string) {
	if s := c.findSpread(key{db, name}); s != nil {
		return s.status()
	}
	return false, ""
}

func answerAll(ops []*op, reply []byte, err error) {
	for _, o := range ops {
		o.reply, o.err = reply, err
	}
}
