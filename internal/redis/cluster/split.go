package cluster

import (
	"bytes"
	"hash/maphash"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
)

// join is how the replies to a command's parts make one.
type join uint8

const (
	whole    join = iota // there is one part
	elements             // arrays of one
	sum
	allOK
)

// split adds a command that spans slots as one part for each key, if it is of a
// kind that means the same so.
func (r *Router) split(cmd Command) bool {
	how, width := sum, 1
	switch cmd.Spec.Name {
	case "del", "unlink", "exists", "touch":
	case "mget":
		how = elements
	case "mset":
		how, width = allOK, 2
	default:
		return false
	}
	first := topology.Slot(cmd.Keys[0].Name)
	elsewhere := func(key command.Key) bool { return topology.Slot(key.Name) != first }
	if (len(cmd.Args)-1)%width != 0 || !slices.ContainsFunc(cmd.Keys, elsewhere) {
		return false
	}
	for args := range slices.Chunk(cmd.Args[1:], width) {
		start := len(r.requests)
		r.requests = redcon.AppendBulk(redcon.AppendArray(r.requests, 1+width), cmd.Args[0])
		for _, arg := range args {
			r.requests = redcon.AppendBulk(r.requests, arg)
		}
		r.parts = append(r.parts, part{
			raw: r.requests[start:], slot: topology.Slot(args[0]), keys: maphash.Bytes(seed, args[0]),
			write: cmd.Spec.Flags.Has(command.Write), changes: cmd.Spec.Flags.Has(command.Write),
		})
	}
	r.calls = append(r.calls, call{parts: (len(cmd.Args) - 1) / width, join: how})
	return true
}

// reply makes a command's reply from those of its parts. It is the first error
// among them, if there is one.
func (r *Router) reply(how join, parts []part) []byte {
	if how == whole {
		return parts[0].reply
	}
	var total int64
	r.joined = redcon.AppendArray(r.joined[:0], len(parts))
	for i := range parts {
		reply := parts[i].reply
		if resp.IsError(reply) {
			return reply
		}
		n, _ := resp.Integer(reply)
		total += n
		if how == elements {
			r.joined = append(r.joined, bytes.TrimPrefix(reply, []byte("*1\r\n"))...)
		}
	}
	switch how {
	case sum:
		r.joined = redcon.AppendInt(r.joined[:0], total)
	case allOK:
		return parts[0].reply
	}
	return r.joined
}
