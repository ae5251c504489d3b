package origins

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

const endless = `
  - {match: "title:<id>", load: {TITLE}}
  - {match: "stats:<id>", load: {STATS, as: hash}}`

// awaitSwept waits until Redis has nothing of loads but their values.
func (r *rig) awaitSwept() {
	r.Helper()
	servers := []*redistest.Server{r.redis}
	if r.cluster != nil {
		servers = r.cluster.Servers
	}
	for _, s := range servers {
		r.eventually("the journal is swept", func() bool { return s.Do("KEYS", "heatsink:load:*") == "*0\r\n" })
	}
}

func TestAKillDuringTheSecondQueryLeavesNoOldValueAndUndoesNoWrite(t *testing.T) {
	t.Parallel()
	test := func(r *rig) {
		r.timeout = "1h"
		doomed := sidecartest.Spawn(r, r.upstream, r.flags(endless)...)
		keys := []string{"title:1", "title:2", "stats:1", "stats:2"}
		for i, key := range keys {
			path := "/" + strings.Replace(key, ":", "/", 1)
			first, second := r.web.hold(path), r.web.hold(path)
			redistest.Dial(r, doomed.Addr).Send("TYPE", key)
			first.await()
			if i < 2 {
				r.setTitle(i+1, []string{"new", "gone"}[i])
				r.direct("DEL " + key)
			}
			first.open()
			second.await()
		}
		doomed.Kill()
		r.setTitle(2, "")
		equal(r, r.direct("GET title:1"), bulk("post 1"))

		c := r.sidecar(endless, "--observe").Dial()
		r.expect(c, "HINCRBY stats:1 views 1", ":201")
		r.direct("HINCRBY stats:2 views 5")
		for _, key := range keys {
			equal(r, r.direct("PEXPIRE "+beside("v1", key)+" 0"), ":1\r\n") // the claim runs out
		}
		r.awaitSwept()
		r.expect(c, "GET title:1", bulk("new"), "GET title:2", null, "HGET stats:1 views", bulk("201"), "TTL stats:1", ":-1", "HGET stats:2 views", bulk("205"))
	}
	t.Run("single", func(t *testing.T) { test(onWeb(t)) })
	t.Run("cluster", func(t *testing.T) { test(onWeb(t).clustered()) })
}

func TestAValueIsConfirmedLaterIfItsSecondQueryFails(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	counter, reader := s.Dial(), s.Dial()
	r.expect(reader, "SELECT 2", ok)
	stats, title := r.web.hold("/stats/1"), r.web.hold("/title/1")
	counter.Send("HINCRBY", "stats:1", "views", "1")
	reader.Send("GET", "title:1")
	stats.await()
	title.await()
	r.setTitle(1, "new")
	r.setDown(true)
	stats.open()
	title.open()
	equal(r, counter.Read()+reader.Read(), ":201\r\n"+bulk("post 1"))
	r.expect(counter, "HINCRBY stats:1 views 1", ":202", "TTL stats:1", ":-1")

	r.setDown(false)
	r.eventually("the old value is replaced", func() bool { return reader.Do("GET", "title:1") == bulk("new") })
	between(r, r.number(reader.Do("TTL", "title:1")), 3500, 3600)
	r.awaitSwept()
	r.expect(counter, "HGET stats:1 views", bulk("202"), "TTL stats:1", ":-1")
}

func TestAValueThatCanNeverBeConfirmedIsDropped(t *testing.T) {
	r := onWeb(t)
	c, first := r.sidecar(endless).Dial(), r.web.hold("/title/1")
	c.Send("GET", "title:1")
	first.await()
	r.setTitle(1, strings.Repeat("0123456789", 1_000_000)) // past max_size
	first.open()
	c.Read()
	r.awaitSwept()
	r.expect(c, "GET title:1", cannotLoad)
}

func TestAPageWithAClockInItIsLoadedForItsWholeTTL(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	gates := []*gate{r.web.hold("/title/1"), r.web.hold("/title/1")}
	c.Send("GET", "title:1")
	for i, g := range gates {
		g.await()
		r.setTitle(1, fmt.Sprint("version ", i))
		g.open()
	}
	equal(r, c.Read(), bulk("version 0"))
	between(r, r.number(r.direct("TTL title:1")), 3500, 3600)
	equal(r, r.queries(), 2)
}
