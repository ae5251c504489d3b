package origins

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"heatsink/internal/testutil/sidecartest"
)

func TestTheManualsProductPages(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/origins.md")
	if err != nil {
		t.Fatal(err)
	}
	block := func(language string) string {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(string(page))[1]
	}
	onSQL(t, func(r *rig) {
		for statement := range strings.Lines(block("sql")) {
			r.db.Exec(statement)
		}
		yaml := strings.Replace(r.db.SQL(block("yaml")), "sqlite:///var/lib/shop.db", r.db.URL, 1)
		s := sidecartest.Start(r, r.upstream, "--config", sidecartest.ConfigFile(r, yaml))
		r.eventually("the sidecar is ready", s.Ready)
		equal(r, r.direct("EXISTS product:1 product:2"), ":2\r\n")

		c, asked := s.Dial(), r.queries(s)
		session := regexp.MustCompile(`\$ redis-cli -p 6380 (.*)\n(.*)\n`).FindAllStringSubmatch(block("console"), -1)
		equal(r, len(session), 2)
		for _, step := range session {
			r.expect(c, step[1], bulk(step[2]))
		}
		equal(r, r.queries(s), asked)

		r.db.Exec("UPDATE products SET doc = 'changed'")
		r.expect(c, "DEL product:1", ":1", "GET product:1", bulk("changed"))
		r.pin(s, "product:2")
		r.direct("EXPIRE product:2 59")
		r.eventually("the hot page is renewed", func() bool { return r.direct("GET product:2") == bulk("changed") })
	})
}
