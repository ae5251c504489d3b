package command

import "heatsink/internal/redis/resp"

// Increment tells apart the commands whose calls can be summed into one.
type Increment uint8

// Floating-point increments are not among them: their sum depends on the order.
const (
	NoIncrement Increment = iota
	Incr
	Decr
	IncrBy
	DecrBy
	HIncrBy
)

// Parse returns the amount as it is written, and HINCRBY's field, which is borrowed.
// It reports false for arguments that Redis would refuse, and for NoIncrement.
func (kind Increment) Parse(args [][]byte) (field []byte, amount int64, ok bool) {
	switch {
	case (kind == Incr || kind == Decr) && len(args) == 2:
		amount, ok = 1, true
	case (kind == IncrBy || kind == DecrBy) && len(args) == 3:
		amount, ok = resp.ParseInt(args[2])
	case kind == HIncrBy && len(args) == 4:
		field = args[2]
		amount, ok = resp.ParseInt(args[3])
	}
	return field, amount, ok
}

// Delta returns what a command with that amount adds to its counter.
func (kind Increment) Delta(amount int64) int64 {
	if kind == Decr || kind == DecrBy {
		return -amount
	}
	return amount
}
