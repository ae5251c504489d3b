package topology

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"heatsink/internal/redis/link"
	"heatsink/internal/redis/upstream"
)

// links are the connections for the topology's own questions. One that goes
// unused for a whole look is closed.
type links struct {
	link.Pool[endpoint]
	node func(network, address, target string) *upstream.Node
}

func newLinks(t *Topology) *links { return &links{link.Pool[endpoint]{MaxIdle: 1}, t.bareNode} }

// An endpoint has a run id so that a link is not used after its address has moved.
type endpoint struct{ network, address, target, runID string }

// ask sends commands in one pipeline, and returns the reply to each: a string,
// an int64, a []any, nil, or a refusal. A refusal of the first command is an
// error and closes the link, since new credentials need a new connection.
func (ls *links) ask(ctx context.Context, to endpoint, login func() (string, string), commands ...[]any) (replies []any, err error) {
	options := func() link.Options {
		return link.Options{Network: to.network, Address: to.address, Dial: ls.node(to.network, to.address, to.target).DialNet, Credentials: login}
	}
	ls.Use(ctx, to, options, func(client *redis.Client) bool {
		replies, err = exchange(ctx, client, commands)
		return err == nil
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return replies, err
}

func exchange(ctx context.Context, client *redis.Client, commands [][]any) ([]any, error) {
	pipeline := client.Pipeline()
	results := make([]*redis.Cmd, len(commands))
	for i, command := range commands {
		results[i] = pipeline.Do(ctx, command...)
	}
	_, failure := pipeline.Exec(ctx)

	replies := make([]any, len(commands))
	for i, result := range results {
		reply, err := result.Result()
		if reply == nil && err == nil {
			err = failure // it was never sent
		}
		if errors.Is(err, redis.Nil) {
			continue
		}
		if refused, ok := errors.AsType[redis.Error](err); ok {
			reply = newRefusal(refused.Error())
		} else if err != nil {
			return nil, err
		}
		replies[i] = reply
	}
	if refused, ok := replies[0].(refusal); ok {
		return nil, refused
	}
	return replies, nil
}

// A refusal is an error reply.
type refusal string

func (r refusal) Error() string { return string(r) }

// newRefusal drops the arguments that "unknown command" repeats, among which may
// be a password.
func newRefusal(text string) refusal {
	const unknown = "ERR unknown command"
	if strings.HasPrefix(text, unknown) {
		return unknown
	}
	return refusal(text)
}

// lasting reports whether asking again would be of no use.
func (r refusal) lasting() bool {
	for _, passing := range []string{"LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "ERR max number"} {
		if r.is(passing) {
			return false
		}
	}
	return true
}

// askNode asks a server that holds data, as opposed to a sentinel.
func (t *Topology) askNode(ctx context.Context, address string, commands ...[]any) ([]any, error) {
	replies, err := t.links.ask(ctx, t.endpointOf(address), t.config.Credentials, commands...)
	if ctx.Err() == nil && HealthOf(err).State != Up {
		t.Doubt(address)
	}
	return replies, err
}

func (t *Topology) endpointOf(address string) endpoint {
	to := endpoint{network: t.network(address), address: address, target: address}
	if s := t.plain.current.Load(); s != nil && address == t.config.Address {
		to.target, to.runID = s.target, s.runID
	}
	return to
}

// A greeting is what a server says of itself in reply to HELLO, which no ACL
// can forbid.
type greeting struct{ cluster, replica bool }

func hello() []any { return []any{"HELLO", "2"} }

func parseGreeting(reply any) greeting {
	return greeting{cluster: field(reply, "mode") == "cluster", replica: field(reply, "role") == "replica"}
}

func (t *Topology) greet(ctx context.Context, address string) (greeting, error) {
	replies, err := t.askNode(ctx, address, hello())
	if err != nil {
		return greeting{}, err
	}
	return parseGreeting(replies[0]), nil
}

// refusedForGood reports whether err comes from a server that is up, but will
// not tell the sidecar what it asked.
func refusedForGood(err error) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && r.lasting()
}

// field returns a string from an array of names and values, or "".
func field(reply any, name string) string {
	pairs, _ := reply.([]any)
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		if key, _ := pairs[0].(string); key == name {
			value, _ := pairs[1].(string)
			return value
		}
	}
	return ""
}

// infoField returns a value from text made of name:value lines, or "".
func infoField(reply any, name string) string {
	text, _ := reply.(string)
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
