package insight

import (
	"fmt"
	"testing"
	"unicode/utf8"

	"heatsink/internal/config/rules"
)

func shapes() map[string]string {
	return map[string]string{
		"cart":                    "cart",
		"sku:15000:price":         "sku:*:price",
		"user123:feed":            "user*:feed",
		"api:v2:i18n:fr":          "api:v2:i18n:fr",
		"{user:7}:cart":           "{user:*}:cart",
		"visits:2030-01-31":       "visits:*",
		"log:2030-01-31T12:00:07": "log:*:*:*",
		"rate:10.0.0.7:login":     "rate:*:login",
		"商品:42":                   "商品:*",
		"a[1]*?<b>\\":             `a\[*]\*\?\<b>\\`,
		"blob:\xff\x00:more":      "blob:*",
		"":                        "",

		"session:abcdefab-abcd-4abc-abcd-abcdefabcdef:cart": "session:*:cart",
		"etag:d41d8cd98f00b204e9800998ecf8427e":             "etag:*",
		"order:01ARZ3NDEKTSV4RRFFQ69G5FAV":                  "order:*",
		"token:aB3xZk9QmN2pL":                               "token:*",
		"feed:face:added":                                   "feed:face:added",
	}
}

func TestAShapeHasAStarForEachID(t *testing.T) {
	for key, want := range shapes() {
		if got := string(appendShape(nil, []byte(key))); got != want {
			t.Errorf("%q: got %q, want %q", key, got, want)
		}
	}
}

func FuzzAFamilysPatternMatchesItsKeys(f *testing.F) {
	for key := range shapes() {
		f.Add([]byte(key))
	}
	f.Fuzz(func(t *testing.T, key []byte) {
		pattern := string(new(learner).generalize(nil, appendShape(nil, key), true))
		if len(key) == 0 {
			return
		}
		set, err := rules.NewSet(rules.Policy{}, []rules.Policy{{Match: pattern}})
		if err != nil || set.For(key).Match != pattern || !utf8.ValidString(pattern) || len(pattern) > 2*maxShaped+1 {
			t.Errorf("%q has the pattern %q: %v", key, pattern, err)
		}
	})
}

// word returns letters that differ for each i, and look like no id.
func word(i int) string { return fmt.Sprintf("x%c%c%c", 'g'+i%20, 'g'+i/20%20, 'g'+i/400%20) }

func TestIDsThatLookLikeWordsAreLearnt(t *testing.T) {
	r := recorder(t)
	for i := range 300 {
		for _, key := range []string{"user:" + word(i) + ":cart", word(i) + ":profile", "page_" + word(i), word(i), "app:" + word(i%100) + ":7"} {
			get(r, key, "web")
		}
	}
	get(r, "leader:board", "web")
	_, s := r.Take(epoch+1, 0, 0)
	for _, pattern := range []string{"user:*:cart", "*:profile", "page_*", "*"} {
		if f := s.Families[pattern]; f == nil || f.Total.Accesses != 300 {
			t.Errorf("%s: got %+v", pattern, f)
		}
	}
	// A hundred kinds of key, each with an id, stay apart.
	if len(s.Families) != 4+100+1 || s.Families["app:"+word(3)+":*"] == nil || s.Families["leader:board"] == nil {
		t.Errorf("%d families", len(s.Families))
	}
}

func TestALearnerIsBounded(t *testing.T) {
	var l learner
	for i := range 3 * maxPlaces {
		if l.generalize(nil, []byte(word(i)+":"+word(i)), true); len(l.places) > maxPlaces {
			t.Fatalf("%d places", len(l.places))
		}
	}
}
