package cluster

import (
	"bytes"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
)

const unservedError = "CLUSTERDOWN Hash slot not served"

// everywhere returns a handler that runs a command on all primaries, and makes
// one reply of theirs.
func everywhere(combine func(replies [][]byte) []byte) handler {
	return func(s *Session, cmd Command) ([]byte, error) {
		nodes := s.primaries()
		if len(nodes) == 0 {
			return errorReply(unservedError)
		}
		replies, err := s.Conn.AskEach(nodes, cmd.Raw)
		if err != nil {
			return nil, err
		}
		return combine(replies), nil
	}
}

func firstError(replies [][]byte) []byte {
	if i := slices.IndexFunc(replies, resp.IsError); i >= 0 {
		return replies[i]
	}
	return nil
}

func firstReply(replies [][]byte) []byte {
	if failure := firstError(replies); failure != nil {
		return failure
	}
	return replies[0]
}

func anySuccess(replies [][]byte) []byte {
	return replies[max(0, slices.IndexFunc(replies, func(reply []byte) bool { return !resp.HasPrefix(reply, "-NOTBUSY") }))]
}

func summed(replies [][]byte) []byte {
	if failure := firstError(replies); failure != nil {
		return failure
	}
	var total int64
	for _, reply := range replies {
		n, _ := resp.Integer(reply)
		total += n
	}
	return redcon.AppendInt(nil, total)
}

func concatenated(replies [][]byte) []byte {
	if failure := firstError(replies); failure != nil {
		return failure
	}
	count, bodies := 0, [][]byte{nil}
	for _, reply := range replies {
		header, body, _ := bytes.Cut(reply, []byte("\r\n"))
		n, _ := resp.ParseInt(header[1:])
		count, bodies = count+int(n), append(bodies, body)
	}
	bodies[0] = redcon.AppendArray(nil, count)
	return slices.Concat(bodies...)
}

// allHave is for arrays of zeros and ones, which are all of one length.
func allHave(replies [][]byte) []byte {
	if failure := firstError(replies); failure != nil {
		return failure
	}
	all := replies[0]
	for _, reply := range replies[1:] {
		for i := range min(len(all), len(reply)) {
			all[i] = min(all[i], reply[i])
		}
	}
	return all
}

// Least chooses each integer among replies of one shape, or returns their first error.
func Least(replies [][]byte) []byte {
	return eachInteger(replies, func(n, had int64) bool { return n < had })
}

func greatest(replies [][]byte) []byte {
	return eachInteger(replies, func(n, had int64) bool { return n > had })
}

func eachInteger(replies [][]byte, better func(n, had int64) bool) []byte {
	if failure := firstError(replies); failure != nil {
		return failure
	}
	lines := bytes.SplitAfter(replies[0], []byte("\n"))
	for _, reply := range replies[1:] {
		others := bytes.SplitAfter(reply, []byte("\n"))
		for i := range min(len(lines), len(others)) {
			had, _ := resp.Integer(lines[i])
			if n, ok := resp.Integer(others[i]); ok && better(n, had) {
				lines[i] = others[i]
			}
		}
	}
	return bytes.Join(lines, nil)
}

// shardBits is the part of a SCAN cursor that says which primary it is at.
const shardBits = 10

// scan goes through the primaries in turn.
func (s *Session) scan(cmd Command) ([]byte, error) {
	cursor, err := strconv.ParseUint(string(cmd.Args[min(1, len(cmd.Args)-1)]), 10, 64)
	if err != nil {
		return s.ask(cmd) // for Redis's own error
	}
	nodes, at := s.primaries(), cursor%(1<<shardBits)
	if at >= uint64(len(nodes)) {
		return []byte("*2\r\n$1\r\n0\r\n*0\r\n"), nil
	}
	request := redcon.AppendArray(nil, len(cmd.Args))
	request = redcon.AppendBulkUint(redcon.AppendBulk(request, cmd.Args[0]), cursor>>shardBits)
	for _, arg := range cmd.Args[2:] {
		request = redcon.AppendBulk(request, arg)
	}
	reply, err := s.askAt(nodes[at], request)
	if err != nil || resp.IsError(reply) {
		return reply, err
	}

	lines := bytes.SplitN(reply, []byte("\r\n"), 4) // *2, $length, the cursor, the keys
	next, _ := strconv.ParseUint(string(lines[2]), 10, 64)
	if bits.Len64(next)+shardBits > 64 {
		return errorReply("ERR a node's SCAN cursor is too large for heatsink")
	}
	if next == 0 {
		at = (at + 1) % uint64(len(nodes))
	}
	return append(redcon.AppendBulkUint(redcon.AppendArray(nil, 2), next<<shardBits|at), lines[3]...), nil
}

func (s *Session) randomKey(cmd Command) (reply []byte, err error) {
	nodes := s.primaries()
	reply, _ = errorReply(unservedError)
	for _, i := range rand.Perm(len(nodes)) {
		if reply, err = s.askAt(nodes[i], cmd.Raw); err != nil || !resp.IsNil(reply) {
			break
		}
	}
	return reply, err
}
