package admin

import "testing"

func TestWhatCannotBeSeenAroundAPatternIsDropped(t *testing.T) {
	for typed, want := range map[string]string{
		"cart:* ":             "cart:*",
		"\t cart: *\r\n":      "cart: *",
		"\u200bcart:*\u3000":  "cart:*",
		`\ cart\  `:           `\ cart\ `,
		`cart\\ `:             `cart\\`,
		"cart\\\u00a0\u00a0 ": "cart\\\u00a0",
		`cart\`:               `cart\`,
		" ":                   "",
	} {
		if o, _ := (overrideJSON{Match: typed}).toOverride(); o.Match != want {
			t.Errorf("%q: got %q, want %q", typed, o.Match, want)
		}
	}
}

func TestAnOverrideCannotTurnMergingOn(t *testing.T) {
	w := call(Handler(&fake{}, fixed("")), `PUT /api/v1/overrides {"overrides": [{"match": "a", "merge": true}]}`)
	expect(t, w, 400, "override 1: merge: an override can only turn merging off")
}
