package rules

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func shadows(earlier, later string) (*Set, bool) {
	set, _ := NewSet(Policy{}, []Policy{{Match: earlier}, {Match: later}})
	return set, set.ShadowedBy(1) == 0
}

func TestARuleIsShadowedOnlyIfNoKeyCanReachIt(t *testing.T) {
	for _, c := range []struct {
		earlier, later string
		want           bool
	}{
		{"*", "a", true},
		{"user:*", "user:*:cart", true},
		{"user:*", "user:<id>", true},
		{"user:<id>", "user:*", false}, // "user:" has no id
		{"user:<id>", "user:<name>", true},
		{"*:lock", "job:*:lock", true},
		{"*:lock", "job:*", false},
		{"k[a-z]", "k[b-d]", true},
		{"k[a-c]", "k[b-d]", false},
		{"?*", "*?", true},
		{"v:<id>", "v:<id:int>", true},
		{"v:<id:word>", "v:<id:int>", true},
		{"v:<id:int>", "v:<id:word>", false},
		{"v:<id:word>", "v:<id:word>:likes", false},
		{"v:<id:int>", "v:-[1-9]0", true},
		{"v:<id:int>", "v:-[0-9]", false},
		{"v:<id:int>", "v:<a:int><b:int>", false},
	} {
		if _, got := shadows(c.earlier, c.later); got != c.want {
			t.Errorf("%q before %q: got %v", c.earlier, c.later, got)
		}
	}
}

func TestARuleThatSeesOnlyBytesLeavesJavaKeysToALaterOne(t *testing.T) {
	for earlier, want := range map[string]int{"v:*": -1, "*": 0} {
		if set, _ := NewSet(Policy{}, []Policy{{Match: earlier}, {Match: "v:<id>", Codec: Java}}); set.ShadowedBy(1) != want {
			t.Errorf("%q: got %d", earlier, set.ShadowedBy(1))
		}
	}
}

func TestShadowingAgreesWithTryingEveryShortKey(t *testing.T) {
	shadowingAgrees(t, "abc", 7, 4, "a", "b", "?", "*", "[ab]")
}

func TestShadowingByTypesAgreesWithTryingEveryShortKey(t *testing.T) {
	shadowingAgrees(t, "a:-01", 5, 2, "0", "1", "-", ":", "?", "*", "<i:int>", "<w:word>", "<t:text>")
}

func shadowingAgrees(t *testing.T, letters string, keyLength, patternLength int, pieces ...string) {
	keys := []string{""}
	for i := 0; len(keys[i]) < keyLength; i++ {
		for _, letter := range letters {
			keys = append(keys, keys[i]+string(letter))
		}
	}
	pattern := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, patternLength),
		func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		set, got := shadows(pattern.Draw(t, "earlier"), pattern.Draw(t, "later"))
		if reached := slices.ContainsFunc(keys, func(key string) bool { return set.Number([]byte(key)) == 1 }); got == reached {
			t.Fatalf("shadowed: %v; reached: %v", got, reached)
		}
	})
}
