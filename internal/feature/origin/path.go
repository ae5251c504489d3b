package origin

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// CheckPath reports what is wrong with the path of an HTTP request, in which
// <name> may stand for each of names.
func CheckPath(template string, names []string) error {
	values := slices.Repeat([]string{"x"}, len(names))
	path, query, _ := strings.Cut(template, "?")
	filled := fill(path, names, values)
	switch _, err := url.PathUnescape(filled); {
	case !strings.HasPrefix(path, "/"):
		return errors.New("want a path that starts with /")
	case strings.ContainsAny(query, "<>"):
		return errors.New("a capture can stand only in the path, not after ?")
	case strings.ContainsAny(filled, "<>"):
		unknown, _, _ := strings.Cut(filled[strings.IndexAny(filled, "<>")+1:], ">")
		return fmt.Errorf("the rule's match captures no <%s>", unknown)
	case err != nil, strings.ContainsFunc(template, func(r rune) bool { return r <= ' ' || r == '#' }):
		return errors.New("percent-encode spaces, # and % in the path")
	case climbs(filled):
		return errors.New("the path cannot have . or .. as a segment")
	}
	return nil
}

// fill replaces each <name> with its value, escaped so that it stays in its segment.
func fill(path string, names, values []string) string {
	pairs := make([]string, 0, 2*len(names))
	for i, name := range names {
		pairs = append(pairs, "<"+name+">", url.PathEscape(values[i]))
	}
	return strings.NewReplacer(pairs...).Replace(path)
}

// climbs reports whether a server could find a . or .. segment in an escaped
// path. Escaping does not hide one, and some servers decode a slash, take a
// backslash for one or drop what follows a semicolon before they look.
func climbs(path string) bool {
	decoded, _ := url.PathUnescape(path)
	for segment := range strings.FieldsFuncSeq(decoded, func(r rune) bool { return r == '/' || r == '\\' }) {
		if segment, _, _ = strings.Cut(segment, ";"); segment == "." || segment == ".." {
			return true
		}
	}
	return false
}
