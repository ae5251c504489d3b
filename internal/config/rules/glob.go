package rules

import (
	"errors"
	"fmt"
	"strings"
)

// glob is a compiled pattern: literal text at each end, and between them the
// steps from its first wildcard to its last.
type glob struct {
	prefix string
	middle []step
	suffix string
	runs   int // how many of the steps are
}

// step matches one byte of a set, or a run of bytes.
type step struct {
	run  runType
	set  byteSet // unless it is a run
	name string  // of a capture
}

type byteSet [4]uint64

func (s *byteSet) has(b byte) bool { return s[b/64]&(1<<(b%64)) != 0 }

func (s *byteSet) add(from, to byte) {
	for b := int(from); b <= int(to); b++ {
		s[b/64] |= 1 << (b % 64)
	}
}

func (s *byteSet) inverse() byteSet { return byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }

// span is where a run lies in the text between a glob's prefix and suffix.
type span struct{ start, end int }

// spanRoom is room on the stack for the spans of any likely pattern.
type spanRoom [16]span

// matches reports whether the whole of key fits the pattern.
func (g *glob) matches(key []byte) bool {
	middle, ok := g.trim(key)
	if ok {
		_, ok = g.split(middle, new(spanRoom))
	}
	return ok
}

// trim returns key without the pattern's literal ends, or false if it lacks them.
func (g *glob) trim(key []byte) ([]byte, bool) {
	start, end := len(g.prefix), len(key)-len(g.suffix)
	if start > end || string(key[:start]) != g.prefix || string(key[end:]) != g.suffix {
		return nil, false
	}
	return key[start:end], true
}

// split returns the span of each run in a trimmed key, or false if it does not fit.
// Earlier runs take as little as they can.
func (g *glob) split(middle []byte, room *spanRoom) ([]span, bool) {
	spans := room[:min(g.runs, len(room))]
	if g.runs > len(room) {
		spans = make([]span, g.runs)
	}
	return spans, fit(g.middle, middle, 0, spans)
}

// fit reports whether steps match text from at to its end, and fills in spans, which
// start as zero.
//
// It backtracks, yet its time is bounded by the product of the two lengths. A run is
// only ever tried further to the right than before. If it starts inside its last
// try, every end that it could have has failed already.
func fit(steps []step, text []byte, at int, spans []span) bool {
	for ; len(steps) > 0 && steps[0].run == noRun; steps, at = steps[1:], at+1 {
		if at == len(text) || !steps[0].set.has(text[at]) {
			return false
		}
	}
	if len(steps) == 0 {
		return at == len(text)
	}
	if at < spans[0].end {
		return false
	}
	shortest, longest := steps[0].run.lengths(text[at:])
	if len(steps) == 1 {
		shortest = max(shortest, longest)
	}
	for n := shortest; n <= longest; n++ {
		spans[0] = span{at, at + n}
		if fit(steps[1:], text, at+n, spans[1:]) {
			return true
		}
	}
	return false
}

// CheckPattern returns the error that NewSet would give for a rule's pattern.
func CheckPattern(pattern string) error {
	_, err := compile(pattern)
	return err
}

// compile reads a pattern as Redis's KEYS does, with captures added. Where Redis
// would guess at a malformed one, compile refuses it.
func compile(pattern string) (glob, error) {
	if pattern == "" {
		return glob{}, errors.New(`the pattern is empty; "*" matches every key`)
	}
	var (
		g    glob
		text []byte // literal bytes since the last wildcard
	)
	for rest := pattern; rest != ""; {
		switch rest[0] {
		case '*', '?', '[', '<':
			wildcard, after, err := cutWildcard(rest)
			if err != nil {
				return glob{}, fmt.Errorf("pattern %#q: %w", pattern, err)
			}
			g.extend(text, wildcard)
			text, rest = nil, after
		case '\\':
			if len(rest) == 1 {
				return glob{}, fmt.Errorf(`pattern %#q: \ escapes nothing; write \\ for a backslash`, pattern)
			}
			text, rest = append(text, rest[1]), rest[2:]
		default:
			text, rest = append(text, rest[0]), rest[1:]
		}
	}
	if g.middle == nil {
		g.prefix = string(text)
	} else {
		g.suffix = string(text)
	}
	return g, nil
}

// extend appends literal text and the wildcard that follows it.
func (g *glob) extend(text []byte, wildcard step) {
	if g.middle == nil {
		g.prefix, text = string(text), nil
	}
	g.middle = append(append(g.middle, literals(text)...), wildcard)
	if wildcard.run != noRun {
		g.runs++
	}
}

func literals(text []byte) []step {
	steps := make([]step, len(text))
	for i, b := range text {
		steps[i].set.add(b, b)
	}
	return steps
}

// cutWildcard compiles the wildcard that s starts with, and returns what follows it.
func cutWildcard(s string) (wildcard step, rest string, err error) {
	switch s[0] {
	case '*':
		return step{run: starRun}, s[1:], nil
	case '?':
		return anyByte(), s[1:], nil
	case '[':
		set, rest, err := cutClass(s[1:])
		return step{set: set}, rest, err
	default:
		return cutCapture(s[1:])
	}
}

func anyByte() step { return step{set: new(byteSet).inverse()} }

// cutClass reads what follows a [ up to its ]. As in Redis, a range may run
// backwards, and may end in ], which then does not close the class.
func cutClass(s string) (set byteSet, rest string, err error) {
	s, negated := strings.CutPrefix(s, "^")
	for s != "" && s[0] != ']' {
		switch {
		case s[0] == '\\' && len(s) >= 2:
			set.add(s[1], s[1])
			s = s[2:]
		case len(s) >= 3 && s[1] == '-':
			set.add(min(s[0], s[2]), max(s[0], s[2]))
			s = s[3:]
		default:
			set.add(s[0], s[0])
			s = s[1:]
		}
	}
	switch {
	case s == "":
		return set, "", errors.New(`[ is not closed; write \[ for a plain one, and \- for a hyphen before ]`)
	case set == byteSet{}:
		return set, "", errors.New(`[] is empty; write \[ for a plain bracket`)
	case negated:
		set = set.inverse()
	}
	return set, s[1:], nil
}
