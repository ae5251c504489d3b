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

func anySuccess(replies [][]byte) []byte {
	return replies[max(0, slices.IndexFunc(replies, func(reply []byte) bool { return !resp.HasPrefix(reply, "-NOTBUSY") }))]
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
	words := resp.Words(cmd.Args)
	words[1] = strconv.FormatUint(cursor>>shardBits, 10)
	reply, err := s.askAt(nodes[at], resp.AppendCommand(nil, words...))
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
