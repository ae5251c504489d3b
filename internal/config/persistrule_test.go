package config

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/config/rules"
)

const (
	setsViews  = "UPDATE posts SET views = ? WHERE id = ?"
	addsViews  = "UPDATE posts SET views = views + ? WHERE id = ?"
	loadsViews = "    load: {origin: shop, query: 'SELECT views FROM posts WHERE id = ?', args: [id]}\n"
	loadsStats = "    load: {origin: shop, query: 'SELECT views, last FROM posts WHERE id = ?', args: [id], as: hash}\n"
	javaKeys   = "\nkey_codec: java"
)

func persists(query, rest string) string {
	return fmt.Sprintf("    persist: {origin: shop, query: %q, args: %s}\n", query, rest)
}

func TestRulesThatWouldWriteWrongNumbersAreRefused(t *testing.T) {
	for fields, want := range map[string]string{
		persists(setsViews, "[value, id]"):                          "h.yaml:6: persist: value would replace…add load…delta.*…overwrite: true",
		persists(setsViews, "[count, id], overwrite: false"):        "here delta.count",
		persists("Q", "[delta.field.a, field.b]"):                   "here delta.field.b",
		persists(addsViews, "[value, id]"):                          `h.yaml:6: query: it adds value to the column "views"…delta.*`,
		persists(addsViews, "[count, id], overwrite: true"):         "it adds count",
		loadsStats + persists(addsViews, "[field.views, id]"):       "h.yaml:7: query: it adds field.views",
		loadsViews + persists(setsViews, "[delta.value, id]"):       `h.yaml:7: query: it sets the column "views"…or use value`,
		loadsStats + persists(setsViews, "[delta.field.views, id]"): "or use field.views",
		persists("Q", "[delta.value, delta.field.a]"):               "no key is both",
		loadsViews + persists("Q", "[field.a]"):                     "add as: hash",
		loadsStats + persists("Q", "[delta.value]"):                 "use field.NAME",
		persists("Q", "[delta.count], overwrite: true"):             "h.yaml:6: overwrite: every value in args is a delta",
		persists("Q", "[delta.key]"):                                "captures no <delta.key>…delta.field.NAME",
		persists("Q", "[delta.id]"):                                 "captures no <delta.id>",
		persists("Q", "[delta.field.]"):                             "captures no",
		persists("Q", "[delta.value]") + javaKeys:                   "h.yaml:6: persist: under --key-codec java…key_codec: java or key_codec: plain",
		loadsViews + "    prewarm: {query: Q}" + javaKeys:           "h.yaml:7: prewarm: under --key-codec java",
		loadsViews + "    prewarm: {rate: 7}":                       "h.yaml:7: prewarm: needs top",
		loadsViews + "    prewarm: {top: 100001}":                   "h.yaml:7: top: want a whole number from 1 to 100000",
		loadsViews + "    prewarm: {top: 1, origin: shpo}":          "unknown origin",
		loadsViews + "    field_codec: json":                        "h.yaml:7: field_codec: needs load with as: hash",
		"    field_codec: json":                                     "h.yaml:6: field_codec: needs load with as: hash",
		loadsStats + "    field_codec: kryo":                        "want plain, json or java",
		"    db: 1":                                                 "h.yaml:6: db: needs load or persist",
		loadsViews + "    db: -1":                                   "h.yaml:7: db: want the number",
	} {
		_, err := input{file: twoOrigins + fields}.load(t)
		for part := range strings.SplitSeq(want, "…") {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%s\ngot  %v\nwant %s", fields, err, part)
			}
		}
	}
}

func TestRulesThatWriteRightNumbersAreAccepted(t *testing.T) {
	for _, fields := range []string{
		persists(addsViews, "[delta.count, id]"),
		persists(setsViews, "[count, id], overwrite: true"),
		persists(setsViews, "[delta.value, id]"), // nothing says what the column means
		loadsViews + persists(setsViews, "[value, id]"),
		loadsViews + persists(addsViews, "[delta.value, id]"),
		loadsViews + persists("INSERT INTO log VALUES (?, ?)", "[id, delta.value]"),
		loadsViews + persists("UPDATE latest SET views = ? WHERE id = ?", "[delta.value, id]"),
		loadsViews + persists("UPDATE posts SET n = n + ?, views = ?", "[id, value]"),
		loadsStats + persists("UPDATE posts SET views = ?, last = ?", "[field.views, delta.field.views]"),
		loadsViews + "    prewarm: {top: 100000, origin: shop}" + javaKeys,
		loadsViews + "    prewarm: {query: Q}\n    key_codec: plain" + javaKeys,
		"  - match: a*<id>\n" + loadsViews + "    prewarm: {top: 5}",
	} {
		if _, err := (input{file: twoOrigins + fields}).load(t); err != nil {
			t.Errorf("%s\n%v", fields, err)
		}
	}
}

func TestARuleSaysWhichKeysAndFieldsAreItsRows(t *testing.T) {
	c := input{file: twoOrigins + persists("Q", "[delta.count, id]") + "  - match: q:<id:int>\n" +
		persists("Q", "[delta.field.a.b]") + "    db: 0\n    key_codec: java\n    field_codec: json\nupstream: redis://redis/3"}.mustLoad(t)
	p, q := c.Rules.Rule(0), c.Rules.Rule(1)
	equal(t, p.Persist.Args, []rules.Arg{{Kind: rules.ArgCount, Delta: true}, {Kind: rules.ArgCapture, Name: "id"}})
	equal(t, q.Persist.Args, []rules.Arg{{Kind: rules.ArgField, Name: "a.b", Delta: true}})
	equal(t, []int{p.DB, q.DB}, []int{3, 0})
	equal(t, []rules.Codec{p.Codec, q.Codec}, []rules.Codec{rules.Plain, rules.Java})
	equal(t, q.FieldCodec, rules.JSONFields)
}
