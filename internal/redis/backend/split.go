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

// split is a command that spans slots, as one part for each slot. So it is atomic within a slot.
type split struct {
	conn   *Conn
	whole  *Request
	parts  []*Call
	places [][]int // of each part's keys among the whole's
	left   int

	combine func(replies [][]byte) []byte
}

// BySlot returns the places of the keys in each slot, in the order of their first keys.
func BySlot(keys []command.Key) (places [][]int) {
	groups := make(map[int]int, len(keys))
	for i, key := range keys {
		slot := topology.Slot(key.Name)
		if group, seen := groups[slot]; seen {
			places[group] = append(places[group], i)
		} else {
			groups[slot], places = len(places), append(places, []int{i})
		}
	}
	return places
}

// split returns nil unless the command spans slots, and means the same slot by slot.
func (c *Conn) split(r *Request, cmd *resp.Command, keys []command.Key) *split {
	width, combine := 1, resp.Sum
	switch r.Spec.Name {
	case "del", "unlink", "exists", "touch", "mget":
	case "mset":
		width, combine = 2, resp.Agreed
	default:
		return nil
	}
	elsewhere := func(key command.Key) bool { return topology.Slot(key.Name) != int(r.slot) }
	if (len(cmd.Args)-1)%width != 0 || !slices.ContainsFunc(keys, elsewhere) {
		return nil
	}
	s := &split{conn: c, whole: r, places: BySlot(keys), combine: combine}
	if r.Spec.Name == "mget" {
		s.combine = s.inOrder
	}
	for _, places := range s.places {
		raw, own := redcon.AppendBulk(redcon.AppendArray(nil, 1+width*len(places)), cmd.Args[0]), make([]command.Key, len(places))
		for i, place := range places {
			for _, arg := range cmd.Args[1+width*place:][:width] {
				raw = redcon.AppendBulk(raw, arg)
			}
			own[i] = keys[place]
		}
		part := &Call{conn: c, finished: s.finished}
		c.Describe(&part.Request, r.Spec, &resp.Command{Raw: raw}, own)
		part.To, part.Kept = part, true
		s.parts = append(s.parts, part)
	}
	return s
}

func (s *split) submit() {
	s.conn.held += partSize * len(s.parts)
	s.left, s.whole.raw = len(s.parts), nil // the parts have copies
	for i, part := range s.parts {
		if part.Dedicated = part.Dedicated || s.whole.Dedicated; s.whole.Hit != nil {
			part.Hit = s.whole.Hit.Select(s.places[i])
		}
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
		if replies[i], part.Reply = part.Reply, nil; part.Hit == nil {
			s.whole.Hit = nil
		}
	}
	if lost != nil {
		s.whole.To.Fail(lost)
	} else {
		s.whole.To.Receive(resp.Piece{Bytes: s.combine(replies), First: true, Last: true})
	}
}

// inOrder gives the values of the parts' replies in the order of the whole's keys.
func (s *split) inOrder(replies [][]byte) []byte {
	if failure := resp.FirstError(replies); failure != nil {
		return failure
	}
	values := make([][]byte, s.whole.argc)
	values[0] = redcon.AppendArray(nil, len(values)-1)
	for i, reply := range replies {
		own := resp.Elements(reply)
		if len(own) != len(s.places[i]) {
			return redcon.AppendError(nil, "ERR heatsink got a malformed reply to MGET")
		}
		for n, place := range s.places[i] {
			values[1+place] = own[n]
		}
	}
	return slices.Concat(values...)
}
