package rules

import (
	"fmt"
	"strings"
	"testing"
)

// setOf builds a Set in which a rule's threshold is its number, from 1.
func setOf(tb testing.TB, patterns ...string) *Set {
	tb.Helper()
	policies := make([]Policy, len(patterns))
	for i, p := range patterns {
		policies[i] = Policy{Match: p, Threshold: i + 1}
	}
	s, err := NewSet(Policy{}, policies)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func TestOneRuleIsEnoughToReadReplicas(t *testing.T) {
	if setOf(t, "a", "b").ReadsReplicas() {
		t.Error("no rule reads replicas, but the set does")
	}
	s, err := NewSet(Policy{}, []Policy{{Match: "a", ReadFromReplica: true}, {Match: "b"}})
	if err != nil || !s.ReadsReplicas() {
		t.Errorf("a rule reads replicas, but the set does not: %v", err)
	}
}

func TestPatternsMatchAsRedisGlobs(t *testing.T) {
	for _, tc := range []struct {
		pattern string
		yes, no []string
	}{
		{"user", []string{"user"}, []string{"", "use", "users", "User"}},
		{"*", []string{"", "a", "\x00\n\xff"}, nil},
		{"user:*", []string{"user:", "user:1/2"}, []string{"user", "a user:1"}},
		{"*:lock", []string{":lock", "a:lock:lock"}, []string{"a:locks"}},
		{"ab*ba", []string{"abba", "ab-ba"}, []string{"aba"}},
		{"*a*b?", []string{"abc", "xaxbbb"}, []string{"ab", "bax", "abxx"}},
		{"h?llo", []string{"hello", "h\xffllo"}, []string{"hllo", "héllo"}},
		{"[ae]", []string{"a", "e"}, []string{"b", "ae", ""}},
		{"[^x]", []string{"y", "^"}, []string{"x", ""}},
		{"[!x]", []string{"!", "x"}, []string{"y"}},
		{"[a-c][z-x]", []string{"ax", "cz"}, []string{"dx", "a-"}},
		{`[\]\-*<]`, []string{"]", "-", "*", "<"}, []string{`\`}},
		{"[\x80-\xff]", []string{"\x80", "\xff"}, []string{"\x7f"}},
		{`\*\?\[\<\\`, []string{`*?[<\`}, []string{`a?[<\`}},
		{"{a,b}:*>]", []string{"{a,b}:1>]"}, []string{"a:1>]"}},
		{"product:<id>", []string{"product:7", "product:7:name"}, []string{"product:"}},
		{"<a><user_id-2>", []string{"xy", "xyz"}, []string{"x"}},
	} {
		s := setOf(t, tc.pattern)
		for _, key := range tc.yes {
			if s.For([]byte(key)).Match != tc.pattern {
				t.Errorf("%q should match %q", tc.pattern, key)
			}
		}
		for _, key := range tc.no {
			if s.For([]byte(key)).Match != "" {
				t.Errorf("%q should not match %q", tc.pattern, key)
			}
		}
	}
}

func TestFirstMatchingRuleWins(t *testing.T) {
	s := setOf(t, "user:1:*", "*:lock", "user:*", "user:2", "*cart*", "job:*:lock", "job:*")
	for key, want := range map[string]int{
		"user:1:lock": 1, "user:2:lock": 2, "job:1:lock": 2, "user:2": 3,
		"user:cart": 3, "job:cart": 5, "job:1": 7, "other": 0, "": 0,
	} {
		if got := s.For([]byte(key)).Threshold; got != want {
			t.Errorf("%q got rule %d, want %d", key, got, want)
		}
	}
	if s.Len() != 7 {
		t.Errorf("Len() = %d, want 7", s.Len())
	}
}

func TestMalformedPatternsAreRefused(t *testing.T) {
	for pattern, want := range map[string]string{
		"":      "empty",
		`a\`:    "escapes nothing",
		"a[bc":  "not closed",
		"[a-]":  "not closed",
		`[a\`:   "not closed",
		"a[]":   "[] is empty",
		"a[^]":  "[] is empty",
		"a:<id": "<name>",
		"a:<>":  "<name>",
		"<a:b>": "<name>",
	} {
		_, err := NewSet(Policy{}, []Policy{{Match: "fine"}, {Match: pattern}})
		if err == nil || !strings.Contains(err.Error(), "rule 2") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error about rule 2 and %q", pattern, err, want)
		}
	}
}

// A matcher that backtracks to every star would not finish this.
func TestManyStarsDoNotTakeExponentialTime(t *testing.T) {
	s := setOf(t, strings.Repeat("a*", 100)+"b?")
	if s.For([]byte(strings.Repeat("a", 10000))).Match != "" {
		t.Error("matched a key with no b")
	}
}

func TestManyTypedCapturesDoNotTakeExponentialTime(t *testing.T) {
	s := setOf(t, strings.Repeat("<a:int><b:word>", 50)+":?")
	if s.For([]byte(strings.Repeat("1", 10000))).Match != "" {
		t.Error("matched a key with no colon")
	}
}

func TestForDoesNotAllocate(t *testing.T) {
	long := strings.Repeat("long:", 20)
	s := setOf(t, "*:lock", long+"<id>:[a-z]*"+long)
	for _, key := range [][]byte{[]byte("miss"), []byte(long + "7:x" + long)} {
		if n := testing.AllocsPerRun(100, func() { s.For(key) }); n != 0 {
			t.Errorf("%q: %v allocations", key, n)
		}
	}
}

// BenchmarkFor shows that the cost does not follow the number of rules. The keys
// have one length throughout, and are spread over all the rules.
func BenchmarkFor(b *testing.B) {
	run := func(name, pattern, key string, rules int) {
		patterns := make([]string, rules)
		for i := range patterns {
			patterns[i] = fmt.Sprintf(pattern, i)
		}
		var keys [1024][]byte
		for i := range keys {
			keys[i] = fmt.Appendf(nil, key, i%max(rules, 1))
		}
		s := setOf(b, patterns...)
		b.Run(fmt.Sprintf("%s/rules=%d", name, rules), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				s.For(keys[i%len(keys)])
			}
		})
	}
	run("none", "", "app%03d:12345", 0)
	for _, shape := range []struct{ name, pattern, key string }{
		{"miss", "app%03d:*", "user%03d:12345"},
		{"prefix", "app%03d:*", "app%03d:12345"},
		{"suffix", "*:tag%03d", "12345:tag%03d"},
		{"shared-prefix", "user:<id>:tag%03d", "user:12345:tag%03d"},
	} {
		for _, rules := range []int{10, 100, 1000} {
			run(shape.name, shape.pattern, shape.key, rules)
		}
	}
}
