package backend

import (
	"cmp"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
)

// partSize is about what a part of a split takes, apart from its command and reply.
const partSize = 256

// split is a command that spans slots, as one part for each key.
type split struct {
	conn  *Conn
	whole *Request
	parts []*Call
	left  int

	combine func(replies [][]byte) []byte
}

// split returns nil unless the command spans slots, and means the same key by key.
func (c *Conn) split(r *Request, cmd *resp.Command, keys []command.Key) *split {
	width, combine := 1, resp.Sum
	switch r.Spec.Name {
	case "del", "unlink", "exists", "touch":
	case "mget":
		combine = resp.Concatenated
	case "mset":
		width, combine = 2, resp.Agreed
	default:
		return nil
	}
	elsewhere := func(key command.Key) bool { return topology.Slot(key.Name) != int(r.slot) }
	if (len(cmd.Args)-1)%width != 0 || !slices.ContainsFunc(keys, elsewhere) {
		return nil
	}
	s := &split{conn: c, whole: r, combine: combine}
	for args := range slices.Chunk(cmd.Args[1:], width) {
		raw := redcon.AppendBulk(redcon.AppendArray(nil, 1+width), cmd.Args[0])
		for _, arg := range args {
			raw = redcon.AppendBulk(raw, arg)
		}
		part := &Call{conn: c, finished: s.finished}
		c.Describe(&part.Request, r.Spec, &resp.Command{Raw: raw}, []command.Key{{Name: args[0]}})
		part.To, part.Kept = part, true
		s.parts = append(s.parts, part)
	}
	return s
}

func (s *split) submit() {
	if s.left == 0 { // or else it was taken back
		s.conn.held += partSize * len(s.parts)
	}
	s.left, s.whole.raw = len(s.parts), nil // the parts have copies
	for _, part := range s.parts {
		s.conn.held -= len(part.Reply)
		part.Reply, part.Err, part.retry = nil, nil, nil
		part.Dedicated = part.Dedicated || s.whole.Dedicated
		s.conn.Submit(&part.Request)
	}
}

// finished follows each part. After the last, the whole gets the first error among
// their replies, or else all of them in one.
func (s *split) finished() {
	if s.left--; s.left > 0 {
		return
	}
	var lost error
	replies := make([][]byte, len(s.parts))
	for i, part := range s.parts {
		s.conn.held -= partSize + len(part.Reply)
		if part.Reply == nil {
			lost = cmp.Or(lost, part.Err)
		}
		replies[i], part.Reply = part.Reply, nil
	}
	if lost != nil {
		s.whole.To.Fail(lost)
	} else {
		s.whole.To.Receive(resp.Piece{Bytes: s.combine(replies), First: true, Last: true})
	}
}
