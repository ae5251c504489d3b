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
	sizer     *resp.Sizer // while a reply with elements comes in pieces

	oneKey [1]traced // the first room for those
	short  [40]byte
}

type traced struct {
	spec    *command.Spec
	request int // its part of the bytes
	nameEnd int32
	db      int32
	place   int32 // of its element in the reply

	written, spared bool
}

// tracing is what a client keeps for sampling.
type tracing struct {
	sampler insight.Sampler
	queued  *trace // the open transaction, as of the replies; nil until there is one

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

// traceInto makes t the trace of r. Only MGET and MSET say which bytes are whose. Those
// of another command count for its first key.
func (c *client) traceInto(t *trace, r *request) {
	t.keys, t.names, t.bytes, t.arrivedAt = t.keys[:0], t.names[:0], 0, c.batch.arrivedAt
	if len(r.keys) > cap(t.keys) {
		t.keys, t.names = slices.Grow(t.keys, len(r.keys)), slices.Grow(t.names, min(len(r.Raw), len(r.keys)*len(t.short)))
	}
	for i := range r.keys {
		key, name := traced{spec: r.spec, db: int32(c.login.db), place: noPlace, written: r.keys[i].written}, r.names[i].Name
		switch {
		case len(r.keys) == 1:
			key.request = len(r.Raw)
		case r.spec.Name == "mget":
			key.request, key.place = len(r.Raw)/len(r.keys), int32(i)
		case (r.spec.Name == "mset" || r.spec.Name == "msetnx") && 2*i+2 < len(r.Args):
			key.request = len(name) + len(r.Args[2*i+2])
		case i == 0:
			key.request = len(r.Raw)
		}
		t.add(key, name)
	}
}

// traceRest counts more bytes of a command that is streamed, unless they may be those of keys that it has not named yet.
func (s *slot) traceRest(bytes int) {
	if t := &s.trace; len(t.keys) > 0 && s.sideEffects&everyKey == 0 {
		t.keys[len(t.keys)-1].request += bytes
		t.bytes += bytes
	}
}

// traceQueued leaves a command that Redis has queued to be recorded with its result.
func (c *client) traceQueued(s *slot) {
	if c.tracing.queued == nil {
		c.tracing.queued = new(trace)
	}
	q, place := c.tracing.queued, int32(c.txn.results.queued)
	if len(q.names)+len(s.trace.names)+(len(q.keys)+len(s.trace.keys))*tracedSize > maxQueuedTrace {
		return
	}
	s.trace.each(func(key traced, name []byte) {
		key.place, place = place, noPlace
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

// elements returns how many elements of the reply are those of keys.
func (t *trace) elements() (n int) {
	for i := range t.keys {
		n = max(n, int(t.keys[i].place)+1)
	}
	return n
}

// measure follows a reply that comes in pieces.
func (c *client) measure(s *slot, piece resp.Piece) {
	if !s.command {
		return
	}
	var elements int
	if piece.First {
		if elements = c.traceOf(s).elements(); elements > 0 {
			s.trace.sizer = new(resp.Sizer)
		}
	}
	if s.trace.sizer != nil {
		s.trace.sizer.Feed(piece, elements)
	}
}

// sample offers the sampler a command that has been answered, given the last piece of its reply.
func (c *client) sample(s *slot, last resp.Piece) {
	t := c.traceOf(s)
	if weight := c.tracing.sampler.Weight(s.size + t.bytes); weight > 0 {
		if s.note == nil || !s.note.blocks {
			c.server.latency[s.path].add(clock.Now()-s.trace.arrivedAt, weight)
		}
		c.record(t, s.size, sizesOf(t, s.trace.sizer, last), s.spared, weight)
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
	var whole resp.Sizer
	if n := t.elements(); n > 0 && last.First {
		whole.Feed(last, n)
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
	c.record(t, len(reply), sizesOf(t, nil, resp.Piece{Bytes: reply, First: true, Last: true}), true, weight)
}

func (c *client) record(t *trace, reply int, sizes []int, spared bool, weight float64) {
	cmd := insight.Command{Weight: weight}
	if len(t.keys) == 0 {
		c.server.insight.Record(&cmd) // so that the pace allows for it
		return
	}
	cmd.Client = c.identify()
	t.each(func(key traced, name []byte) {
		access := &c.tracing.access
		*access = [...]insight.Access{{Key: name, Written: key.written, Spared: spared || key.spared, Request: key.request}}
		if key.place == noPlace {
			access[0].Reply = reply
		} else if int(key.place) < len(sizes) {
			access[0].Reply = sizes[key.place]
		}
		cmd.Name, cmd.DB, cmd.Keys, reply = key.spec.Name, int(key.db), access[:], 0
		c.server.insight.Record(&cmd)
		access[0].Key = nil
	})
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
	}
	return t.client
}

// sentFor charges a key with a command of the sidecar's own.
func (s *Server) sentFor(key dbkey.Key) {
	name := []byte(key.Name)
	s.cfg.Detector.Sent(s.cfg.Cache.Hash(name), key.DB, 1)
	s.insight.Sent(key.DB, name, 1)
}
