package topology

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"heatsink/internal/redis/upstream"
)

// links are the connections for the topology's own questions. One that goes
// unused for a whole look is closed.
type links struct {
	node func(network, address, target string) *upstream.Node

	mu   sync.Mutex
	open map[endpoint]*link // those not in use at the moment
}

func newLinks(t *Topology) *links { return &links{node: t.bareNode, open: map[endpoint]*link{}} }

// An endpoint has a run id so that a link is not used after its address has moved.
type endpoint struct{ network, address, target, runID string }

type link struct {
	client   *redis.Client
	stopDial context.CancelFunc
	used     bool // in this look
}

func (l *link) close() {
	l.stopDial()
	l.client.Close()
}

// ask sends commands in one pipeline, and returns the reply to each: a string,
// an int64, a []any, nil, or a refusal. A refusal of the first command is an
// error and closes the link, since new credentials need a new connection.
func (ls *links) ask(ctx context.Context, to endpoint, login func() (string, string), commands ...[]any) ([]any, error) {
	l := ls.take(to, login)
	keep := context.AfterFunc(ctx, l.close) // go-redis does not watch ctx while it reads
	replies, err := l.exchange(ctx, commands)
	if !keep() {
		return nil, ctx.Err()
	}
	if err != nil {
		l.close()
		return nil, err
	}
	ls.put(to, l)
	return replies, nil
}

func (l *link) exchange(ctx context.Context, commands [][]any) ([]any, error) {
	pipeline := l.client.Pipeline()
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

func (ls *links) take(to endpoint, login func() (string, string)) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.open[to]; l != nil {
		delete(ls.open, to)
		return l
	}
	node := ls.node(to.network, to.address, to.target)
	dialing, stopDial := context.WithCancel(context.Background())
	return &link{stopDial: stopDial, client: redis.NewClient(&redis.Options{
		Network: to.network, Addr: to.address, CredentialsProvider: login,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return node.DialNet(dialing) },
		// A pool redials in the background once as many dials have failed as
		// it has places. A link is closed at the first.
		PoolSize: 2, MaxRetries: -1, DialerRetries: 1,
		Protocol: 2, DisableIdentity: true, ReadTimeout: -1, WriteTimeout: -1,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})}
}

func (ls *links) put(to endpoint, l *link) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.open[to] != nil {
		l.close()
		return
	}
	l.used = true
	ls.open[to] = l
}

func (ls *links) closeUnused() { ls.closeIf(func(l *link) bool { return !l.used }) }

func (ls *links) closeAll() { ls.closeIf(func(*link) bool { return true }) }

func (ls *links) closeIf(unwanted func(*link) bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for to, l := range ls.open {
		if unwanted(l) {
			l.close()
			delete(ls.open, to)
		}
		l.used = false
	}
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
		if strings.HasPrefix(string(r), passing) {
			return false
		}
	}
	return true
}

// askNode asks a server that holds data, as opposed to a sentinel.
func (t *Topology) askNode(ctx context.Context, address string, commands ...[]any) ([]any, error) {
	return t.links.ask(ctx, t.endpointOf(address), t.config.Credentials, commands...)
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
