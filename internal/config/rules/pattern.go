package rules

import (
	"fmt"
	"slices"
	"strings"
)

// Pattern takes a key apart into its captures, and puts one together from them.
// It never changes, so any goroutine may use it.
type Pattern struct {
	glob  glob
	codec Codec
	names []string
	runs  []int // for each capture, its number among the glob's runs
	bare  []int // the captures that have no type

	untyped string

	// text is what stands before, between and after the captures. It is nil if
	// the pattern has another wildcard.
	text []string
}

// NewPattern compiles a rule's match.
func NewPattern(match string, codec Codec) (*Pattern, error) {
	g, err := compile(match)
	if err != nil {
		return nil, err
	}
	p := &Pattern{glob: g, codec: codec, text: []string{""}}
	runs, onlyCaptures := 0, true
	for rest := match; rest != ""; {
		if !strings.ContainsAny(rest[:1], "*?[<") {
			after := strings.TrimPrefix(rest, `\`)
			p.text[len(p.text)-1] += after[:1]
			p.untyped += strings.TrimSuffix(rest, after[1:])
			rest = after[1:]
			continue
		}
		wildcard, after, _ := cutWildcard(rest) // compile has checked it
		switch {
		case wildcard.name == "":
			p.untyped, onlyCaptures = p.untyped+strings.TrimSuffix(rest, after), false
		case slices.Contains(p.names, wildcard.name):
			return nil, fmt.Errorf("pattern %#q: <%s> is captured twice", match, wildcard.name)
		default:
			p.addCapture(wildcard, runs)
		}
		if rest = after; wildcard.run != noRun {
			runs++
		}
	}
	if !onlyCaptures {
		p.text = nil
	}
	return p, nil
}

func (p *Pattern) addCapture(capture step, run int) {
	if capture.run == bareRun {
		p.bare = append(p.bare, len(p.names))
	}
	p.names, p.runs, p.text = append(p.names, capture.name), append(p.runs, run), append(p.text, "")
	p.untyped += "<" + capture.name + ">"
}

// Names returns the names of the captures, in order. Callers must not change them.
func (p *Pattern) Names() []string { return p.names }

// Captures returns the text of each capture in key, or false if key does not
// match. Where there is a choice, earlier wildcards take as little as they can.
func (p *Pattern) Captures(key string) ([]string, bool) {
	middle, spans, ok := p.split([]byte(key), new(spanRoom))
	if !ok {
		return nil, false
	}
	captures := make([]string, len(p.runs))
	for i, run := range p.runs {
		captures[i] = string(middle[spans[run].start:spans[run].end])
	}
	return captures, true
}

// split returns the span of each run, and the part of key's text that they lie in.
func (p *Pattern) split(key []byte, room *spanRoom) (middle []byte, spans []span, ok bool) {
	if middle, ok = p.glob.trim(p.codec.Text(key)); ok {
		spans, ok = p.glob.split(middle, room)
	}
	return middle, spans, ok
}

// looseNumber returns the name of the first bare capture in key that one of the
// queries is given and that isLooseNumber, or "".
func (p *Pattern) looseNumber(key []byte, queries ...[]Arg) string {
	if len(p.bare) == 0 {
		return ""
	}
	middle, spans, ok := p.split(key, new(spanRoom))
	if !ok {
		return ""
	}
	for _, i := range p.bare {
		if s := spans[p.runs[i]]; !isLooseNumber(middle[s.start:s.end]) {
			continue
		}
		for _, args := range queries {
			if slices.Contains(args, Arg{Kind: ArgCapture, Name: p.names[i]}) {
				return p.names[i]
			}
		}
	}
	return ""
}

// Bind returns the value of each of args for a key that matches. Those that are
// read from Redis are left empty.
func (p *Pattern) Bind(key string, args []Arg) []string {
	captures, _ := p.Captures(key)
	values := make([]string, len(args))
	for i, arg := range args {
		if arg.Kind == ArgKey {
			values[i] = p.codec.TextOf(key)
		} else if at := slices.Index(p.names, arg.Name); arg.Kind == ArgCapture && at >= 0 && captures != nil {
			values[i] = captures[at]
		}
	}
	return values
}

// ID returns what stands for a key that matches in a list of ids: its captures
// or, if the pattern has none, the key itself.
func (p *Pattern) ID(key string) []string {
	if len(p.names) == 0 {
		return []string{p.codec.TextOf(key)}
	}
	captures, _ := p.Captures(key)
	return captures
}

// IDLen returns the number of parts in an id.
func (p *Pattern) IDLen() int { return max(len(p.names), 1) }

// BuildsKeys reports whether an id says all of its key: it does not if the
// pattern has both captures and other wildcards.
func (p *Pattern) BuildsKeys() bool { return len(p.names) == 0 || p.text != nil }

// Key is the inverse of ID. It returns false if no key has that id.
func (p *Pattern) Key(id []string) (string, bool) {
	if len(id) != p.IDLen() || !p.BuildsKeys() {
		return "", false
	}
	if len(p.names) == 0 {
		return p.codec.Key(id[0]), p.glob.matches([]byte(id[0]))
	}
	var key strings.Builder
	for i, part := range id {
		key.WriteString(p.text[i])
		key.WriteString(part)
	}
	key.WriteString(p.text[len(id)])
	return p.codec.Key(key.String()), slices.Equal(p.ID(key.String()), id)
}
