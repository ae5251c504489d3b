// Package counter spreads a hot counter, or a hot stock, over sub-keys on all
// primaries. It has the rules.Features of split and stock.
//
// A key that is spread has a record on its own slot, which names an epoch and its
// sub-keys. A sub-key only accumulates. The key's whole value is what it holds,
// plus what the sub-keys hold beyond what the record says is absorbed. Folding
// moves that difference in one script, so it can be repeated, raced or cut short.
//
// A stock is a counter that is paid for first. A sidecar takes a small lot out of the key,
// and a sub-key then only notes what it sells of that. So whoever knows nothing of lots
// sees too few units and never too many. What is unsold goes back when the epoch ends.
//
//	a key that is whole   every command runs as with no rule
//	read                  add up the key and its sub-keys
//	any other command     hold the key whole, close the epoch, run the command
//
// Sidecars share nothing but those keys, and an index of the epochs. Additions and takes
// run as the client, and the rest as the sidecar. Any goroutine may call anything.
package counter

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
	"heatsink/internal/feature/batch"
	"heatsink/internal/feature/change"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// The events of a key that starts, and stops, being spread by this sidecar.
	splitEvent  events.Kind = "split"
	foldedEvent events.Kind = "folded"
	// stockEvent tells of units that are not sold, and of a script that is no take.
	stockEvent events.Kind = "stock"

	// Past this rate, those are left out of the events and the log.
	warningsPerSecond, warningBurst = 1, 20
)

// Config is what Counters work with.
type Config struct {
	feature.Env
	Recorder *change.Recorder

	// Load fills a missing key whose rule has load. If that fails, it returns the reply for a
	// write of the key. client may be nil.
	Load func(k dbkey.Key, p *rules.Policy, client script.Runner) (found bool, refusal []byte)
	// Changed is told of a change that no client's command has made.
	Changed func(k dbkey.Key, p *rules.Policy)

	MergeWait time.Duration
}

// Counters serves the keys under split and stock rules.
type Counters struct {
	cfg      Config
	counts   counts
	workers  sync.WaitGroup
	warnings *rate.Limiter

	// These hold only what clients are waiting for, and are bounded as that is.
	increments, takes batch.Queues[queueID, *op]
	sums              batch.Queues[dbkey.Key, *sum]
	gathers           batch.Queues[gatherID, *error]
	checks            batch.Queues[dbkey.Key, check]

	warned  atomic.Bool // that the sidecar's own credentials are refused
	listing atomic.Pointer[listing]
	scripts takeScripts
	sales   sales

	mu      sync.RWMutex
	pauses  int
	spreads map[dbkey.Key]*spread // at most maxSpreads
}

// queueID is the commands that can share a batch.
type queueID struct {
	runner script.Transactor
	key    dbkey.Key
}

// op is one client's command in a batch. It is a feature.Pending.
type op struct {
	batch.Command // its Args are nil for HEATSINK.TAKE

	spec   *command.Spec
	field  string  // of a sub-key
	n      int64   // the delta, or the units to take; 0 for a command that is no take
	spread *spread // nil for a stock that is not hot
	stock  dbkey.Key
	sha    string // of a take_script

	inSubKey bool // it is added, and waits for its estimate
}

// New returns Counters that Run will start.
func New(cfg Config) *Counters {
	c := &Counters{cfg: cfg, spreads: make(map[dbkey.Key]*spread), warnings: rate.NewLimiter(warningsPerSecond, warningBurst)}
	c.sales = sales{caller: newID(), byKey: make(map[dbkey.Key]memory), watching: make(map[group]bool)}
	c.increments.Run, c.increments.Workers = c.add, &c.workers
	c.takes.Run, c.takes.Workers, c.takes.Wait = c.sell, &c.workers, c.takeWait
	c.sums.Run, c.sums.Workers = c.runSum, &c.workers
	c.gathers.Run, c.gathers.Workers = c.runGather, &c.workers
	c.checks.Run, c.checks.Workers = c.runCheck, &c.workers
	return c
}

// Front returns the feature that sees a command before its keys are loaded. It weighs
// each command, and serves takes, which find out by themselves that a key is missing.
func (c *Counters) Front() feature.Feature { return front{c} }

type front struct{ *Counters }

func (f front) Serve(call *feature.Call) {
	if k, only := onlyKey(call); only && k.Policy.Stock > 0 && f.serveTake(call, k) {
		return
	}
	if !call.Queued {
		f.weigh(call)
	}
}

func onlyKey(call *feature.Call) (feature.Key, bool) {
	if keys := call.Keys; len(keys) == 1 && call.Spec.Effect == command.None {
		return keys[0], true
	}
	return feature.Key{}, false
}

// weigh keeps the lead of a command's keys.
func (c *Counters) weigh(call *feature.Call) {
	if k, only := onlyKey(call); only && k.Policy.Split > 0 && call.Spec.Increment != command.NoIncrement {
		if k.Hot && call.Runner != nil {
			c.wantSpread(k.ID(), call.Runner)
		}
		return
	}
	kind := kindOf(call)
	for _, k := range call.Keys {
		if !k.Policy.Sharded() || kind == needsNothing || !k.Written && k.Policy.Cache {
			continue
		}
		amount := gatherCost(shardsOf(k.Policy))
		if kind == needsSum {
			amount = readCost(shardsOf(k.Policy))
		}
		if s := c.findSpread(k.ID()); s != nil {
			s.charge(amount, leastLead)
		}
	}
}

func (c *Counters) wantSpread(k dbkey.Key, runner script.Runner) *spread {
	s := c.spreadOf(k)
	if s != nil {
		s.want(runner)
	}
	return s
}

// Serve implements feature.Feature.
func (c *Counters) Serve(call *feature.Call) {
	k, only := onlyKey(call)
	switch kind := kindOf(call); {
	case call.Queued: // it is EXEC that matters
	case only && k.Policy.Split > 0 && call.Spec.Increment != command.NoIncrement:
		c.serveIncrement(call, k)
	case only && c.serveOtherSale(call, k):
	case kind == needsSum:
		c.serveSum(call)
	case kind == needsWhole:
		c.settle(call)
	}
}

func (c *Counters) policyOf(k dbkey.Key) *rules.Policy { return c.cfg.Rules().For([]byte(k.Name)) }

// recording is for a batch's commands on the key itself, which may be persisted.
func (c *Counters) recording(id queueID) script.Transactor {
	return c.cfg.Recorder.Runner(id.runner, change.Of(id.key, c.policyOf(id.key)))
}

func (c *Counters) warn(k dbkey.Key, text string) {
	if c.warnings.Allow() {
		c.cfg.Events.Record(stockEvent, k.DB, k.Name, text)
		c.cfg.Log.Warn("stock: "+text, zap.String("key", k.Name), zap.Int("db", k.DB))
	}
}

// errorReply words a failure after which the client's own command has not run.
func errorReply(err error) []byte {
	if refusal, ok := errors.AsType[script.Refusal](err); ok {
		return redcon.AppendError(nil, string(refusal))
	}
	return redcon.AppendError(nil, "ERR heatsink cannot fold this key: "+err.Error())
}

// Stats is what Counters hold and have done.
// The tags declare the metrics, as admin.Stats describes.
type Stats struct {
	Keys int `gauge:"split_keys" help:"Counters and stocks that this sidecar spreads over sub-keys."`

	Increments   uint64 `counter:"split_increments" help:"Increments that went to a sub-key."`
	TakesSold    uint64 `counter:"takes" label:"result=sold" help:"Takes from a stock."`
	TakesRefused uint64 `counter:"takes" label:"result=refused"`
	GivenUp      uint64 `counter:"stock_units_given_up" help:"Units that were taken off a stock unsold, so that none is sold twice."`
	Corrected    uint64 `counter:"stock_units_corrected" help:"Units that were taken off a stock again after Redis lost its latest sales."`
	Folds        uint64 `counter:"folds" help:"Times that sub-keys were folded into their key."`
	Strays       uint64 `counter:"stray_keys_folded" help:"Split keys made whole after their sidecars had gone."`
	Dropped      uint64 `counter:"split_sums_dropped" help:"Sums that a key could not take, having been overwritten directly in Redis."`
}

type counts struct{ increments, sold, refused, folds, strays, dropped, givenUp, corrected atomic.Uint64 }

// Stats returns the current figures.
func (c *Counters) Stats() Stats {
	n := &c.counts
	stats := Stats{
		Increments: n.increments.Load(), TakesSold: n.sold.Load(), TakesRefused: n.refused.Load(),
		Folds: n.folds.Load(), Strays: n.strays.Load(), Dropped: n.dropped.Load(), GivenUp: n.givenUp.Load(),
		Corrected: n.corrected.Load(),
	}
	for _, s := range c.allSpreads() {
		if spreading, _ := s.status(); spreading {
			stats.Keys++
		}
	}
	return stats
}

// Spreading reports whether a key is being spread, and if its rule asks for that in vain, why.
func (c *Counters) Spreading(k dbkey.Key) (spreading bool, reason string) {
	if s := c.findSpread(k); s != nil && !c.paused() {
		spreading, reason = s.status()
	}
	if notice := c.scripts.notice(c.policyOf(k).TakeScript); notice != "" && !spreading {
		reason = notice
	}
	return spreading, reason
}

func answerAll(ops []*op, reply []byte, err error) {
	for _, o := range ops {
		o.Result, o.Err = reply, err
	}
}
