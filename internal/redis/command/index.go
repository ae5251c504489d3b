package command

import (
	"math/bits"
	"slices"
	"strings"
)

var commands = build(slices.Concat(dataCommands(), connectionCommands(), serverCommands()))

// A row of the table gives the same description to one or more commands.
type row struct {
	names     string // separated by white space
	flags     Flags  // without those that follow from the rest; see spec
	keys      layout
	effect    Effect
	increment Increment
	handOver  HandOver
	onlyReads func(args [][]byte) bool

	// subcommands makes this a container. The row itself then describes the
	// bare name, and otherwise the subcommands that are not listed: by default
	// they are like any unknown command.
	subcommands []row
	otherwise   *row
}

// build indexes the rows of the table.
func build(rows []row) *index {
	unknown := row{flags: Unknown | Blocking | Write | Script, handOver: OnAnyReply}
	return newIndex("", rows, &unknown)
}

// spec describes one of the row's commands, adding the flags that are implied.
func (r *row) spec(name string) *Spec {
	s := &Spec{Name: name, Flags: r.flags, Effect: r.effect, Increment: r.increment, keys: r.keys, handOver: r.handOver}
	if s.Effect != None || s.Flags.Has(Blocking|WritesAll) {
		s.Flags |= Own
	}
	if s.Flags.Has(Cacheable) {
		s.Flags |= Repeatable
	}
	if r.onlyReads != nil { // Redis still pauses it with the writes, and a replica refuses it
		s.onlyReads, s.asRead = r.onlyReads, (&row{flags: Cacheable | ActsAsWrite, keys: readsFirst}).spec(name)
	}
	if len(s.keys) > 0 && s.keys[0].kind == afterStreams {
		blocking := *s
		blocking.Flags |= Blocking | Own
		s.withBlock = &blocking
	}
	return s
}

// An index finds a Spec by name, ignoring case. It is an open-addressed hash
// table, because a Go map would need a lower-case copy of every name looked up.
// At most a quarter of the slots are taken, so probes are short and always end.
type index struct {
	slots   []slot // the length is a power of two
	missing *Spec  // stands for every name that is not here
}

type slot struct {
	name string
	spec *Spec
}

// newIndex indexes rows, whose Specs are named with the given prefix.
func newIndex(prefix string, rows []row, missing *row) *index {
	var entries []slot
	for _, r := range rows {
		for name := range strings.FieldsSeq(r.names) {
			s := r.spec(prefix + name)
			switch {
			case r.otherwise != nil:
				s.subcommands = newIndex(name+"|", r.subcommands, r.otherwise)
			case r.subcommands != nil:
				s.subcommands = newIndex(name+"|", r.subcommands, missing)
			}
			entries = append(entries, slot{name, s})
		}
	}

	x := &index{
		slots:   make([]slot, 4<<bits.Len(uint(len(entries)))),
		missing: missing.spec("unknown"),
	}
	for _, e := range entries {
		free := x.probe([]byte(e.name))
		if free.spec != nil {
			panic("command: " + e.spec.Name + " is in the table twice")
		}
		*free = e
	}
	return x
}

func (x *index) find(name []byte) *Spec {
	if s := x.probe(name).spec; s != nil {
		return s
	}
	return x.missing
}

// probe returns the slot that holds name, or the free one where it would go.
func (x *index) probe(name []byte) *slot {
	for h, mask := hash(name), uint32(len(x.slots)-1); ; h++ {
		if s := &x.slots[h&mask]; s.spec == nil || equalFold(name, s.name) {
			return s
		}
	}
}

// hash mixes a name's length with its first, middle and last bytes, less the
// bit that tells the cases apart. That separates the names in the table well
// enough, and clients cannot add to them.
func hash(name []byte) uint32 {
	n := len(name)
	if n == 0 {
		return 0
	}
	sample := uint32(name[0])<<24 | uint32(name[n/2])<<16 | uint32(name[n-1])<<8 | uint32(uint8(n))
	return uint32(uint64(sample&^0x20202000) * 0x9e3779b97f4a7c15 >> 32)
}

// equalFold reports whether b is lower in any mix of ASCII cases. The standard
// library's would also take the Kelvin sign for a K, which Redis does not.
func equalFold(b []byte, lower string) bool {
	if len(b) != len(lower) {
		return false
	}
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != lower[i] {
			return false
		}
	}
	return true
}
