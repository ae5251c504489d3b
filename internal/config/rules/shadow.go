package rules

import "slices"

// maxStates bounds the comparison of two patterns. Past it, neither is said to
// cover the other.
const maxStates = 4096

// ShadowedBy returns the first earlier rule that matches every key that rule
// number i does, so that i never applies. It returns -1 if there is none.
func (s *Set) ShadowedBy(i int) int {
	later := s.rules[i].glob.steps()
	serialized := slices.Concat(literals([]byte(javaHeader)), []step{anyByte(), anyByte()}, later)
	example := exampleOf(later)
	return slices.IndexFunc(s.rules[:i], func(r rule) bool {
		return r.glob.matches(example) && covers(r.glob.steps(), later) &&
			(r.decodes || !s.rules[i].decodes || covers(r.glob.steps(), serialized))
	})
}

// steps spells out the whole pattern, its literal ends too.
func (g *glob) steps() []step {
	return slices.Concat(literals([]byte(g.prefix)), g.middle, literals([]byte(g.suffix)))
}

func exampleOf(steps []step) (key []byte) {
	for _, s := range steps {
		if s.run != noRun {
			key = append(key, '0') // fits every type
		}
		for b := 0; b < 256 && s.run == noRun; b++ {
			if s.set.has(byte(b)) {
				key = append(key, byte(b))
				break
			}
		}
	}
	return key
}

// covers feeds both patterns every byte, from every pair of states that they can
// be in together, and looks for one in which only narrow has matched.
func covers(wide, narrow []step) bool {
	type pair struct{ wide, narrow progress }
	queue := []pair{{begin(wide), begin(narrow)}}
	seen := map[pair]bool{queue[0]: true}
	for ; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		if at.narrow.done() && !at.wide.done() || len(seen) > maxStates {
			return false
		}
		for b := range 256 {
			if next := (pair{at.wide.after(wide, byte(b)), at.narrow.after(narrow, byte(b))}); !seen[next] {
				seen[next], queue = true, append(queue, next)
			}
		}
	}
	return true
}

// progress has a byte for each step of a pattern and for its end. Its bits say where
// in that step the text so far can have led.
type progress string

const (
	atStart    byte = 1 << iota
	afterMinus      // of an int
	inRun           // which may end here
)

func begin(steps []step) progress {
	reached := make([]byte, len(steps)+1)
	reached[0] = atStart
	return endRuns(steps, reached)
}

func (p progress) done() bool { return p[len(p)-1] != 0 }

func (p progress) after(steps []step, b byte) progress {
	reached := make([]byte, len(p))
	for i, s := range steps {
		starts := p[i]&atStart != 0
		switch {
		case p[i] == 0:
		case s.run == noRun:
			if s.set.has(b) {
				reached[i+1] |= atStart
			}
		case s.run != intRun:
			if s.run != wordRun || b != ':' {
				reached[i] |= inRun
			}
		case b == '-' && starts:
			reached[i] |= afterMinus
		case b == '0':
			reached[i] |= p[i] & inRun
			reached[i+1] |= p[i] & atStart
		case isDigit(b):
			reached[i] |= inRun
		}
	}
	return endRuns(steps, reached)
}

func endRuns(steps []step, reached []byte) progress {
	for i, s := range steps {
		if s.run == starRun && reached[i] != 0 {
			reached[i] = inRun
		}
		if reached[i]&inRun != 0 {
			reached[i+1] |= atStart
		}
	}
	return progress(reached)
}
