package counter

import (
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/feature/batch"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

const (
	// maxTake keeps the sum of a batch within what Lua counts exactly.
	maxTake = 1 << 40
	// allowedLife is how long a scope's takes are refused by a read, after Redis has run one of them.
	allowedLife = 10 * time.Second
	// worthwhileBatch is how many takes of a loaded or persisted stock make up for its bookkeeping.
	// No number of commands that run as written does.
	worthwhileBatch = 8

	takeArityError = "ERR wrong number of arguments for 'heatsink.take' command"
	takeRangeError = "ERR the units to take must be an integer from 1 to 1099511627776"

	soldReply, refusedReply = ":1\r\n", ":0\r\n"
)

// shelf is what a sidecar last saw of a hot stock. It only says which way to try first.
type shelf struct {
	known   bool
	left    int64 // in the key itself
	allowed map[script.Runner]time.Duration

	client   uint64        // of the latest take
	sharedAt time.Duration // when that was another than the one before
}

// takeOf returns a command that is a take, or may stand for one. Otherwise it may give the command's error.
func (c *Counters) takeOf(call *feature.Call, k feature.Key) (o *op, problem string) {
	args, own := call.Args, call.Spec.Name == "heatsink.take"
	if own && len(args) != 3 {
		return nil, takeArityError
	}
	// Loads and write-back go on in observe mode, and would cost the script several times what they do a take.
	if !own && (!c.isTakeScript(call, k) || c.paused() && !k.Policy.UsesOrigin()) {
		return nil, ""
	}
	switch n, ok := resp.ParseInt(args[len(args)-1]); {
	case ok && 0 < n && n <= maxTake && own:
		return &op{n: n, stock: k.ID()}, ""
	case ok && 0 < n && n <= maxTake:
		return &op{n: n, stock: k.ID(), Command: batch.Command{Args: resp.Words(args)}, sha: k.Policy.TakeScript}, ""
	case own:
		return nil, takeRangeError
	}
	return nil, ""
}

// serveTake reports whether the command is a take that it has dealt with.
func (c *Counters) serveTake(call *feature.Call, k feature.Key) bool {
	o, problem := c.takeOf(call, k)
	switch {
	case problem != "":
		call.Reply = redcon.AppendError(nil, problem)
		return true
	case o == nil:
		return false
	case call.Runner == nil:
		if o.Args == nil {
			call.Rewrite = o.Request()
		}
		return false
	case k.Hot:
		o.spread = c.wantSpread(o.stock, call.Runner)
	case o.Args != nil && !k.Policy.UsesOrigin() && !c.MayBeSpread(o.stock): // the script itself costs the least
		return false
	}
	return c.enqueueSale(call, o)
}

// serveOtherSale takes over another command that may sell from a loaded stock, so that this
// sidecar knows what is left before its client has the reply.
func (c *Counters) serveOtherSale(call *feature.Call, k feature.Key) bool {
	spec := call.Spec
	_, _, wellFormed := spec.Increment.Parse(call.Args) // one that Redis will not queue would fail its whole batch
	sells := wellFormed && !onlyAdds(call) || spec.Flags.Has(command.Script)
	if !sells || !k.Written || !watched(k.Policy, k.ID()) || call.Runner == nil {
		return false
	}
	o := &op{Command: batch.Command{Args: resp.Words(call.Args)}, stock: k.ID()}
	if k.Hot {
		o.spread = c.spreadOf(o.stock)
	}
	return c.enqueueSale(call, o)
}

func (c *Counters) enqueueSale(call *feature.Call, o *op) bool {
	runner := call.Runner
	if o.Args == nil {
		call.Await()
	} else if runner = call.Delegate(o.keepsOrderWith); runner == nil { // a script may use any key
		return false
	}
	if o.spread != nil {
		o.spread.noteClient(call.Client)
	}
	o.Ready = c.takes.Add(queueID{runner, o.stock}, o)
	call.Pending = o
	return true
}

func (o *op) keepsOrderWith(p feature.Pending) bool {
	other, ours := p.(*op)
	return ours && other.stock == o.stock
}

// Request returns what runs a take by itself.
func (o *op) Request() []string {
	if o.Args != nil {
		return o.Args
	}
	return call(takeAloneScript, o.stock.Name, itoa(o.n)).Eval()
}

// SoldOut returns the feature that refuses a take if the cache shows that the whole stock has too
// few units. It comes before those that would count the take as a write.
func (c *Counters) SoldOut() feature.Feature { return soldOut{c} }

type soldOut struct{ *Counters }

func (f soldOut) Serve(call *feature.Call) {
	k, only := onlyKey(call)
	if !only || !k.Policy.CacheSoldOut || !k.Written || call.Runner == nil {
		return
	}
	s, args := f.findSpread(k.ID()), call.Args
	if n, _ := resp.ParseInt(args[len(args)-1]); !s.looksShort(call.Runner, n) || f.paused() {
		return
	}
	o, _ := f.takeOf(call, k)
	if o == nil || !f.mayReplace(o, refusing) || f.MayBeSpread(o.stock) {
		return
	}
	if left, found, ok := unitsIn(call.CachedValue()); ok && left < o.n && (found || o.Args == nil && k.Policy.Load == nil) {
		s.keepAlive()
		f.counts.refused.Add(1)
		call.Reply = []byte(refusedReply)
	}
}

// unitsIn reads the reply to a GET of a stock.
func unitsIn(reply []byte) (units int64, found, ok bool) {
	if resp.IsNil(reply) {
		return 0, false, true
	}
	_, value := redcon.ReadNextRESP(reply)
	units, ok = resp.ParseInt(value.Data)
	return units, true, ok && value.Type == redcon.Bulk
}

// takeWait lets takes gather where one batch costs Redis more than the few in it would have alone.
func (c *Counters) takeWait(id queueID, ops []*op) time.Duration {
	s, p := ops[0].spread, c.policyOf(id.key)
	if s == nil || len(ops) >= worthwhileBatch && ops[0].n > 0 || !p.UsesOrigin() {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epoch.inUse() || clock.Now()-s.shelf.sharedAt > 4*c.cfg.MergeWait {
		return 0
	}
	return c.cfg.MergeWait
}

func (s *spread) noteClient(client uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shelf.client != client {
		s.shelf.client, s.shelf.sharedAt = client, clock.Now()
	}
}

func (s *spread) keepAlive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wantedAt = clock.Now()
}

// These take a nil spread too.

func (s *spread) lastSeen() (left int64, known bool) {
	if s == nil {
		return 0, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shelf.left, s.shelf.known
}

// see notes the units in the key, and that Redis has just let allowed, if given, run a take.
func (s *spread) see(left int64, allowed script.Runner) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shelf.left, s.shelf.known = left, true; allowed != nil {
		s.shelf.allowed = remember(s.shelf.allowed, allowed, clock.Now()+allowedLife)
	}
}

// looksShort reports whether a read is likely to settle a scope's take of n units.
func (s *spread) looksShort(runner script.Runner, n int64) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shelf.known && s.shelf.left < n && clock.Now() < s.shelf.allowed[runner]
}
