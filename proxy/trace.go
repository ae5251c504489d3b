package proxy

import (
	"cmp"
	"slices"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
)

// Whether a command is sampled depends on the size of its reply, and by then its bytes are
// gone. So each slot keeps a trace: the names of its keys, and no value.

const (
	// keptNames is the most room for names that a slot keeps for its next command.
	keptNames = 256
	// maxQueuedTrace bounds the trace of an open transaction, in bytes. The commands past it are
	// recorded as they are queued, without their results.
	maxQueuedTrace = 64 << 10
	tracedSize     = 32

	// noPlace is the place of a key whose reply is not one element of an array.
	noPlace = -1
)

// trace is the keys of a command, or of the commands of a transaction.
type trace struct {
	keys      []traced
	names     []byte
	bytes     int // of the requests
	arrivedAt time.Duration
	sizer     *resp.Sizer // while an MSET, or a reply with elements, comes in pieces

	oneKey [1]traced // the first room for those
	short  [40]byte
}

type traced struct {
	spec    *command.Spec
	request int // its part of the bytes
	nameEnd int32
	db      int32
	place   int32 // of its element in the reply

	written, spared, hot bool
	opens                bool // an array within the reply starts with its element
}

// tracing is what a client keeps for sampling.
type tracing struct {
	sampler insight.Sampler
	queued  *trace // the open transaction, as of the replies; nil until there is one
	inner   int32  // the places that its MGETs take, beyond one each

	name, user string // that client was made from
	client     insight.Client

	access [1]insight.Access // room for the one being recorded
}

func (t *trace) shrink() { t.keys, t.names, t.sizer = t.oneKey[:0], t.short[:0], nil }

func (t *trace) isLarge() bool {
	return cap(t.names) > keptNames || cap(t.keys) > keptSlots || t.sizer != nil
}

func (t *trace) add(key traced, name []byte) {
	t.names = insight.AppendName(t.names, name)
	key.nameEnd = int32(len(t.names))
	t.keys, t.bytes = append(t.keys, key), t.bytes+key.request
}

// each visits the keys, with their names borrowed.
func (t *trace) each(visit func(key traced, name []byte)) {
	var from int32
	for _, key := range t.keys {
		visit(key, t.names[from:key.nameEnd])
		from = key.nameEnd
	}
}

// traceInto makes t the trace of r. Only MGET says which part of a reply is whose. Another reply counts for the first key.
func (c *client) traceInto(t *trace, r *request) {
	t.keys, t.names, t.bytes, t.arrivedAt = t.keys[:0], t.names[:0], 0, c.batch.arrivedAt
	if len(r.keys) > cap(t.keys) {
		t.keys, t.names = slices.Grow(t.keys, len(r.keys)), slices.Grow(t.names, min(len(r.Raw), len(r.keys)*len(t.short)))
	}
	for i := range r.keys {
		key := traced{
			spec: r.spec, request: r.spec.BytesFor(len(r.keys), i, r.names[i].Name, r.Args, len(r.Raw)),
			db: int32(c.login.db), place: noPlace, written: r.keys[i].written, hot: r.keys[i].ref.Hot(),
		}
		if len(r.keys) > 1 && r.spec.Name == "mget" {
			key.place = int32(i)
		}
		t.add(key, r.names[i].Name)
	}
	if len(r.keys) > 0 && r.Partial && r.spec.SetsSeveral() {
		t.sizer = &resp.Sizer{Limit: 1 + 2*len(r.keys)}
		t.sizer.Feed(resp.Piece{Bytes: r.Raw, First: true})
	}
}

// addRest counts more of a command that is streamed.
func (t *trace) addRest(piece []byte) {
	t.bytes += len(piece)
	switch n := len(t.keys); {
	case t.sizer != nil:
		if t.sizer.Feed(resp.Piece{Bytes: piece}); len(t.sizer.Sizes) > 2*n {
			t.keys[n-1].request = t.sizer.Sizes[2*n]
		}
	case n == 1 || n > 0 && t.keys[0].spec.Flags.Has(command.Script):
		t.keys[0].request += len(piece)
	}
}

// traceQueued leaves a command that Redis has queued to be recorded with its result.
func (c *client) traceQueued(s *slot) {
	if c.tracing.queued == nil {
		c.tracing.queued = new(trace)
	}
	if c.txn.results.queued == 0 {
		c.tracing.inner = 0
	}
	q, first := c.tracing.queued, int32(c.txn.results.queued)+c.tracing.inner
	if len(q.names)+len(s.trace.names)+(len(q.keys)+len(s.trace.keys))*tracedSize > maxQueuedTrace {
		return
	}
	place := first
	s.trace.each(func(key traced, name []byte) {
		if key.opens = key.place == 0; key.place == noPlace {
			key.place, place = place, noPlace
		} else {
			c.tracing.inner += min(key.place, 1)
			key.place += first
		}
		q.add(key, name)
	})
	s.trace.keys = s.trace.keys[:0]
}

// traceOf returns the trace that a slot's reply is about: the transaction's, if the reply has ended that.
func (c *client) traceOf(s *slot) *trace {
	if q := c.tracing.queued; q != nil && len(q.keys) > 0 && s.path == PathOwn && !c.session.Multi {
		return q
	}
	return &s.trace
}

// newSizer returns one for the elements of the reply that are those of keys.
func (t *trace) newSizer() (z resp.Sizer) {
	for i := range t.keys {
		if z.Limit = max(z.Limit, int(t.keys[i].place)+1); t.keys[i].opens {
			z.Open = append(z.Open, int(t.keys[i].place))
		}
	}
	return z
}

// measure follows a reply that comes in pieces.
func (c *client) measure(s *slot, piece resp.Piece) {
	if piece.First && s.command {
		if z := c.traceOf(s).newSizer(); z.Limit > 0 {
			s.trace.sizer = new(z)
		}
	}
	if s.trace.sizer != nil {
		s.trace.sizer.Feed(piece)
	}
}

// sample offers the sampler a command that has been answered, given the last piece of its reply.
func (c *client) sample(s *slot, last resp.Piece) {
	t := c.traceOf(s)
	if weight := c.tracing.sampler.Weight(s.size + t.bytes); weight > 0 {
		if s.note == nil || !s.note.blocks {
			c.server.latency[s.path].add(clock.Now()-s.trace.arrivedAt, weight)
		}
		how := insight.Access{
			Reply: s.size, Spared: s.spared, Unmergeable: s.unmergeable, Dedicated: s.path == PathOwn, Lone: s.next == nil && c.queue.lastBatch != s.batch,
		}
		c.record(t, how, sizesOf(t, s.trace.sizer, last), weight)
	}
	if t != &s.trace {
		if t.keys, t.names, t.bytes = t.keys[:0], t.names[:0], 0; t.isLarge() {
			t.shrink()
		}
	}
}

// sizesOf returns those of the elements that are the replies of t's keys.
func sizesOf(t *trace, sizer *resp.Sizer, last resp.Piece) []int {
	if sizer != nil {
		return sizer.Sizes
	}
	whole := t.newSizer()
	if whole.Limit > 0 {
		whole.Feed(last)
	}
	return whole.Sizes
}

// recordHit is sample for a hit that has had no slot, and that the sampler has picked.
func (c *client) recordHit(r *request, reply []byte, weight float64) {
	c.server.latency[PathCache].add(clock.Now()-c.batch.arrivedAt, weight)
	s := c.newSlot()
	defer c.recycle(s)
	t := &s.trace
	c.traceInto(t, r)
	c.record(t, insight.Access{Reply: len(reply), Spared: true}, sizesOf(t, nil, resp.Piece{Bytes: reply, First: true, Last: true}), weight)
}

// record adds t's keys to the sample. how has what they have in common, and the size of the whole reply.
func (c *client) record(t *trace, how insight.Access, sizes []int, weight float64) {
	var cmd insight.Command
	if len(t.keys) == 0 {
		c.server.insight.Record(&cmd) // so that the pace allows for it
		return
	}
	cmd.Client, cmd.Keys = c.identify(), c.tracing.access[:]
	a := &cmd.Keys[0]
	t.each(func(key traced, name []byte) {
		*a, how.Reply = how, 0
		a.Key, a.Written, a.Hot, a.Spared, a.Request = name, key.written, key.hot, a.Spared || key.spared, key.request
		if key.place != noPlace {
			if a.Reply = 0; int(key.place) < len(sizes) {
				a.Reply = sizes[key.place]
			}
		}
		if cmd.Weight = weight * c.tracing.sampler.WeightAmong(len(t.keys), a.Request+a.Reply); cmd.Weight > 0 {
			cmd.Name, cmd.DB = key.spec.Name, int(key.db)
			c.server.insight.Record(&cmd)
		}
	})
	a.Key = nil
}

// identify returns who the client is. One on a Unix socket has the socket's address.
func (c *client) identify() insight.Client {
	t, name, user := &c.tracing, c.session.Settings.Name(), cmp.Or(c.session.Scope.User, "default")
	if name != t.name || user != t.user {
		address := c.conn.RemoteAddr()
		if own := c.conn.LocalAddr(); own.Network() == "unix" {
			address = own
		}
		t.name, t.user, t.client = name, user, insight.NewClient(name, address.String(), user)
		t.client.Port = cmp.Or(t.client.Port, -int(c.id))
	}
	return t.client
}

// sentFor charges a key with a command of the sidecar's own.
func (s *Server) sentFor(key dbkey.Key) {
	name := []byte(key.Name)
	s.cfg.Detector.Sent(s.cfg.Cache.Hash(name), key.DB)
	s.insight.Sent(key.DB, name)
}
