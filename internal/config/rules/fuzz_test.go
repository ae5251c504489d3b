package rules

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// FuzzFor checks the index and the compiled patterns against trying each
// pattern's text in turn. The patterns come one to a line.
func FuzzFor(f *testing.F) {
	f.Add("user:1:*\n*:lock\nuser:*\n*", "user:2:lock")
	f.Add("user:<id>:a\nuser:<id>:b\nuser:*:b", "user::b")
	f.Add("ab*ba\n*a*a*b?\na?a", "aba")
	f.Add("[^a-c]*\n[c-a][\\]x]\n[a-]b]", "b]")
	f.Add("\\*\\<{a}\n<a><b>\n[\n<", "*<{a}")
	f.Add("\xff*\n\x00*\n*\x80\n[\x80-\xff]", "\x00\x80")
	f.Add("?\n**", "")
	f.Add("<a:int>\n<a:word>\n*<a:int>0:<b:word>\n<a:text>", "-0100:x")

	f.Fuzz(func(t *testing.T, lines, key string) {
		if len(lines) > 512 || len(key) > 64 {
			t.Skip("too long for the reference")
		}
		patterns := slices.DeleteFunc(strings.Split(lines, "\n"), func(p string) bool { return CheckPattern(p) != nil })
		want := 1 + slices.IndexFunc(patterns, func(p string) bool { return reference{}.matches(p, key) })
		if got := setOf(t, patterns...).For([]byte(key)).Threshold; got != want {
			t.Errorf("key %q in %q: got rule %d, want %d", key, patterns, got, want)
		}
	})
}

// reference matches a well-formed pattern by plain recursion. It remembers each
// answer, by what is left of the pattern and key, only so as to finish.
type reference map[[2]int]bool

func (r reference) matches(pattern, key string) bool {
	left := [2]int{len(pattern), len(key)}
	if _, known := r[left]; !known {
		r[left] = r.try(pattern, key)
	}
	return r[left]
}

func (r reference) try(pattern, key string) bool {
	if pattern == "" {
		return key == ""
	}
	if pattern[0] == '*' {
		return r.matches(pattern[1:], key) || key != "" && r.matches(pattern, key[1:])
	}
	if key == "" {
		return false
	}
	switch pattern[0] {
	case '<':
		capture, rest, _ := strings.Cut(pattern, ">")
		for n := 1; n <= len(key); n++ {
			if hasType(capture, key[:n]) && r.matches(rest, key[n:]) {
				return true
			}
		}
		return false
	case '?':
		return r.matches(pattern[1:], key[1:])
	case '[':
		in, rest := inClass(pattern, key[0])
		return in && r.matches(rest, key[1:])
	case '\\':
		pattern = pattern[1:]
	}
	return pattern[0] == key[0] && r.matches(pattern[1:], key[1:])
}

var shortestDecimal = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)

func hasType(capture, text string) bool {
	if strings.HasSuffix(capture, ":int") {
		return shortestDecimal.MatchString(text)
	}
	return !strings.HasSuffix(capture, ":word") || !strings.Contains(text, ":")
}

func inClass(pattern string, b byte) (in bool, rest string) {
	i, negated := 1, pattern[1] == '^'
	if negated {
		i++
	}
	for ; pattern[i] != ']'; i++ {
		from, to := pattern[i], pattern[i]
		if from == '\\' {
			i++
			from, to = pattern[i], pattern[i]
		} else if pattern[i+1] == '-' {
			i += 2
			to = pattern[i]
		}
		in = in || from <= b && b <= to || to <= b && b <= from
	}
	return in != negated, pattern[i+1:]
}
