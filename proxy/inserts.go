package proxy

import (
	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// A feature can put commands of its own in a client's transaction. They are queued as
// private commands, and their results are taken out of EXEC's reply as it streams by.

const unpairedError = "ERR heatsink: this command cannot follow a write to a persisted key in one transaction"

func (k *call) enclose(before, after []string) {
	s := &k.client.seam
	if k.inserts = append(k.inserts, before); s.closers == nil {
		s.closers = make(map[string][]string)
	}
	s.closers[string(upstream.AppendCommand(nil, after...))] = after
}

// insert queues commands ahead of the one that is being forwarded.
func (c *client) insert(commands ...[]string) {
	c.resolveLater()
	c.awaitLane()
	for _, args := range commands {
		c.stagePrivate(args...)
	}
	c.seam.inserted += len(commands)
	c.server.counts.sentByRules.Add(uint64(len(commands)))
}

// hidden is what the client must not see of the open transaction's results.
type hidden struct {
	queued int   // commands, so far
	places []int // of the private ones among them; at most two for each of maxTransactionKeys

	// While EXEC's reply is arriving.
	at, length int
	inPush     bool // Redis 7.0 puts a client's own message among the results, uncounted
}

func (h *hidden) note(private bool) {
	if private {
		h.places = append(h.places, h.queued)
	}
	h.queued++
}

// nextPiece is ReplyReader.Next, and also says whether the piece is a private result.
func (c *client) nextPiece(replies *resp.ReplyReader) (piece resp.Piece, hide bool, err error) {
	h := &c.hidden
	if h.length > 0 {
		return h.nextResult(replies)
	}
	if h.places == nil || c.incoming.open || replies.Buffered()[0] != '*' || c.firstOnOwn() == nil || c.firstOnOwn().effect != command.Exec {
		piece, err = replies.Next()
		return piece, false, err
	}
	if piece, h.length, err = replies.Open(); h.length > 0 {
		piece.Bytes = redcon.AppendArray(nil, h.length-len(h.places))
	}
	return piece, false, err
}

func (h *hidden) nextResult(replies *resp.ReplyReader) (piece resp.Piece, hide bool, err error) {
	if piece, err = replies.Next(); len(piece.Bytes) == 0 {
		return piece, false, err
	}
	if piece.First {
		h.inPush = piece.Bytes[0] == '>'
	}
	hide = !h.inPush && len(h.places) > 0 && h.places[0] == h.at
	if piece.Last && !h.inPush {
		if h.at++; hide {
			h.places = h.places[1:]
		}
	}
	if piece.First, piece.Last = false, h.at == h.length; piece.Last {
		*h = hidden{}
	}
	return piece, hide, nil
}
