package change

import (
	"bytes"
	"slices"

	"heatsink/internal/redis/command"
)

// kind is what a command may do to a key. It is spelled as the scripts take it.
type kind string

const (
	deletes    kind = "delete"  // it changes no value, but may remove the key, now or later
	replaces   kind = "replace" // the key, whatever that held
	sets       kind = "set"     // a value that does not come from the old one
	raises     kind = "rise"    // it lowers nothing
	runsScript kind = "script"  // it may do any of these
	changes    kind = "other"
)

// kindOf takes a write, and one of the keys that it names.
func kindOf(spec *command.Spec, args [][]byte, key []byte) kind {
	if _, amount, ok := spec.Increment.Parse(args); ok && spec.Increment.Delta(amount) >= 0 {
		return raises
	}
	switch spec.Name {
	case "del", "unlink", "getdel", "delex", "delifeq", "move", "migrate", "getex", "persist",
		"expire", "expireat", "pexpire", "pexpireat", "hexpire", "hexpireat", "hpexpire", "hpexpireat", "hpersist", "hgetex":
		return deletes
	case "rename", "renamenx":
		if bytes.Equal(args[1], key) {
			return deletes
		}
		return sets
	case "set", "setex", "psetex", "mset":
		if spec.Overwrites(args, len(args)) {
			return replaces
		} else if slices.ContainsFunc(args[min(3, len(args)):], func(option []byte) bool { return bytes.EqualFold(option, []byte("nx")) }) {
			return raises
		}
		return sets
	case "setnx", "msetnx", "hsetnx": // they only give a count its start
		return raises
	case "getset", "msetex", "hset", "hmset", "hsetex", "copy", "restore":
		return sets
	case "pfadd", "pfmerge", "sadd", "lpush", "rpush":
		return raises
	}
	if spec.Flags.Has(command.Script) {
		return runsScript
	}
	return changes
}
