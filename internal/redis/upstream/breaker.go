package upstream

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/sock"
)

// health is what a Breaker has found, from best to worst.
type health uint32

const (
	serving health = iota
	// A server that is silent, loading or busy may still have its connections and their
	// commands. Only those who have another answer should keep away from it.
	stalling
	// One that takes no connection is Down, and stays so until it says something.
	gone
)

// Breaker is a node's circuit breaker. It asks the node for a PING at each tick, and is
// open while the node does not serve.
type Breaker struct {
	node *Node
	wake chan struct{}

	probe *greeter // Run only

	mu      sync.Mutex
	probed  sync.Cond
	askedAt time.Duration // when the latest probe to have ended began
	stopped bool
}

// NewBreaker returns a Breaker that Run will start.
func NewBreaker(node *Node) *Breaker {
	b := &Breaker{node: node, wake: make(chan struct{}, 1)}
	b.probed.L = &b.mu
	return b
}

// Run probes until ctx ends. It calls changed with the cause when the breaker
// opens, and with nil when it closes.
func (b *Breaker) Run(ctx context.Context, changed func(cause error)) {
	for tick := time.Tick(TickInterval); ctx.Err() == nil; {
		began := clock.Now()
		found, cause := b.ping(ctx)
		if found > health(b.node.health.Load()) {
			found, cause = b.ping(ctx) // it may have been only the connection
		}
		if ctx.Err() != nil {
			break
		}
		if b.note(found, began, false) {
			changed(cause)
		}
		select {
		case <-tick:
		case <-b.wake:
		case <-ctx.Done():
		}
	}
	if b.hangUp(); b.note(serving, 0, true) {
		changed(nil)
	}
}

// note publishes a finding, and reports whether that has opened or closed the breaker.
func (b *Breaker) note(found health, askedAt time.Duration, last bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if found != serving {
		b.node.hadOutage.Store(true)
	}
	was := health(b.node.health.Swap(uint32(found)))
	b.askedAt, b.stopped = askedAt, last
	b.probed.Broadcast()
	return (was == serving) != (found == serving)
}

// Confirm reports whether the breaker is open. If it is not, a probe that began no
// earlier than since decides. Concurrent callers share it.
func (b *Breaker) Confirm(since time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.node.InOutage() && b.askedAt < since && !b.stopped {
		clock.Wake(b.wake)
		b.probed.Wait()
	}
	return b.node.InOutage()
}

// ping returns the node's health, and the cause if that is not serving.
func (b *Breaker) ping(ctx context.Context) (health, error) {
	ctx, cancel := context.WithTimeout(ctx, b.node.ConnectTimeout/4)
	defer cancel()
	err := b.ask(ctx)
	if refused, ok := errors.AsType[*RefusedError](err); ok && IsOutage([]byte("-"+refused.Reply)) {
		return stalling, err
	} else if ok || err == nil {
		return serving, nil
	}
	b.hangUp()
	if late, ok := errors.AsType[net.Error](err); ok && late.Timeout() {
		return max(stalling, health(b.node.health.Load())), err
	}
	return gone, err
}

// ask needs no credentials: NOAUTH is an answer too.
func (b *Breaker) ask(ctx context.Context) error {
	if b.probe == nil {
		// It carries no data and has little time, so its failure is not one that others should go by.
		dialled, err := b.node.dialUnconfirmed(ctx)
		if err != nil {
			return err
		}
		b.node.failure.Store(nil)
		conn, err := sock.New(dialled)
		if err != nil {
			return err
		}
		b.probe = &greeter{conn: conn, replies: resp.NewReplyReader(conn)}
	}
	return b.probe.within(ctx, func() error {
		_, err := b.probe.ask("PING")
		// Redis checks rights before CLIENT PAUSE, so only a command that anyone may run waits for it.
		if refused, ok := errors.AsType[*RefusedError](err); ok && (strings.HasPrefix(refused.Reply, "NOAUTH") || strings.HasPrefix(refused.Reply, "NOPERM")) {
			_, err = b.probe.ask("HELLO")
		}
		return err
	})
}

func (b *Breaker) hangUp() {
	if b.probe != nil {
		b.probe.conn.Close()
		b.probe = nil
	}
}
