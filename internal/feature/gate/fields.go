package gate

import (
	"bytes"

	"heatsink/internal/redis/command"
)

// fieldsOf returns a command's arguments from its first hash field on, and the distance
// from one field to the next. It returns none for a command that names no field.
func fieldsOf(spec *command.Spec, args [][]byte) (fields [][]byte, stride int) {
	if len(args) < 3 {
		return nil, 1
	}
	switch rest := args[2:]; spec.Name {
	case "hget", "hexists", "hstrlen", "hsetnx", "hincrby", "hincrbyfloat":
		return rest[:1], 1
	case "hmget", "hdel":
		return rest, 1
	case "hset", "hmset":
		return rest, 2
	case "hgetex", "hgetdel", "hpersist", "hexpire", "hexpireat", "hpexpire", "hpexpireat",
		"httl", "hpttl", "hexpiretime", "hpexpiretime":
		return afterFieldCount(rest), 1
	case "hsetex":
		return afterFieldCount(rest), 2
	}
	return nil, 1
}

// afterFieldCount returns what follows "FIELDS n".
func afterFieldCount(args [][]byte) [][]byte {
	for i := range len(args) - 1 {
		if bytes.EqualFold(args[i], []byte("fields")) {
			return args[i+2:]
		}
	}
	return nil
}
