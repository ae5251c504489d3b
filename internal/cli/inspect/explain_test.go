package inspect_test

import (
	"strings"
	"testing"
)

func TestExplainSaysHowAKeyStandsForARow(t *testing.T) {
	cfg := load(t, `
origins:
  shop: {url: "sqlite:///nowhere/shop.db"}
rules:
  - match: "stats:<id:int>"
    db: 2
    key_codec: java
    field_codec: json
    load: {origin: shop, query: Q, args: [id], as: hash, on_error: miss}
    prewarm: {top: 50}
    persist: {origin: shop, query: Q, args: [delta.field.views, id]}
  - {match: "online:<id>", persist: {origin: shop, query: Q, args: [count, id], overwrite: true}}`)
	expectLines(t, explain(t, cfg, "stats:7"), `in Redis "\xac\xed`, "db…database 2", "key_codec java", `field_codec json…"name"`,
		"on_error…nil", "prewarm…50 most read", `with the change in its field views, id = "7"`)
	expectLines(t, explain(t, cfg, "stats:07"), "rule none matches", "rule 1…does not fit a capture's type")
	expectLines(t, explain(t, cfg, "online:7"), "db…database 0…refused", "overwrite what Redis has")
	out := explain(t, cfg, "online:07")
	if expectLines(t, out, "refused…<id:int>"); strings.Contains(out, "persist") {
		t.Errorf("a refused key is said to be persisted:\n%s", out)
	}
}
