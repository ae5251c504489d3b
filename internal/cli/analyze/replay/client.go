package replay

import (
	"bytes"

	"heatsink/internal/control/insight"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/session"
)

// maxClients bounds the connections of one Server that are remembered. The one that has
// been silent longest is forgotten, with its name.
const maxClients = 16 << 10

// client is one connection.
type client struct {
	address  string
	identity insight.Client
	session  session.State
	queued   int // commands since MULTI

	answeredIn uint64 // the turn in which it has all its replies, but for a round's
	round      *round // that it joined last
	serial     uint64 // of that round, then
	window     int64  // in which it was last counted as active
}

func (s *Server) clientAt(address []byte) *client {
	c, ok := s.clients.Get(string(address))
	if !ok {
		c = &client{address: string(address), session: session.State{Access: session.Granted}}
		c.setName(nil)
		s.clients.Add(c.address, c)
	}
	return c
}

// socketPrefix starts the address of every client of a Unix socket.
const socketPrefix = "unix:"

func (c *client) setName(name []byte) {
	c.identity = insight.NewClient(string(name), string(bytes.TrimPrefix([]byte(c.address), []byte(socketPrefix))), "")
}

// awaitTurn has the client's next command wait for a turn.
func (c *client) awaitTurn(turn uint64) { c.answeredIn = max(c.answeredIn, turn) }

// follow updates the session, as if Redis had accepted r. It never looks at credentials.
func (c *client) follow(r *request) {
	switch c.queued++; r.spec.Effect {
	case command.None:
		if r.spec.Name == "client|setname" && len(r.Args) == 3 {
			c.setName(r.Args[2])
		}
	case command.Hello:
		c.followHello(r.Args)
	case command.Auth, command.Select: // each line has its database
	case command.Reset, command.Quit:
		c.session = session.State{Access: session.Granted}
		c.setName(nil)
	case command.Subscribe, command.PSubscribe, command.SSubscribe:
		c.session.Subscribed = true
	case command.Unsubscribe, command.PUnsubscribe, command.SUnsubscribe:
		c.session.Subscribed = false
	case command.Multi:
		c.queued = 0
		fallthrough
	default:
		c.session.Apply(session.NewCommand(r.spec, &r.Command), []byte("+OK\r\n"))
	}
}

func (c *client) followHello(args [][]byte) {
	for i := 2; i+1 < len(args); i += 2 {
		switch {
		case bytes.EqualFold(args[i], []byte("auth")):
			i++ // it has two arguments
		case bytes.EqualFold(args[i], []byte("setname")):
			c.setName(args[i+1])
		default:
			return
		}
	}
}
