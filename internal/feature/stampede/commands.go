package stampede

import (
	"bytes"
	"iter"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// read is a command by which a cache-aside client finds that a key is missing.
type read struct {
	shape shape
	nils  int // in the reply, for nilList
	// field is set if a key that exists can give the same reply as a missing one.
	field bool
	hash  bool
	// probe is set for a command that fetches no value. It never starts a turn or a lease, and
	// is held only for half a hash, but can be the second check of an early miss.
	probe bool
}

// shape is that of a read's reply for a missing key.
type shape uint8

const (
	oneNil shape = iota
	nilList
	emptyMap
	emptyList
	zero
	noMiss // no reply is taken for a miss
)

// describeRead knows the reads of one string or hash.
func describeRead(spec *command.Spec, argc int) (r read, ok bool) {
	switch spec.Name {
	case "get":
		return read{shape: oneNil}, argc == 2
	case "mget":
		return read{shape: nilList, nils: 1, field: true}, argc == 2 // nil for a key of another type too
	case "hget":
		return read{shape: oneNil, field: true, hash: true}, argc == 3
	case "hmget":
		return read{shape: nilList, nils: argc - 2, field: true, hash: true}, argc > 2
	case "hgetall":
		return read{shape: emptyMap, hash: true}, argc == 2
	case "hvals":
		return read{shape: emptyList, hash: true}, argc == 2
	case "exists":
		return read{shape: zero, probe: true}, argc == 2
	case "hexists":
		return read{shape: zero, probe: true, field: true, hash: true}, argc == 3
	case "hkeys", "hlen", "hstrlen", "hscan":
		return read{shape: noMiss, probe: true, hash: true}, true
	}
	return read{}, false
}

// appendMiss appends the reply that Redis gives for a missing key.
func (r read) appendMiss(b []byte, resp3 bool) []byte {
	null := "$-1\r\n"
	if resp3 {
		null = "_\r\n"
	}
	switch {
	case r.shape == oneNil:
		return append(b, null...)
	case r.shape == zero:
		return append(b, ":0\r\n"...)
	case r.shape == emptyMap && resp3:
		return append(b, "%0\r\n"...)
	}
	b = redcon.AppendArray(b, r.nils)
	for range r.nils {
		b = append(b, null...)
	}
	return b
}

// isMiss reports whether a whole reply, in either protocol, is that for a missing key.
func (r read) isMiss(reply []byte) bool {
	switch r.shape {
	case noMiss:
		return false
	case oneNil:
		return resp.IsNil(reply)
	case zero:
		return string(reply) == ":0\r\n"
	case emptyMap, emptyList:
		return string(reply) == "*0\r\n" || string(reply) == "%0\r\n"
	}
	if reply[0] != '*' {
		return false
	}
	_, rest, _ := bytes.Cut(reply, []byte("\n"))
	for range r.nils {
		var isNil bool
		if rest, isNil = bytes.CutPrefix(rest, []byte("$-1\r\n")); !isNil {
			if rest, isNil = bytes.CutPrefix(rest, []byte("_\r\n")); !isNil {
				return false
			}
		}
	}
	return true
}

// store is how a command writes a value, if it is one that a rebuild would use.
type store uint8

const (
	noStore store = iota
	storesWhole
	storesFields
)

func storeOf(spec *command.Spec) store {
	switch spec.Name {
	case "set", "setex", "psetex", "setnx", "getset", "mset", "msetnx":
		return storesWhole
	case "hset", "hmset", "hsetnx", "hsetex":
		return storesFields
	}
	return noStore
}

// fieldsOf yields the fields that a write names, and nothing unless it storesFields.
func fieldsOf(spec *command.Spec, args [][]byte) iter.Seq[[]byte] {
	first := 2
	if spec.Name == "hsetex" && len(args) > first {
		first += optionAt(args[2:], "FIELDS") + 2
	}
	return func(yield func([]byte) bool) {
		for i := first; storeOf(spec) == storesFields && i < len(args) && yield(args[i]); {
			i += 2
		}
	}
}

// optionAt returns the place of the first argument that is this word, or len(args).
func optionAt(args [][]byte, word string) int {
	if i := slices.IndexFunc(args, func(arg []byte) bool { return bytes.EqualFold(arg, []byte(word)) }); i >= 0 {
		return i
	}
	return len(args)
}
