package config

import (
	"strings"
	"testing"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/origin"
)

const twoOrigins = `origins:
  shop: {url: "mysql://app:s3cret@db/shop"}
  web: {url: "https://catalog/v1"}
rules:
  - match: "p:<id>"
`

func TestOriginsAndTheirRulesAreRead(t *testing.T) {
	c := input{env: env{"PW": "a/b@c", "N": "9"}, file: `
rules:
  - match: "product:<id>"
    load: {origin: shop, query: "SELECT doc FROM products WHERE id = $1", args: [id], ttl: 1h, absent_ttl: 30s}
    refresh: {mode: reload, before: 1m}
    known: {query: "SELECT id FROM products"}
    absent_reply: "NULL"
    prewarm: {origin: web, path: /top, rate: 7}
  - match: "stats:<count>"
    persist: {origin: shop, query: "UPDATE", args: [field.views, key, count], every: 1s, overwrite: true}
  - match: "views:<id>"
    persist: {origin: shop, query: "UPDATE", args: [value], overwrite: true}
origins:
  shop: {url: "postgres://app:${PW}@db/shop", max_conns: "${N}", timeout: 1s}
  web: {url: "http://catalog", max_size: 1KiB}
`}.mustLoad(t)
	shop, _ := origin.ParseAddress("postgres://app:a%2Fb%40c@db/shop")
	web, _ := origin.ParseAddress("http://catalog")
	equal(t, c.Origins, []origin.Config{
		{Name: "shop", Address: shop, MaxConns: 9, Timeout: time.Second, MaxSize: 8 << 20},
		{Name: "web", Address: web, MaxConns: 4, Timeout: 2 * time.Second, MaxSize: 1024},
	})

	p := c.Rules.For([]byte("product:1"))
	equal(t, *p.Load, rules.Load{
		Source: rules.Source{Origin: "shop", Query: "SELECT doc FROM products WHERE id = $1"},
		Args:   []rules.Arg{{Kind: rules.ArgCapture, Name: "id"}}, As: rules.AsString, TTL: time.Hour, AbsentTTL: 30 * time.Second,
	})
	equal(t, *p.Known, rules.Known{Source: rules.Source{Origin: "shop", Query: "SELECT id FROM products"}, Every: 5 * time.Minute})
	equal(t, *p.Prewarm, rules.Prewarm{Source: rules.Source{Origin: "web", Path: "/top"}, Rate: 7})
	equal(t, *p.AbsentReply, "NULL")
	equal(t, p.Persist, nil)

	p = c.Rules.For([]byte("stats:1"))
	equal(t, p.Persist.Args, []rules.Arg{
		{Kind: rules.ArgField, Name: "views"}, {Kind: rules.ArgKey}, {Kind: rules.ArgCapture, Name: "count"},
	})
	equal(t, c.Rules.For([]byte("views:1")).Persist.Args, []rules.Arg{{Kind: rules.ArgValue}})
	equal(t, p.HasFeatures() && p.Load == nil, true)
}

func TestOriginErrorsNameTheLineAndNoSecret(t *testing.T) {
	const load = "    load: {origin: shop, query: Q, ttl: 1m}\n"
	rule := func(fields string) string { return twoOrigins + fields }
	url := func(text string) string { return "origins:\n  a:\n    url: " + text }
	for file, want := range map[string]string{
		"origins: [a]":                                  "h.yaml:1: want origins by name",
		"origins:\n  a: mysql://u:s3cret@db":            "h.yaml:2: want the fields of an origin",
		"origins:\n  mysql://u:s3cret@db: {}":           "h.yaml:2: want an origin's name",
		"origins:\n  a: {timeout: 1s}":                  "h.yaml:2: the origin a has no url",
		"origins:\n  a: {maxconns: 1}":                  "h.yaml:2: unknown origin field \"maxconns\"; write max_conns",
		url("http://a\n    max_size: 1GiB"):             "h.yaml:4: max_size: must be at most 512 MiB",
		url("${NONE}"):                                  "h.yaml:3: url: the variable NONE is not set",
		url("u:s3cret@tcp(db)/shop"):                    "h.yaml:3: url: want a URL that starts with",
		url("mysql://u:s3cret/x@db"):                    "percent-encode",
		url("mysql://u:/s3cret@db"):                     "percent-encode",
		url("mysql://u:a@b/s3cret@db"):                  "percent-encode",
		url("mysql://u:12/s3cret@db"):                   "percent-encode",
		url("mysql://u:s3cret@db?tls=s3cret"):           "does not accept the options",
		url("mysql://db?interpolateParams=true"):        "arguments are always bound",
		url("postgres://u:s3cret@db?sslmode=s3cret"):    "does not accept the URL",
		url("sqlite://"):                                "want the database's file",
		rule("    load: {origin: shpo, query: Q}"):      "h.yaml:6: origin: unknown origin; the file's origins are [shop, web]",
		rule("    load: {query: Q}"):                    "h.yaml:6: load: needs an origin",
		rule("    load: {origin: shop}"):                "h.yaml:6: load: needs a query",
		rule("    load: {absent_ttl: 1s}"):              "h.yaml:6: load: needs an origin",
		rule("    load: {origin: web, query: Q}"):       "h.yaml:6: query: the origin web speaks HTTP",
		rule("    load: {origin: shop, path: /p}"):      "h.yaml:6: path: the origin shop speaks SQL",
		rule("    load: {origin: web, path: /<sku>}"):   "h.yaml:6: path: the rule's match captures no <sku>",
		rule("    load: {origin: web, path: p}"):        "starts with /",
		rule("    load: {origin: web, path: /../a}"):    "cannot have . or ..",
		rule("    load: {as: xml}"):                     "h.yaml:6: as: want string, json or hash",
		rule("    known: {origin: shop, query: Q}"):     "h.yaml:6: known: needs load",
		rule("    prewarm: {query: Q}"):                 "h.yaml:6: prewarm: needs load",
		rule("    absent_reply: x"):                     "h.yaml:6: absent_reply: needs load",
		rule("    refresh: {mode: reload, before: 1s}"): "h.yaml:6: mode: reload needs load",
		rule("    persist: {origin: web, query: Q}"):    "persist needs a SQL origin",
		rule("    persist: {origin: shop, query: Q}"):   "h.yaml:6: persist: args has nothing to write",
		rule("  - match: <a><a>\n" + load):              "h.yaml:6: match: pattern `<a><a>`: <a> is captured twice",
		rule("    load: {origin: web, path: '/?<id>'}"): "only in the path",

		rule("    load:\n      origin: shop\n      query: Q\n      args:\n        - id\n        - value"): "h.yaml:11: args: the rule's match captures no <value>; want one of id, key",
		rule(load + "    lease: 1s"):                                                     "h.yaml:7: lease: load already",
		rule(load + "    refresh: {mode: early-miss, before: 1s}"):                       "h.yaml:7: mode: with load",
		rule(load + "    refresh: {mode: reload, before: 1m}"):                           "h.yaml:7: before: must be shorter",
		rule(load + "    refresh: {mode: reload, before: 1s}\n    persist: {every: 1s}"): "never reloaded",
		rule("  - match: a*<id>\n" + load + "    prewarm: {query: Q}"):                   "h.yaml:8: prewarm: no key can be made",
	} {
		_, err := input{file: file}.load(t)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s\ngot  %v\nwant %s", file, err, want)
		}
	}
}
