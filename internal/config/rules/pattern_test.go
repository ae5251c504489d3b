package rules

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestCapturesAreThoseOfALazyRegularExpression(t *testing.T) {
	pieces := map[string]string{
		"a": "a", ":": ":", "0": "0", `\*`: `\*`, "?": ".", "*": ".*?", "[ab]": "[ab]", "<x>": "(.+?)", "<y>": "(.+?)",
		"<t:text>": "(.+?)", "<w:word>": "([^:]+?)", "<i:int>": "(0|-?[1-9][0-9]*?)", "<j:int>": "(0|-?[1-9][0-9]*?)",
	}
	rapid.Check(t, func(t *rapid.T) {
		var match, expression string
		for _, piece := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(pieces))), 1, 5).Draw(t, "pieces") {
			if piece[0] != '<' || !strings.Contains(match, piece) {
				match, expression = match+piece, expression+pieces[piece]
			}
		}
		p, err := NewPattern(match, Plain)
		if err != nil {
			t.Fatal(err)
		}
		oracle := regexp.MustCompile("^" + expression + "$")
		for _, key := range rapid.SliceOfN(rapid.StringMatching(`[ab:*]{0,7}|[a:01-]{0,7}|[01-]{0,7}`), 30, 30).Draw(t, "keys") {
			want := oracle.FindStringSubmatch(key)
			got, ok := p.Captures(key)
			if ok != (want != nil) || ok && !slices.Equal(got, want[1:]) {
				t.Fatalf("%s on %q: got %q, want %q", match, key, got, want)
			}
			if built, can := p.Key(p.ID(key)); ok && p.BuildsKeys() && (!can || built != key) {
				t.Fatalf("%s: the id of %q gives %q", match, key, built)
			}
		}
	})
}

func TestAnIDThatNoKeyHasBuildsNone(t *testing.T) {
	for match, id := range map[string][]string{"p:<id>": {""}, "<a>:<b>": {"x:y", "z"}, "p:*": {"q:1"}, "*:<id>": {"1"}, "q:<id>": {"1", "2"}, "n:<id:int>": {"07"}} {
		p, _ := NewPattern(match, Plain)
		if key, ok := p.Key(id); ok {
			t.Errorf("%s made %q of %q", match, key, id)
		}
	}
}

func TestBind(t *testing.T) {
	p, _ := NewPattern("{<shop>}:<id>", Plain)
	got := p.Bind("{a}:7", []Arg{{Kind: ArgCapture, Name: "id"}, {Kind: ArgField, Name: "id"}, {Kind: ArgKey}, {Kind: ArgCapture, Name: "shop"}})
	if want := []string{"7", "", "{a}:7", "a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
