package direct

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"heatsink/internal/redis/link"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	// maxIdle is how many unused connections to a node are kept. More are closed.
	maxIdle = 2
	// pingAfter is the quiet after which a subscription is tested.
	pingAfter = 5 * time.Second
)

func (c *Client) options(node *upstream.Node) link.Options {
	return link.Options{
		Network: node.Network, Address: node.Address, Dial: node.DialNet,
		Credentials: c.config.Credentials, DB: c.config.DB, Timeout: c.config.Timeout,
	}
}

// Close closes the connections. One that is in use closes when its call returns.
func (c *Client) Close() { c.links.Close() }

// send gives each call a reply.
func (c *Client) send(ctx context.Context, node *upstream.Node, calls []*call) {
	c.links.CloseIf((*upstream.Node).Retired)
	c.links.Use(ctx, node, func() link.Options { return c.options(node) }, func(client *redis.Client) bool {
		return exchange(ctx, client, node, calls)
	})
}

// exchange reports whether the connection may be used again.
func exchange(ctx context.Context, client *redis.Client, node *upstream.Node, calls []*call) bool {
	pipeline := client.Pipeline()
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
	healthy := true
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
	return healthy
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
	l := link.New(c.options(node))
	defer l.Close()
	defer context.AfterFunc(ctx, l.Cut)()
	defer node.AfterRetire(l.Cut)()

	subscription := l.Client.Subscribe(ctx)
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
