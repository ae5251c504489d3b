package merge

import (
	"bytes"
	"slices"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// kind is a way to make one request of a group, and to answer its members from the reply.
// An error is every member's reply, except that a refused sum is sent again in parts.
type kind uint8

const (
	none kind = iota
	// same is for identical commands that all get the same reply.
	same
	// first is for identical commands that count what they changed. After the first, that is nothing.
	first
	// last is for commands that overwrite each other. The last is sent, and all get its reply.
	last
	// sum is for integer increments. Each member's value is worked back from the total.
	sum

	// union is for commands that add elements. Each member's count is an estimate.
	union
	// decimalSum is sum for decimal fractions, so each member's value may be off in its last digits.
	decimalSum
)

// A form is a way to merge a write.
type form struct {
	kind kind
	fits func(args [][]byte) bool
	own  int // the first argument in which members may differ
}

// writeForms has each command's forms, of which the first that fits counts. Reads that are
// command.Repeatable are of the kind same, and a command.Increment is of the kind sum.
var writeForms = map[string][]form{
	"expire":      expiryForms,
	"pexpire":     expiryForms,
	"getex":       {{kind: same, fits: options(2, "", "persist", "ex n", "px n")}},
	"set":         {{last, options(3, "", "keepttl", "ex n", "px n", "exat n", "pxat n"), 2}},
	"setex":       {{last, options(4, ""), 3}},
	"psetex":      {{last, options(4, ""), 3}},
	"sadd":        elementForms,
	"pfadd":       elementForms,
	"zincrby":     {{decimalSum, decimalAmong(4), 2}},
	"incrbyfloat": {{decimalSum, decimalAmong(3), 2}},
}

var (
	expiryForms  = []form{{kind: same, fits: keepsKey(options(3, "", "xx"))}, {kind: first, fits: keepsKey(options(3, "nx", "gt", "lt"))}}
	elementForms = []form{{union, func(args [][]byte) bool { return len(args) > 2 }, 2}, {kind: first, fits: options(3, "")}}
)

// Merges reports whether a write has any form that merges by default, and any that does so approximately.
func Merges(spec *command.Spec) (exactly, approximately bool) {
	for _, f := range writeForms[spec.Name] {
		exactly, approximately = exactly || f.kind < union, approximately || f.kind >= union
	}
	return exactly || spec.Increment != command.NoIncrement, approximately
}

func kindOf(spec *command.Spec, args [][]byte, approximate bool) (k kind, own int) {
	switch {
	case spec.Flags.Has(command.Repeatable):
		return same, 0
	case spec.Increment != command.NoIncrement:
		return sum, 0
	}
	for _, f := range writeForms[spec.Name] {
		if (approximate || f.kind < union) && f.fits(args) {
			return f.kind, f.own
		}
	}
	return none, 0
}

// options fits so many arguments followed by one of the choices: nothing, a word, or a word and its value.
func options(argc int, choices ...string) func([][]byte) bool {
	return func(args [][]byte) bool {
		return slices.ContainsFunc(choices, func(choice string) bool {
			word, _, hasValue := bytes.Cut([]byte(choice), []byte(" "))
			switch {
			case choice == "":
				return len(args) == argc
			case hasValue:
				return len(args) == argc+2 && bytes.EqualFold(args[argc], word)
			}
			return len(args) == argc+1 && bytes.EqualFold(args[argc], word)
		})
	}
}

// keepsKey leaves out a TTL that deletes the key, after which the next would find none.
func keepsKey(fits func([][]byte) bool) func([][]byte) bool {
	return func(args [][]byte) bool {
		if !fits(args) {
			return false
		}
		ttl, ok := resp.ParseInt(args[2])
		return ok && ttl > 0
	}
}

func decimalAmong(argc int) func([][]byte) bool {
	return func(args [][]byte) bool { return len(args) == argc && plainDecimal.Match(args[2]) }
}
