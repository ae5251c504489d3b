package direct

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	// maxIdle is how many unused connections to a node are kept. More are closed.
	maxIdle = 2
	// pingAfter is the quiet after which a subscription is tested.
	pingAfter = 5 * time.Second
)

// A link is one connection, used by one caller at a time.
type link struct {
	client *redis.Client
	// cut closes the socket, whatever go-redis is doing: it does not watch a
	// context while it reads.
	cut context.CancelFunc
}

func (l *link) close() {
	l.cut()
	l.client.Close()
}

func (c *Client) newLink(node *upstream.Node) *link {
	alive, cut := context.WithCancel(context.Background())
	dial := func(context.Context, string, string) (net.Conn, error) {
		conn, err := node.DialNet(alive)
		if err == nil {
			context.AfterFunc(alive, func() { conn.Close() })
		}
		return conn, err
	}
	return &link{cut: cut, client: redis.NewClient(&redis.Options{
		Network: node.Network, Addr: node.Address, Dialer: dial,
		CredentialsProvider: c.config.Credentials, DB: c.config.DB,
		// A pool redials in the background once as many dials have failed as it
		// has places. A link is closed at the first.
		PoolSize: 2, MaxRetries: -1, DialerRetries: 1,
		Protocol: 2, DisableIdentity: true, ReadTimeout: c.config.Timeout, WriteTimeout: c.config.Timeout,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})}
}

func (c *Client) take(node *upstream.Node) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := range c.idle {
		if n.Retired() {
			c.closeIdle(n)
		}
	}
	idle := c.idle[node]
	if len(idle) == 0 {
		return c.newLink(node)
	}
	c.idle[node] = idle[:len(idle)-1]
	return idle[len(idle)-1]
}

func (c *Client) put(node *upstream.Node, l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || len(c.idle[node]) == maxIdle {
		l.close()
		return
	}
	c.idle[node] = append(c.idle[node], l)
}

func (c *Client) closeIdle(node *upstream.Node) {
	for _, l := range c.idle[node] {
		l.close()
	}
	delete(c.idle, node)
}

// Close closes the connections. One that is in use closes when its call returns.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for node := range c.idle {
		c.closeIdle(node)
	}
}

// send gives each call a reply.
func (c *Client) send(ctx context.Context, node *upstream.Node, calls []*call) {
	l := c.take(node)
	keep := context.AfterFunc(ctx, l.cut)
	pipeline := l.client.Pipeline()
	sent := make([]*redis.RawCmd, len(calls))
	for i, one := range calls {
		if one.next.Ask {
			pipeline.Do(ctx, "ASKING")
		}
		args := make([]any, len(one.args))
		for j, arg := range one.args {
			args[j] = arg
		}
		sent[i] = redis.NewRawCmd(ctx, args...)
		_ = pipeline.Process(ctx, sent[i]) // only queues it
	}
	_, failure := pipeline.Exec(ctx)
	healthy := keep()
	for i, one := range calls {
		var err error
		if one.reply, err = sent[i].Result(); err != nil || len(one.reply) == 0 {
			err = cmp.Or(ctx.Err(), err, failure)
			if _, refused := errors.AsType[redis.Error](err); !refused { // as a login can be
				err = fmt.Errorf("no answer from %s: %w", node.Address, err)
			}
			one.fail(err)
		}
		healthy = healthy && keepsLink(one.reply)
	}
	if healthy {
		c.put(node, l)
	} else {
		l.close()
	}
}

// keepsLink is false for most error replies: new credentials, or a name that now
// leads to the new primary, take a new connection.
func keepsLink(reply []byte) bool {
	return !resp.IsError(reply) || resp.HasPrefix(reply, "-NOSCRIPT") || resp.HasPrefix(reply, "-MOVED") || resp.HasPrefix(reply, "-ASK")
}

// Listen subscribes to channel at the primary of key, and passes on each message
// until ctx ends, the connection is lost or the node loses its role. It calls
// subscribed first, once no later message can be missed. The error is never nil.
func (c *Client) Listen(ctx context.Context, key, channel string, subscribed func(), message func(string)) error {
	m, err := c.config.Topology.Await(ctx)
	if err != nil {
		return err
	}
	node, err := primary(m, []byte(key))
	if err != nil {
		return err
	}
	l := c.newLink(node)
	defer l.close()
	defer context.AfterFunc(ctx, l.cut)()
	defer node.AfterRetire(l.cut)()

	subscription := l.client.Subscribe(ctx)
	defer subscription.Close()
	err = subscription.Subscribe(ctx, channel)
	for owed := true; err == nil; { // owed: Redis has been asked something
		wait := pingAfter
		if owed {
			wait = c.config.Timeout
		}
		var received any
		received, err = subscription.ReceiveTimeout(ctx, wait)
		if owed = !owed && errors.Is(err, os.ErrDeadlineExceeded); owed {
			err = subscription.Ping(ctx)
		}
		switch r := received.(type) {
		case *redis.Subscription:
			subscribed()
		case *redis.Message:
			message(r.Payload)
		}
	}
	return fmt.Errorf("listening at %s: %w", node.Address, err)
}
