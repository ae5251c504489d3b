package statement

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"heatsink/internal/feature/origin"
)

type kind uint8

const (
	symbol      kind = iota // an operator, a comma or a literal
	word                    // a keyword, or a name without quotes
	quoted                  // a name in quotes
	placeholder             // ?, ?N or $N
	group                   // (...) or CASE ... END
)

type token struct {
	kind   kind
	text   string // of a symbol; of a word or a quoted name, in lower case
	arg    int    // which argument a placeholder is bound to, from 0
	inside tokens // of a group
}

type tokens []token

// Each of these finds a comment, as its first submatch, or a token.
var (
	postgresToken = tokenPattern(`--[^\n]*`, `[eE]'(?:[^'\\]|\\.|'')*'|\$\$.*?\$\$|\$\pL\w*\$.*?\$\pL\w*\$|'[^']*'|\$\d+|::`)
	mysqlToken    = tokenPattern(`(?:--\s|#)[^\n]*`, `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`)
	sqliteToken   = tokenPattern(`--[^\n]*`, `'[^']*'|\[[^\]]*\]|[?$]\d+`)
)

func tokenPattern(lineComment, own string) *regexp.Regexp {
	return regexp.MustCompile(`(?s)(/\*.*?\*/|` + lineComment + `)|` + own + "|\"[^\"]*\"|`[^`]*`" + `|\d[\w.]*|[\pL_][\pL\w$]*|\S`)
}

var isWord = regexp.MustCompile(`^[\pL_][^']*$`).MatchString

// scan turns a query into a tree of tokens. It accepts any text.
func scan(query string, dialect origin.Kind) tokens {
	pattern := sqliteToken
	switch dialect {
	case origin.Postgres:
		pattern = postgresToken
	case origin.MySQL:
		pattern = mysqlToken
	}
	var flat tokens
	args := 0 // the highest so far: a plain ? is the one after it
	for _, match := range pattern.FindAllStringSubmatch(query, -1) {
		text := strings.ToLower(match[0])
		number, err := strconv.Atoi(text[1:])
		switch {
		case match[1] != "":
		case text == "?" && dialect != origin.Postgres:
			flat, args = append(flat, token{kind: placeholder, arg: args}), args+1
		case (text[0] == '?' || text[0] == '$') && err == nil:
			flat, args = append(flat, token{kind: placeholder, arg: number - 1}), max(args, number)
		case len(text) > 1 && strings.ContainsAny(text[:1], "\"`["):
			flat = append(flat, token{kind: quoted, text: text[1 : len(text)-1]})
		case isWord(text):
			flat = append(flat, token{kind: word, text: text})
		default:
			flat = append(flat, token{kind: symbol, text: text})
		}
	}
	nested, _ := nest(flat, "")
	return nested
}

// nest makes groups of the tokens before closer, and returns those after it.
func nest(flat tokens, closer string) (nested, rest tokens) {
	for len(flat) > 0 {
		t := flat[0]
		switch flat = flat[1:]; {
		case t.is(closer):
			return nested, flat
		case t.is("("):
			t.kind = group
			t.inside, flat = nest(flat, ")")
		case t.is("case"):
			t.kind = group
			t.inside, flat = nest(flat, "end")
		}
		nested = append(nested, t)
	}
	return nested, nil
}

// is reports whether t is one of these keywords or symbols.
func (t token) is(texts ...string) bool {
	return (t.kind == word || t.kind == symbol) && slices.Contains(texts, t.text)
}

func (t token) isName() bool { return t.kind == word || t.kind == quoted }

// at returns token i, or an empty one.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// cut splits ts around the first token that is one of texts.
func (ts tokens) cut(texts ...string) (before, after tokens, found bool) {
	if i := slices.IndexFunc(ts, func(t token) bool { return t.is(texts...) }); i >= 0 {
		return ts[:i], ts[i+1:], true
	}
	return ts, nil, false
}

func (ts tokens) before(texts ...string) tokens {
	before, _, _ := ts.cut(texts...)
	return before
}

func (ts tokens) after(texts ...string) tokens {
	_, after, _ := ts.cut(texts...)
	return after
}

func (ts tokens) has(texts ...string) bool {
	_, _, found := ts.cut(texts...)
	return found
}

func (ts tokens) split(texts ...string) (parts []tokens) {
	for found := true; found; {
		var part tokens
		part, ts, found = ts.cut(texts...)
		parts = append(parts, part)
	}
	return parts
}

// names reports whether ts has a name, at any depth.
func (ts tokens) names(name string) bool {
	return slices.ContainsFunc(ts, func(t token) bool { return t.isName() && t.text == name || t.inside.names(name) })
}
