package load

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/script"
	"heatsink/internal/text"
)

// value is what an origin has for a key.
type value struct {
	kind  valueKind
	parts []string // the string, or each field and its value
}

// valueKind is spelled as the scripts take it.
type valueKind string

const (
	noValue     valueKind = "absent"
	stringValue valueKind = "string"
	hashValue   valueKind = "hash"
)

// errShape is an answer that cannot be stored as the rule says.
var errShape = errors.New("the origin's answer does not fit the rule")

func (v value) equal(other value) bool {
	return v.kind == other.kind && slices.Equal(v.parts, other.parts)
}

// args returns the arguments of the scripts' put.
func (v value) args(load *rules.Load) []string {
	ttl := load.TTL
	if v.kind == noValue {
		ttl = load.AbsentTTL
	}
	return append([]string{string(v.kind), script.Millis(ttl)}, v.parts...)
}

// fetch asks the origin.
func (l *Loader) fetch(ctx context.Context, name string, p *rules.Policy) (value, error) {
	return ask(ctx, l.cfg.Origins, name, p)
}

// Fetch is Parts for what a rule's origin has for a key now.
func Fetch(ctx context.Context, origins *origin.Set, p *rules.Policy, name string) (map[string]string, error) {
	v, err := ask(ctx, origins, name, p)
	return v.byName(), err
}

func ask(ctx context.Context, origins *origin.Set, name string, p *rules.Policy) (value, error) {
	o, err := origins.Get(p.Load.Origin)
	if err != nil {
		return value{}, err
	}
	if p.Load.Path != "" {
		captures, _ := p.Pattern.Captures(name)
		body, err := o.Get(ctx, p.Load.Path, p.Pattern.Names(), captures)
		if err != nil {
			return absentOr(err)
		}
		return fromBody(body, p)
	}
	row, err := o.Row(ctx, p.Load.Query, p.Pattern.Bind(name, p.Load.Args)...)
	if err != nil {
		return absentOr(err)
	}
	return fromRow(row, p)
}

func absentOr(err error) (value, error) {
	if errors.Is(err, origin.ErrAbsent) {
		return value{kind: noValue}, nil
	}
	return value{}, err
}

// list asks an origin for ids.
func (l *Loader) list(ctx context.Context, s rules.Source, pattern *rules.Pattern, each func(id []string) error) error {
	o, err := l.cfg.Origins.Get(s.Origin)
	if err != nil {
		return err
	}
	checked := func(id []string) error {
		if len(id) != pattern.IDLen() {
			return fmt.Errorf("the list has %d columns, and the rule's match needs %d", len(id), pattern.IDLen())
		}
		return each(id)
	}
	if s.Path != "" {
		return o.Lines(ctx, s.Path, checked)
	}
	return o.List(ctx, s.Query, checked)
}

// Parts returns what a load under p would store for a row: a string under the name "",
// or each field of a hash as Redis spells it. It is empty if the row counts as absent.
func Parts(p *rules.Policy, row []origin.Column) (map[string]string, error) {
	v, err := fromRow(row, p)
	return v.byName(), err
}

func (v value) byName() map[string]string {
	if v.kind == stringValue {
		return map[string]string{"": v.parts[0]}
	}
	parts := make(map[string]string, len(v.parts)/2)
	for field := range slices.Chunk(v.parts, 2) {
		parts[field[0]] = field[1]
	}
	return parts
}

func fromRow(row []origin.Column, p *rules.Policy) (value, error) {
	switch as := p.Load.As; {
	case as == rules.AsHash:
		var fields []string
		for _, c := range row {
			if c.Type != origin.Null {
				fields = append(fields, p.FieldCodec.Field(c.Name), c.Value)
			}
		}
		return hashOf(fields), nil
	case len(row) == 1 && row[0].Type == origin.Null && as == rules.AsString:
		return value{kind: noValue}, nil
	case as == rules.AsJSON:
		if i := slices.IndexFunc(row, func(c origin.Column) bool { return !utf8.ValidString(c.Value) }); i >= 0 {
			return value{}, fmt.Errorf("%w: JSON cannot hold column %q, which is not UTF-8; select it as hex or base64, or use `as: hash`", errShape, row[i].Name)
		}
		return value{stringValue, []string{object(row)}}, nil
	case len(row) != 1:
		return value{}, fmt.Errorf("%w: a string takes one column, and the query gives %d; use `as: json` or `as: hash`", errShape, len(row))
	}
	return value{stringValue, []string{row[0].Value}}, nil
}

// object writes a row as a JSON object, with its columns in order.
func object(row []origin.Column) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	quote := func(text string) {
		_ = encoder.Encode(text) // a string cannot fail
		out.Truncate(out.Len() - len("\n"))
	}
	out.WriteByte('{')
	for i, c := range row {
		if i > 0 {
			out.WriteByte(',')
		}
		quote(c.Name)
		out.WriteByte(':')
		switch {
		case c.Type == origin.Null:
			out.WriteString("null")
		case c.Type == origin.Literal && json.Valid([]byte(c.Value)):
			out.WriteString(c.Value)
		default:
			quote(c.Value)
		}
	}
	out.WriteByte('}')
	return out.String()
}

// fromBody makes a hash of an object's members: strings without their quotes, and
// the rest as they are written.
func fromBody(body []byte, p *rules.Policy) (value, error) {
	if p.Load.As != rules.AsHash {
		return value{stringValue, []string{string(body)}}, nil
	}
	if body = text.Decode(body); !utf8.Valid(body) { // or else package json would replace those bytes
		return value{}, fmt.Errorf("%w: a hash takes JSON in UTF-8; have the service send that, or use `as: string`", errShape)
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(body, &members) != nil {
		return value{}, fmt.Errorf("%w: a hash takes a JSON object", errShape)
	}
	var fields []string
	for _, name := range slices.Sorted(maps.Keys(members)) {
		text := string(members[name])
		if text == "null" {
			continue
		}
		if text[0] == '"' {
			_ = json.Unmarshal(members[name], &text) // it has been parsed once
		}
		fields = append(fields, p.FieldCodec.Field(name), text)
	}
	return hashOf(fields), nil
}

// hashOf takes a hash without fields for none, as Redis does.
func hashOf(fields []string) value {
	if len(fields) == 0 {
		return value{kind: noValue}
	}
	return value{hashValue, fields}
}
