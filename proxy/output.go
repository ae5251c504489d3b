package proxy

import (
	"sync"
	"time"

	"heatsink/internal/fifo"
)

const blockSize = 64 << 10

type block [blockSize]byte

// output is the replies that a client's socket has not taken. It is kept in
// pooled blocks, so an idle client holds none and a backlog is never copied to
// grow.
type output struct {
	blocks *sync.Pool
	full   fifo.Queue[chunk]
	tail   chunk
	size   int

	written int           // bytes so far
	writing bool          // the socket is full, and writeBacklog has the output
	lagging bool          // the client did not keep pace with a lane
	spared  time.Duration // how long lanes have waited, over the replies that they now owe
	dropped bool          // nothing more reaches the client

	// When it was last within client-buffer or reading, and how far it had got.
	okAt      time.Duration
	okWritten int
}

type chunk struct {
	unsent []byte
	block  *block // nil if unsent is shared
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
	if len(p) < blockSize/2 || o.dropped {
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
	return first.unsent[:min(len(first.unsent), 4*blockSize)]
}

// advance removes the first n bytes of next.
func (o *output) advance(n int) {
	first := o.first()
	o.size, o.written = o.size-n, o.written+n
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
		n, err := c.conn.TryWrite(p)
		if err != nil {
			c.dropOutput()
			return
		}
		if o.advance(n); n < len(p) {
			o.writing = true
			go c.writeBacklog() // close waits for it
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
		c.charge()
		c.progress.Broadcast()
	}
	o.writing, o.lagging = false, false
	c.progress.Broadcast()
}

// dropOutput discards all replies, now and later. Commands that the client sent
// before it went are still run. The blocks are left to the collector, since one
// may be in a write.
func (c *client) dropOutput() {
	c.out = output{writing: c.out.writing, dropped: true}
	for s := c.queue.head; s != nil; s = s.next {
		c.unpark(s, nil)
	}
	c.charge()
	c.progress.Broadcast()
}
