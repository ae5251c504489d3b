package proxy

import (
	"time"

	"heatsink/internal/control/insight"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// Whether a command is sampled depends on the size of its reply, and by then its bytes are gone. So its slot
// keeps the names of its keys, and no value. Most need only a brief, which lies in the slot itself.

const (
	// keptNames is the most room for names that a trace keeps for its next use.
	keptNames = 8 << 10
	// maxQueuedTrace bounds the trace of an open transaction, in bytes. The commands past it are
	// recorded as they are queued, without their results.
	maxQueuedTrace = 64 << 10
	tracedSize     = 32

	// noPlace is the place of a key whose reply is not one element of an array.
	noPlace = -1
)

// brief is what every slot keeps of its command.
type brief struct {
	arrivedAt time.Duration
	bytes     int // of the request
	db        int32
	nameLen   int32 // of its one key; or -1 if it has none, or has a trace
	name      [56]byte
}

// trace is the keys of a command, or of the commands of a transaction.
type trace struct {
	keys  []traced
	names []byte
	sizer *resp.Sizer // while an MSET, or a reply with elements, comes in pieces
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
	sampler     insight.Sampler
	queued      *trace // the open transaction, as of the replies; nil if there is none
	queuedBytes int    // of its requests
	inner       int32  // the places that its MGETs take, beyond one each

	name, user string // that client was made from
	client     insight.Client

	access [1]insight.Access // room for the one being recorded
}

func (s *Server) newTrace() *trace {
	if t, _ := s.traces.Get().(*trace); t != nil {
		return t
	}
	return new(trace)
}

func (s *Server) freeTrace(t *trace) {
	if cap(t.names) <= keptNames && cap(t.keys) <= keptKeys {
		*t = trace{keys: t.keys[:0], names: t.names[:0]}
		s.traces.Put(t)
	}
}

func (t *trace) add(key traced, name []byte) {
	t.names = insight.AppendName(t.names, name)
	key.nameEnd = int32(len(t.names))
	t.keys = append(t.keys, key)
}

// each visits the keys, with their names borrowed.
func (t *trace) each(visit func(key traced, name []byte)) {
	var from int32
	for _, key := range t.keys {
		visit(key, t.names[from:key.nameEnd])
		from = key.nameEnd
	}
}

// keepNames is for a new slot of r.
func (c *client) keepNames(s *slot, r *request) {
	b := &s.brief
	if b.arrivedAt, b.bytes, b.nameLen = c.batch.arrivedAt, 0, -1; len(r.keys) == 0 {
		return
	}
	if b.bytes = len(r.Raw); len(r.keys) == 1 && len(r.names[0].Name) <= len(b.name) && !r.Partial && !r.spec.Flags.Has(command.Script) {
		b.db, b.nameLen = int32(c.login.db), int32(copy(b.name[:], r.names[0].Name))
	} else {
		s.trace = c.traceOf(r)
	}
}

// traced returns the slot's trace, which it makes from the brief if need be.
func (s *slot) traced() *trace {
	if b := &s.brief; s.trace == nil {
		if s.trace = s.client.server.newTrace(); b.nameLen >= 0 {
			key := traced{spec: s.Spec, request: b.bytes, db: b.db, place: noPlace, written: s.keys[0].written, hot: s.keys[0].ref.Hot()}
			s.trace.add(key, b.name[:b.nameLen])
		}
	}
	return s.trace
}

// traceOf returns a new trace. Only MGET says which part of a reply is whose. Another reply counts for the first key.
func (c *client) traceOf(r *request) *trace {
	t := c.server.newTrace()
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
	if r.Partial && r.spec.SetsSeveral() {
		t.sizer = &resp.Sizer{Limit: 1 + 2*len(r.keys)}
		t.sizer.Feed(resp.Piece{Bytes: r.Raw, First: true})
	}
	return t
}

// traceRest counts more of a command that is streamed.
func (s *slot) traceRest(piece []byte) {
	t := s.traced()
	s.brief.bytes += len(piece)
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
	t, own := &c.tracing, s.traced()
	if t.queued == nil {
		t.queued, t.queuedBytes, t.inner = c.server.newTrace(), 0, 0
	}
	q, first := t.queued, int32(c.txn.results.queued)+t.inner
	if len(q.names)+len(own.names)+(len(q.keys)+len(own.keys))*tracedSize > maxQueuedTrace {
		return
	}
	place := first
	own.each(func(key traced, name []byte) {
		if key.opens = key.place == 0; key.place == noPlace {
			key.place, place = place, noPlace
		} else {
			t.inner += min(key.place, 1)
			key.place += first
		}
		q.add(key, name)
	})
	own.keys, t.queuedBytes, s.brief.bytes = own.keys[:0], t.queuedBytes+s.brief.bytes, 0
}

// endQueued gives the transaction's trace to the slot whose reply has ended it.
func (c *client) endQueued(s *slot) {
	t := &c.tracing
	s.trace, s.brief.bytes, t.queued = t.queued, t.queuedBytes, nil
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
func (t *trace) measure(piece resp.Piece) {
	if piece.First {
		t.sizer = new(t.newSizer())
	}
	if t.sizer != nil {
		t.sizer.Feed(piece)
	}
}

// sizes returns those of the elements that are the replies of t's keys.
func (t *trace) sizes(last resp.Piece) []int {
	if t.sizer != nil {
		return t.sizer.Sizes
	}
	whole := t.newSizer()
	if whole.Limit > 0 {
		whole.Feed(last)
	}
	return whole.Sizes
}
