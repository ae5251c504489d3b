package proxy

import (
	"sync"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/fifo"
	"heatsink/internal/redis/resp"
)

const (
	blockSize = 64 << 10
	// congested is the unread output past which a client is a slow reader. Its
	// commands take its own connection, where Redis holds the replies.
	congested = 512 << 10
	// graceTime is how long a client past ClientBuffer has to read some of it.
	graceTime = time.Second
	// lastReplyGrace is how long in all a lane waits on the last reply that it owes.
	lastReplyGrace = 10 * time.Second
)

type block [blockSize]byte

// output is the replies that a client's socket has not taken. It is kept in
// pooled blocks, so an idle client holds none and a backlog is never copied to
// grow.
type output struct {
	blocks *sync.Pool
	full   fifo.Queue[chunk]
	tail   chunk
	size   int

	writing bool          // the socket is full, and writeBacklog has the output
	lagging bool          // the client did not keep pace with a huge reply
	spared  time.Duration // how long the lane has waited, over the replies it now owes
	dropped bool          // nothing more reaches the client
}

type chunk struct {
	unsent []byte
	block  *block // nil if unsent is shared with the cache
	gap    *gap
}

// gap is the place of a reply that comes later than those behind it.
type gap struct {
	reply  []byte
	filled bool
}

func (o *output) leaveGap() *gap {
	g := new(gap)
	o.closeTail()
	o.full.Push(chunk{gap: g})
	return g
}

func (o *output) fillGap(g *gap, piece resp.Piece) {
	if o.dropped {
		return
	}
	g.reply = append(g.reply, piece.Bytes...)
	o.size += len(piece.Bytes)
	g.filled = piece.Last
}

// append copies p.
func (o *output) append(p []byte) {
	if o.dropped {
		return
	}
	o.size += len(p)
	for {
		t := &o.tail
		n := min(len(p), cap(t.unsent)-len(t.unsent))
		if t.unsent, p = append(t.unsent, p[:n]...), p[n:]; len(p) == 0 {
			return
		}
		o.closeTail()
		t.block, _ = o.blocks.Get().(*block)
		t.unsent = t.block[:0]
	}
}

// share is append for bytes that never change, and does not copy many.
func (o *output) share(p []byte) {
	if len(p) < blockSize || o.dropped {
		o.append(p)
		return
	}
	o.closeTail()
	o.full.Push(chunk{unsent: p})
	o.size += len(p)
}

func (o *output) closeTail() {
	if o.tail.block != nil {
		o.full.Push(o.tail)
		o.tail = chunk{}
	}
}

func (o *output) first() *chunk {
	if o.full.Len() > 0 {
		return o.full.Front()
	}
	return &o.tail
}

// next returns what can be written next, if anything. Appending does not disturb it.
func (o *output) next() []byte {
	first := o.first()
	if first.gap != nil && first.gap.filled {
		*first = chunk{unsent: first.gap.reply}
	}
	return first.unsent[:min(len(first.unsent), 4*blockSize)]
}

// advance removes the first n bytes of next.
func (o *output) advance(n int) {
	first := o.first()
	o.size -= n
	if first.unsent = first.unsent[n:]; len(first.unsent) > 0 {
		return
	}
	if first.block != nil {
		o.blocks.Put(first.block)
	}
	if o.full.Len() > 0 {
		o.full.Pop()
	} else {
		o.tail = chunk{}
	}
}

// flush writes what the socket takes at once, and leaves the rest to a goroutine.
func (c *client) flush() {
	for o := &c.out; o.size > 0 && !o.writing; {
		p := o.next()
		if len(p) == 0 {
			return
		}
		n, err := c.conn.TryWrite(p)
		if err != nil {
			c.dropOutput()
			return
		}
		if o.advance(n); n < len(p) {
			o.writing = true
			go c.writeBacklog() // deliverLast waits for it
		}
	}
}

func (c *client) writeBacklog() {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.out
	for p := o.next(); len(p) > 0; p = o.next() {
		c.mu.Unlock()
		_, err := c.conn.Write(p)
		c.mu.Lock()
		if err != nil || o.dropped {
			c.dropOutput()
			break
		}
		o.advance(len(p))
		c.changed.Broadcast()
	}
	o.writing, o.lagging = false, false
	c.changed.Broadcast()
}

// dropOutput discards all replies, now and later. Commands that the client sent
// before it went are still run. The blocks are left to the collector, since one
// may be in a write.
func (c *client) dropOutput() {
	c.out = output{writing: c.out.writing, dropped: true}
	c.changed.Broadcast()
}

// awaitBacklog waits, for at most limit, until the output is down to size.
func (c *client) awaitBacklog(size int, limit time.Duration) bool {
	return c.waitFor(limit, func() bool { return c.out.size <= size })
}

// enforceBufferLimit disconnects a client that is past ClientBuffer and not
// reading, as Redis does at its own output buffer limit.
func (c *client) enforceBufferLimit() { c.enforceBufferLimitWithin(graceTime) }

// enforceBufferLimitOnLane gives the replies that a lane owes one graceTime in all,
// since its other clients wait too. The last of them, which may be one large value,
// has lastReplyGrace while the client keeps reading.
func (c *client) enforceBufferLimitOnLane() {
	if c.out.size > c.server.cfg.ClientBuffer {
		began, allowed := clock.Now(), graceTime
		if c.onLane <= 1 {
			allowed = lastReplyGrace
		}
		c.enforceBufferLimitWithin(min(allowed-c.out.spared, graceTime))
		c.out.spared += clock.Now() - began
	}
}

func (c *client) enforceBufferLimitWithin(grace time.Duration) {
	cfg := &c.server.cfg
	if c.out.size <= cfg.ClientBuffer || c.awaitBacklog(cfg.ClientBuffer-congested, grace) {
		return
	}
	c.server.counts.slowClients.Add(1)
	cfg.Log.Warn("disconnected a client that does not read its replies",
		zap.Stringer("client", c.conn.RemoteAddr()), zap.Int("client_buffer", cfg.ClientBuffer))
	c.disconnect()
}
