// Package direct runs the sidecar's own commands on connections of their own, at
// whichever node of a Topology has their key, and listens to channels.
//
// It is for work that cannot use the proxy's lanes: work on a Redis that is not
// the upstream, work that needs a short deadline, and work that must not hold up
// a lane's clients. Its Runner takes the same scripts as theirs.
//
// Any goroutine may call anything. Nothing runs between calls.
package direct

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/link"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// maxRounds is how often a command is sent before its redirect stands as its reply.
const maxRounds = 4

// Config says where commands go, and as whom.
type Config struct {
	Topology    *topology.Topology
	Credentials func() (user, password string) // asked for each new connection; nil for none
	DB          int
	Timeout     time.Duration // of each Do
}

// Client holds the connections. Close it when done.
type Client struct {
	config Config
	links  link.Pool[*upstream.Node]
}

// New returns a Client, and opens nothing.
func New(config Config) *Client {
	return &Client{config: config, links: link.Pool[*upstream.Node]{MaxIdle: maxIdle}}
}

// Runner returns a Runner that gives up when ctx ends. A command that a node has
// not answered is never sent again. It gets an error reply that starts with
// "no answer", so that the other nodes' replies are kept, and may have run.
func (c *Client) Runner(ctx context.Context) script.Runner { return runner{c, ctx} }

// Ask is like a Runner's Do, but at one node and following no redirect.
func (c *Client) Ask(ctx context.Context, node *upstream.Node, commands ...[]string) (replies [][]byte) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	var calls []*call
	for _, args := range commands {
		calls = append(calls, &call{args: args})
	}
	c.send(ctx, node, calls)
	for _, one := range calls {
		replies = append(replies, one.reply)
	}
	return replies
}

type runner struct {
	*Client
	ctx context.Context
}

// A call is one command on its way.
type call struct {
	args  []string
	next  topology.Redirect // where it goes in the next round
	reply []byte
}

func (c *call) fail(err error) { c.reply = redcon.AppendError(nil, err.Error()) }

func (r runner) Do(commands ...[]string) ([][]byte, error) {
	ctx, cancel := context.WithTimeout(r.ctx, r.config.Timeout)
	defer cancel()
	m, err := r.config.Topology.Await(ctx)
	if err != nil {
		return nil, err
	}
	calls := make([]call, len(commands))
	var waiting []*call
	for i, args := range commands {
		c := &calls[i]
		c.args = args
		if c.next.Node, err = primary(m, firstKey(args)); err != nil {
			c.fail(err)
		} else {
			waiting = append(waiting, c)
		}
	}
	for round := 0; round < maxRounds && len(waiting) > 0; round++ {
		waiting = r.round(ctx, waiting)
	}
	replies := make([][]byte, len(calls))
	for i, c := range calls {
		replies[i] = c.reply
	}
	return replies, nil
}

// firstKey returns nil for a command without keys.
func firstKey(args []string) []byte {
	words := make([][]byte, len(args))
	for i, arg := range args {
		words[i] = []byte(arg)
	}
	if keys, _ := command.Lookup(words).AppendKeys(nil, words, len(words)); len(keys) > 0 {
		return keys[0].Name
	}
	return nil
}

func primary(m *topology.Map, key []byte) (*upstream.Node, error) {
	slot := topology.Slot(key)
	if shard := m.Shard(slot); shard != nil {
		return shard.Primary, nil
	}
	return nil, fmt.Errorf("no node of the cluster serves slot %d", slot)
}

// round sends each call once, in one pipeline for each node, and returns those
// that were redirected.
func (c *Client) round(ctx context.Context, calls []*call) (again []*call) {
	byNode := map[*upstream.Node][]*call{}
	for _, one := range calls {
		byNode[one.next.Node] = append(byNode[one.next.Node], one)
	}
	var sending sync.WaitGroup
	for node, calls := range byNode {
		sending.Go(func() { c.send(ctx, node, calls) })
	}
	sending.Wait()

	for _, one := range calls {
		if next, ok := c.config.Topology.Redirect(one.next.Node, one.reply); ok {
			one.next, again = next, append(again, one)
		} else if resp.HasPrefix(one.reply, "-READONLY") {
			c.config.Topology.Nudge()
		}
	}
	return again
}
