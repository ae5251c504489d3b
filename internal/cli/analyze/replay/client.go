package replay

import (
	"bytes"
	"strings"

	"heatsink/internal/control/insight"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/session"
)

// maxClients bounds the connections of one Server that are remembered. The one that has
// been silent longest is forgotten, with its name.
const maxClients = 16 << 10

// client is one connection, or all those of a Unix socket, which MONITOR does not tell apart.
type client struct {
	address     string
	onSocket    bool
	namesDiffer bool // on the socket
	identity    insight.Client
	session     session.State
	queued      int // commands since MULTI

	answeredIn uint64 // the turn in which it has all its replies, but for a round's
	round      *round // that it joined last
	serial     uint64 // of that round, then
	window     int64  // in which it was last counted as active
}

// clientAt returns the client that a pipeline is from.
func (s *Server) clientAt(address []byte) *client {
	c, known := s.clients.Get(string(address))
	if !known {
		c = &client{address: string(address), onSocket: bytes.HasPrefix(address, []byte(socketPrefix))}
		c.setName(nil)
		s.clients.Add(c.address, c)
	}
	if !known || c.onSocket { // or else one subscriber would keep all the socket's clients off the cache
		c.session = session.State{Access: session.Granted}
	}
	return c
}

// socketPrefix starts the address of every client of a Unix socket.
const socketPrefix = "unix:"

// setName leaves a socket without a name once its clients have had two.
func (c *client) setName(name []byte) {
	was := c.identity.Name
	if c.namesDiffer = c.namesDiffer || c.onSocket && was != "" && was != string(name); c.namesDiffer {
		name = nil
	}
	c.identity = insight.NewClient(string(name), strings.TrimPrefix(c.address, socketPrefix), "")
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
