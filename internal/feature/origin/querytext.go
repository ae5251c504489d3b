package origin

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// These split a query just well enough to tell its words from its strings and comments.
var (
	mysqlToken    = regexp.MustCompile(`(?s)(--(?:[ \t\r][^\n]*|\n|$)|#[^\n]*|/\*[^!].*?\*/)|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|` + "`[^`]*`" + `|\w+|\S`)
	standardToken = regexp.MustCompile(`(?s)(--[^\n]*|/\*.*?\*/)|[eE]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|\$\w*\$.*?\$\w*\$|\w+|\S`)
)

// loadQuery is what it takes to lock the row that a rule's query reads.
type loadQuery struct {
	body       string // without the semicolons and comments at its end
	indirect   bool   // it may read its row in a subquery or a function, which a locking clause does not reach
	unlockable bool   // it runs without the clause
}

func parseQuery(kind Kind, query string) loadQuery {
	token := standardToken
	if kind == MySQL {
		token = mysqlToken
	}
	var q loadQuery
	var words []string
	for _, at := range token.FindAllStringSubmatchIndex(query, -1) {
		if word, isComment := query[at[0]:at[1]], at[2] >= 0; !isComment && word != ";" {
			q.body, words = query[:at[1]], append(words, strings.ToUpper(word))
		}
	}
	from := slices.Index(words, "FROM")
	q.indirect = from < 1 || words[0] != "SELECT" || slices.Contains(words[1:], "SELECT") || callsFunction(words[from:])
	return q
}

// callsFunction reports whether there is a function among the tables that words begin with.
func callsFunction(words []string) bool {
	if end := slices.Index(words, "WHERE"); end >= 0 {
		words = words[:end]
	}
	for i, word := range words[1:] {
		if word == "(" && !slices.Contains([]string{"ON", "USING", "INDEX", "AND", "OR", "IN"}, words[i]) {
			return true
		}
	}
	return false
}

// selectFrom returns a query for expressions over another's columns, named c0, c1 and so on.
func selectFrom(kind Kind, query string, columns int, expressions string) string {
	return fmt.Sprintf("WITH heatsink_row (%s) AS (%s\n) SELECT %s FROM heatsink_row", numbered("c", columns), parseQuery(kind, query).body, expressions)
}

// numbered returns a list such as "c0, c1".
func numbered(prefix string, n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return strings.Join(names, ", ")
}
