package command

// Key is one key that a command names.
type Key struct {
	Name    []byte // borrowed from the command's arguments
	Written bool   // the command may change it
}

// AppendKeys appends the command's keys to dst. A key named twice is appended
// twice. It allocates only if dst is too small.
//
// args[0] is the command's name and argc its true number of arguments, which
// exceeds len(args) when only the start of a huge command is in memory.
// complete reports whether every key was among args.
//
// Any input is safe. If Redis would refuse the command, the keys are arbitrary
// arguments or none.
func (s *Spec) AppendKeys(dst []Key, args [][]byte, argc int) (keys []Key, complete bool) {
	if len(s.keys) == 1 && s.keys[0].kind == single && s.keys[0].at < len(args) {
		// Nearly all traffic ends here.
		return append(dst, Key{Name: args[s.keys[0].at], Written: s.keys[0].written}), true
	}
	f := finder{args: args, argc: max(argc, len(args))}
	for _, sp := range s.keys {
		dst = f.appendSpan(dst, sp)
	}
	return dst, !f.missed
}

// A layout says where a command has its keys.
type layout []span

// A span is one run of keys.
type span struct {
	kind    spanKind
	at      int // the argument at which the kind starts to look
	step    int // from one key to the next
	spare   int // toEnd only: arguments that follow the last key
	count   int // fixed only: how many keys
	written bool
}

// A spanKind is a way to find a span. Functions in its place would make the
// caller's dst and args escape to the heap.
type spanKind uint8

const (
	single       spanKind = iota // the argument itself
	toEnd                        // it and those that follow
	fixed                        // it and a set number of others
	counted                      // it says how many keys follow
	afterStreams                 // XREAD, XREADGROUP
	sortStore                    // SORT
	geoStore                     // GEORADIUS, GEORADIUSBYMEMBER
	migrated                     // MIGRATE
	lcsKeys                      // STRALGO LCS
)

func key(at int) span      { return span{kind: single, at: at, step: 1} }
func keysFrom(at int) span { return span{kind: toEnd, at: at, step: 1} }
func numkeys(at int) span  { return span{kind: counted, at: at, step: 1} }

func options(kind spanKind, at int) span { return span{kind: kind, at: at, step: 1} }

func written(s span) span       { s.written = true; return s }
func withValues(s span) span    { s.step = 2; return s }
func beforeTimeout(s span) span { s.spare = 1; return s }

// A finder collects the keys of one command.
type finder struct {
	args   [][]byte
	argc   int
	missed bool // a key may be among the arguments that are not in memory
}

// has reports whether argument i can be read, and notes a miss if the command
// has such an argument but it is not in memory.
func (f *finder) has(i int) bool {
	if i < len(f.args) {
		return true
	}
	f.missed = f.missed || i < f.argc
	return false
}

// appendRun appends up to n keys of sp, the first of them at argument i.
func (f *finder) appendRun(dst []Key, sp span, i, n int) []Key {
	for ; n > 0 && f.has(i); i, n = i+sp.step, n-1 {
		dst = append(dst, Key{Name: f.args[i], Written: sp.written})
	}
	return dst
}

func (f *finder) appendSpan(dst []Key, sp span) []Key {
	if !f.has(sp.at) {
		return dst
	}
	switch sp.kind {
	case single:
		return append(dst, Key{Name: f.args[sp.at], Written: sp.written})
	case toEnd:
		if after := f.argc - sp.at - sp.spare - 1; after >= 0 {
			return f.appendRun(dst, sp, sp.at, after/sp.step+1)
		}
	case fixed:
		return f.appendRun(dst, sp, sp.at, sp.count)
	case counted:
		return f.appendRun(dst, sp, sp.at+1, parseCount(f.args[sp.at], f.argc-sp.at-1))
	case afterStreams:
		return f.appendStreams(dst, sp)
	case sortStore:
		return f.appendSortStore(dst, sp)
	case geoStore:
		return f.appendGeoStore(dst, sp)
	case migrated:
		return f.appendMigrated(dst, sp)
	case lcsKeys:
		return f.appendLCSKeys(dst, sp)
	}
	return dst
}

// parseCount returns the number in arg, or 0 if it is none or exceeds limit.
func parseCount(arg []byte, limit int) int {
	const safeDigits = 18 // so many cannot overflow an int64
	if len(arg) > safeDigits {
		return 0
	}
	var n int64
	for _, c := range arg {
		if c < '0' || c > '9' {
			return 0
		}
		n = n*10 + int64(c-'0')
	}
	if n > int64(limit) {
		return 0
	}
	return int(n)
}

// SetsSeveral reports whether the arguments are pairs of a key and its value.
func (s *Spec) SetsSeveral() bool { return s.Name == "mset" || s.Name == "msetnx" }

// BytesFor returns how many of a command's size bytes are those of the i-th of its keys, which has this name.
// A script's arguments count for its first key, and its text for none.
func (s *Spec) BytesFor(keys, i int, name []byte, args [][]byte, size int) int {
	switch {
	case s.Flags.Has(Script) && i == 0:
		return size - len(args[1])
	case keys == 1:
		return size
	case s.SetsSeveral() && 2*i+2 < len(args):
		return len(name) + len(args[2*i+2])
	}
	return len(name)
}
