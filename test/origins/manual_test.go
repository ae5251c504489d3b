package origins

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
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
	onSQL(t, func(r *shop) {
		for statement := range strings.Lines(block("sql")) {
			r.db.Exec(statement)
		}
		yaml := strings.Replace(r.db.SQL(block("yaml")), "sqlite:///var/lib/shop.db", r.db.URL, 1)
		s := rig.Start(r, r.redis.Addr, rig.Config(r, yaml))
		r.awaitReady(s)
		rig.Equal(r, r.redis.Ask("EXISTS product:1 product:2"), ":2\r\n")

		c, asked := s.Dial(), r.queries(s)
		session := regexp.MustCompile(`\$ redis-cli -p 6380 (.*)\n(.*)\n`).FindAllStringSubmatch(block("console"), -1)
		rig.Equal(r, len(session), 2)
		for _, step := range session {
			c.ExpectPipeline(step[1], rig.Bulk(step[2]))
		}
		rig.Equal(r, r.queries(s), asked)

		r.db.Exec("UPDATE products SET doc = 'changed'")
		c.ExpectPipeline("DEL product:1", ":1", "GET product:1", rig.Bulk("changed"))
		s.PinKeys("product:2")
		r.redis.Ask("EXPIRE product:2 59")
		redistest.Eventually(r, "the hot page is renewed", func() bool { return r.redis.Ask("GET product:2") == rig.Bulk("changed") })
	})
}
