package upstream

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"heatsink/internal/resp"
)

// Breaker is a node's circuit breaker. It asks the node for a PING at each tick.
// While there is no answer, the node is Down, and only the Breaker dials it.
type Breaker struct {
	node *Node
	wake chan struct{}

	probe *greeter // Run only

	mu   sync.Mutex
	next chan struct{} // closed when the next probe to begin has ended
}

// NewBreaker returns a Breaker that Run will start.
func NewBreaker(node *Node) *Breaker {
	return &Breaker{node: node, wake: make(chan struct{}, 1), next: make(chan struct{})}
}

// Run probes until ctx ends. It calls changed with the cause when the node goes
// down, and with nil when it no longer counts as down.
func (b *Breaker) Run(ctx context.Context, changed func(cause error)) {
	set := func(cause error) {
		if cause != nil {
			b.node.wasDown.Store(true)
		}
		if b.node.broken.Swap(cause != nil) != (cause != nil) {
			changed(cause)
		}
	}
	for tick := time.Tick(TickInterval); ctx.Err() == nil; {
		b.mu.Lock()
		waiting := b.next
		b.next = make(chan struct{})
		b.mu.Unlock()

		err := b.ping(ctx)
		if err != nil && !b.node.broken.Load() {
			err = b.ping(ctx) // it may have been only the connection
		}
		if ctx.Err() == nil {
			set(err)
		}
		close(waiting)
		select {
		case <-tick:
		case <-b.wake:
		case <-ctx.Done():
		}
	}
	b.hangUp()
	set(nil)
	close(b.next)
}

// Confirm reports whether the node is down, by a probe made for the purpose unless
// that is known. Concurrent callers share it.
func (b *Breaker) Confirm() bool {
	if b.node.broken.Load() {
		return true
	}
	b.mu.Lock()
	probed := b.next
	b.mu.Unlock()
	select {
	case b.wake <- struct{}{}:
	default:
	}
	<-probed
	return b.node.broken.Load()
}

// ping needs no credentials: NOAUTH is an answer too.
func (b *Breaker) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, b.node.ConnectTimeout/4)
	defer cancel()
	if b.probe == nil {
		conn, err := b.node.dialBy(ctx, b.node.dialUnconfirmed) // it carries no data, and has little time
		if err != nil {
			return err
		}
		b.probe = &greeter{conn: conn, replies: resp.NewReplyReader(conn)}
	}
	err := b.probe.within(ctx, func() error {
		_, err := b.probe.ask("PING")
		return err
	})
	if refused, ok := errors.AsType[*RefusedError](err); ok {
		// A busy node must stay open to SCRIPT KILL.
		if strings.HasPrefix(refused.Reply, "BUSY ") || !IsOutage([]byte("-"+refused.Reply)) {
			return nil
		}
	}
	if err != nil {
		b.hangUp()
	}
	return err
}

func (b *Breaker) hangUp() {
	if b.probe != nil {
		b.probe.conn.Close()
		b.probe = nil
	}
}
