// Package merge turns the commands of many callers into fewer commands with the
// same replies. It does no I/O, and its caller guards it.
//
// Commands that wait in one unsent Batch are concurrent, so they may run in any
// order that keeps each caller's own. Equal reads are sent once. Increments of
// one counter are sent as their sum, and each caller's value is worked back
// from the total.
//
// Redis can refuse a sum where it would take the parts. They are then sent one
// by one, later than the rest of the Batch. That reorders nothing only because
// a caller whose increment may be summed has nothing after it: Add stops there,
// and the caller sends no more until it has its replies.
package merge

import (
	"bytes"
	"hash/maphash"
	"math"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

var seed = maphash.MakeSeed()

// Command is a command that can be merged. Its bytes are borrowed.
type Command struct {
	Raw []byte

	id         uint64 // the same for commands that can merge with each other
	kind       command.Increment
	key, field []byte
	delta      int64
}

// Parse reports whether a command on one key can be merged. An increment that
// Redis would refuse for its arguments cannot.
func Parse(spec *command.Spec, cmd *resp.Command, keyHash uint64) (Command, bool) {
	if spec.Flags.Has(command.Repeatable) {
		return Command{Raw: cmd.Raw, id: maphash.Bytes(seed, cmd.Raw)}, true
	}
	kind := spec.Increment
	field, amount, ok := kind.Parse(cmd.Args)
	if !ok || amount == math.MinInt64 {
		return Command{}, false
	}
	c := Command{Raw: cmd.Raw, id: keyHash, kind: kind, key: cmd.Args[1], field: field, delta: kind.Delta(amount)}
	if kind == command.HIncrBy {
		c.id ^= maphash.Bytes(seed, field)
	}
	if c.delta < 0 {
		c.id = ^c.id
	}
	return c, true
}

// CopyTo appends the command's bytes to buf, and makes it refer to those.
func (c *Command) CopyTo(buf []byte) []byte {
	buf = append(append(append(buf, c.Raw...), c.key...), c.field...)
	field := len(buf) - len(c.field)
	key := field - len(c.key)
	c.Raw, c.key, c.field = buf[key-len(c.Raw):key], buf[key:field], buf[field:]
	return buf
}

// Steps returns how many batches one caller needs for cmds, at best.
func Steps(cmds []Command) int {
	steps := 1
	for i := 1; i < len(cmds); i++ {
		if cmds[i-1].increments() && cmds[i].id != cmds[i-1].id {
			steps++
		}
	}
	return steps
}

func (c *Command) increments() bool { return c.kind != command.NoIncrement }

// mergesWith reports whether c and other are equal reads, or increments of one
// counter in one direction. With one direction, no part can overflow unless the
// sum does.
func (c *Command) mergesWith(other *Command) bool {
	if !c.increments() || !other.increments() {
		return bytes.Equal(c.Raw, other.Raw)
	}
	return (c.kind == command.HIncrBy) == (other.kind == command.HIncrBy) &&
		(c.delta < 0) == (other.delta < 0) &&
		bytes.Equal(c.key, other.key) && bytes.Equal(c.field, other.field)
}
