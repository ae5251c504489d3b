package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// FieldCodec is how an application turns the name of a hash's field into the bytes that Redis has.
type FieldCodec uint8

const (
	// PlainFields are their names.
	PlainFields FieldCodec = iota
	// JSONFields are JSON strings, quotes included, as Jackson writes them.
	JSONFields
	// JavaFields are spelt as Java keys are.
	JavaFields
)

// String returns the codec's name in a rule.
func (c FieldCodec) String() string { return [...]string{"plain", "json", "java"}[c] }

// Field returns the field that has this name.
func (c FieldCodec) Field(name string) string {
	switch c {
	case JSONFields:
		return jacksonString(name)
	case JavaFields:
		return Java.Key(name)
	default:
		return name
	}
}

// jacksonString differs from encoding/json, and a field must be the same to the byte:
// hexadecimal digits are capitals, U+2028 is left alone, and what is past U+FFFF is escaped.
func jacksonString(text string) string {
	const plain, escaped = "\"\\\b\t\n\f\r", `"\btnfr`
	quoted := []byte{'"'}
	for _, unit := range utf16.Encode([]rune(text)) {
		r := rune(unit)
		switch i := strings.IndexRune(plain, r); {
		case i >= 0:
			quoted = append(quoted, '\\', escaped[i])
		case r < ' ' || utf16.IsSurrogate(r):
			quoted = fmt.Appendf(quoted, `\u%04X`, unit)
		default:
			quoted = utf8.AppendRune(quoted, r)
		}
	}
	return string(append(quoted, '"'))
}

func spellingOf(field []byte) FieldCodec {
	switch {
	case len(field) >= 2 && field[0] == '"' && field[len(field)-1] == '"':
		return JSONFields
	case isJava(field):
		return JavaFields
	}
	return PlainFields
}

// name is the inverse of Field. It returns "" for what c cannot have written.
func (c FieldCodec) name(field []byte) (name string) {
	switch c {
	case JSONFields:
		_ = json.Unmarshal(field, &name)
		return name
	case JavaFields:
		return string(javaText(field))
	default:
		return string(field)
	}
}

// HasFields reports whether the rule loads a hash or persists fields of one.
func (p *Policy) HasFields() bool {
	return p.loadsHash() || p.Persist != nil && slices.ContainsFunc(p.Persist.Args, func(a Arg) bool { return a.Kind == ArgField })
}

func (p *Policy) loadsHash() bool { return p.Load != nil && p.Load.As == AsHash }

// CheckField returns an error if field is another spelling of one that the rule loads
// or persists. The text is printable ASCII. It borrows field, and allocates nothing for
// one that is spelt as the rule says.
func (p *Policy) CheckField(field []byte) error {
	spelling := spellingOf(field)
	if spelling == p.FieldCodec || p.FieldCodec == PlainFields && p.namesQuoted(string(field)) {
		return nil
	}
	if name := spelling.name(field); !p.persistsField(name) && !p.mayLoadField(name) {
		return nil
	}
	return fmt.Errorf("the field %+.64q is spelt as by field_codec: %v, and the rule %+q has field_codec: %v",
		string(field), spelling, p.Match, p.FieldCodec)
}

// namesQuoted reports whether the rule has made the quotes a part of the field's name,
// in its args or in a column's alias.
func (p *Policy) namesQuoted(field string) bool {
	return p.persistsField(field) || p.loadsHash() && slices.ContainsFunc([]string{"'", "`", `""`}, func(quote string) bool {
		return strings.Contains(p.Load.Query, quote+field+quote)
	})
}

func (p *Policy) persistsField(name string) bool {
	return p.Persist != nil && slices.ContainsFunc(p.Persist.Args, func(a Arg) bool { return a.Kind == ArgField && a.Name == name })
}

// mayLoadField goes by the words of the query, since a row's columns are known only
// once it is loaded. Under a * or from HTTP, they may have any name.
func (p *Policy) mayLoadField(name string) bool {
	if first, _ := utf8.DecodeRuneInString(name); !p.loadsHash() || !unicode.IsLetter(first) && first != '_' {
		return false
	}
	if p.Load.Query == "" || strings.Contains(p.Load.Query, "*") {
		return true
	}
	for word := range strings.FieldsFuncSeq(p.Load.Query, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		if strings.EqualFold(word, name) {
			return true
		}
	}
	return false
}
