package backend

import (
	"bytes"
	"fmt"
	"regexp"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"heatsink/internal/clock"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/upstream"
)

// maxChecks bounds the accepted commands that are remembered. One that is pushed out goes to Redis again.
const maxChecks = 4096

var helloID = regexp.MustCompile(`\r\nid\r\n:\d+`)

// checks is what Redis has lately said to the commands that set up a pooled client.
type checks struct {
	replies *lru.Cache[string, checked]
	flights singleflight.Group
}

type checked struct {
	reply  []byte
	sentAt time.Duration
}

// Check has Redis judge a command that needs no connection of the client's own: a login, a
// setting, a SCRIPT KILL. A PING asks whether a new connection needs no login. Equal commands
// share a reply, unless it is an error, for maxAge from sentAt. One that could not be sent gets an
// error reply, and no sentAt.
func (b *Backend) Check(state session.State, cmd *resp.Command, maxAge time.Duration) (reply []byte, sentAt time.Duration) {
	spec := command.Lookup(cmd.Args)
	key := string(cmd.Raw)
	if !session.LogsIn(spec.Effect, cmd.Args) {
		key = fmt.Sprintf("%#v %t %s", state.Scope.Identity(), state.Scope.RESP3, cmd.Raw)
	}
	if known, ok := b.checks.replies.Get(key); ok && clock.Now()-known.sentAt < maxAge {
		return known.reply, known.sentAt
	}
	result, err, _ := b.checks.flights.Do(key, func() (any, error) {
		sentAt := clock.Now()
		reply, err := b.ask(state, spec, cmd)
		if err == nil && !resp.IsError(reply) {
			b.checks.replies.Add(key, checked{reply, sentAt})
		}
		return checked{reply, sentAt}, err
	})
	if err != nil {
		b.cfg.Topology.Nudge()
		return notSent(b.cfg.Topology.Map().Cluster, err).Reply, 0
	}
	known, _ := result.(checked)
	return known.reply, known.sentAt
}

// AskApart runs commands with short replies on a connection of their own, as a client's user, and
// returns the replies that it gets. The node is that of commands without keys.
func (b *Backend) AskApart(id session.Scope, commands ...[]string) (replies [][]byte) {
	node := home(b.cfg.Topology.Map())
	if node == nil {
		return nil
	}
	own, giveBack, err := b.borrow(node, session.State{Scope: id, Access: session.Granted}, false)
	for i := 0; i < len(commands) && err == nil; i++ {
		var reply []byte
		if reply, err = own.Ask(b.ctx, resp.AppendCommand(nil, commands[i]...)); err == nil {
			replies = append(replies, bytes.Clone(reply))
		}
	}
	if own != nil {
		if giveBack(err == nil && b.cfg.Pool); err != nil || !b.cfg.Pool {
			own.Close()
		}
	}
	return replies
}

// ask borrows a connection of the same user, whose database and name do not matter. Any will do for a login.
func (b *Backend) ask(state session.State, spec *command.Spec, cmd *resp.Command) (reply []byte, err error) {
	node := home(b.cfg.Topology.Map())
	if node == nil {
		return nil, errUnserved
	}
	if err := node.Down(); err != nil {
		return nil, err
	}
	defer b.awaitTurn(node)()
	var own *upstream.Dedicated
	fresh := session.State{Scope: state.Scope, Access: state.Access}
	switch fresh.Scope.DB = 0; {
	case spec.Name == "ping":
		fresh = session.State{}
	case session.LogsIn(spec.Effect, cmd.Args):
		own, fresh = b.pools.take(node, func(*session.State) bool { return true }), session.State{}
	default:
		own = b.pools.take(node, func(had *session.State) bool { return sameUser(had, &state) })
	}
	if own == nil {
		if own, err = node.OpenDedicated(b.ctx, fresh); err != nil {
			return nil, err
		}
	}
	node.Commands.Add(1)
	if reply, err = own.Ask(b.ctx, cmd.Raw); err != nil {
		own.Close()
		return nil, err
	}
	if spec.Name == "ping" {
		own.State.Probed(reply)
	} else if session.Follows(spec) {
		own.State.Apply(session.NewCommand(spec, cmd), reply)
	}
	// A HELLO that is refused may have applied some of its options.
	reusable := own.State.Plain() && (spec.Effect != command.Hello || !resp.IsError(reply))
	// The connection's id would lead the client to another's.
	if reply = helloID.ReplaceAllLiteral(bytes.Clone(reply), []byte("\r\nid\r\n:0")); reusable {
		b.pools.put(own)
	} else {
		own.Close()
	}
	return reply, nil
}
