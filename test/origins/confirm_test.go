package origins

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const endless = `
  - {match: "title:<id>", load: {TITLE}}
  - {match: "stats:<id>", load: {STATS, as: hash}}`

// awaitSwept waits until Redis has nothing of loads but their values.
func (r *shop) awaitSwept() {
	r.Helper()
	redistest.Eventually(r, "the journal is swept", func() bool { return len(r.redis.Keys("heatsink:load:*")) == 0 })
}

func TestAKillDuringTheSecondQueryLeavesNoOldValueAndUndoesNoWrite(t *testing.T) {
	t.Parallel()
	test := func(r *shop) {
		r.timeout = "1h"
		doomed := rig.Spawn(r, r.redis.Addr, r.flags(endless)...)
		keys := []string{"title:1", "title:2", "stats:1", "stats:2"}
		for i, key := range keys {
			path := "/" + strings.Replace(key, ":", "/", 1)
			first, second := r.web.hold(path), r.web.hold(path)
			redistest.Dial(r, doomed.Addr).Send("TYPE", key)
			first.await()
			if i < 2 {
				r.setTitle(i+1, []string{"new", "gone"}[i])
				r.redis.Ask("DEL " + key)
			}
			first.open()
			second.await()
		}
		doomed.Kill()
		r.setTitle(2, "")
		rig.Equal(r, r.redis.Ask("GET title:1"), rig.Bulk("post 1"))

		c := r.sidecar(endless, "--observe").Dial()
		c.ExpectPipeline("HINCRBY stats:1 views 1", ":201")
		r.redis.Ask("HINCRBY stats:2 views 5")
		for _, key := range keys {
			rig.Equal(r, r.redis.Ask("PEXPIRE "+beside("v1", key)+" 0"), ":1\r\n") // the claim runs out
		}
		r.awaitSwept()
		c.ExpectPipeline("GET title:1", rig.Bulk("new"), "GET title:2", rig.Null, "HGET stats:1 views", rig.Bulk("201"), "TTL stats:1", ":-1", "HGET stats:2 views", rig.Bulk("205"))
	}
	t.Run("single", func(t *testing.T) { test(onWeb(t)) })
	t.Run("cluster", func(t *testing.T) { test(onWeb(t).clustered()) })
}

func TestAValueIsConfirmedLaterIfItsSecondQueryFails(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	counter, reader := s.Dial(), s.Dial()
	reader.ExpectPipeline("SELECT 2", rig.OK)
	stats, title := r.web.hold("/stats/1"), r.web.hold("/title/1")
	counter.Send("HINCRBY", "stats:1", "views", "1")
	reader.Send("GET", "title:1")
	stats.await()
	title.await()
	r.setTitle(1, "new")
	r.setDown(true)
	stats.open()
	title.open()
	rig.Equal(r, counter.Read()+reader.Read(), ":201\r\n"+rig.Bulk("post 1"))
	counter.ExpectPipeline("HINCRBY stats:1 views 1", ":202", "TTL stats:1", ":-1")

	r.setDown(false)
	redistest.Eventually(r, "the old value is replaced", func() bool { return reader.Do("GET", "title:1") == rig.Bulk("new") })
	rig.Between(r, redistest.Number(r, reader.Do("TTL", "title:1")), 3500, 3600)
	r.awaitSwept()
	counter.ExpectPipeline("HGET stats:1 views", rig.Bulk("202"), "TTL stats:1", ":-1")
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
	c.ExpectPipeline("GET title:1", cannotLoad)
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
	rig.Equal(r, c.Read(), rig.Bulk("version 0"))
	rig.Between(r, redistest.Number(r, r.redis.Ask("TTL title:1")), 3500, 3600)
	rig.Equal(r, r.queries(), 2)
}
