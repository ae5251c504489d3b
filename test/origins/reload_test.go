package origins

import (
	"fmt"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const reloading = `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}, refresh: {mode: reload, before: 1m}, threshold: 5}
  - {match: "stats:<id>", load: {STATS, as: hash, ttl: 1h}, refresh: {mode: reload, before: 1m}, threshold: 5}
  - {match: "quick:<id>", load: {TITLE, ttl: 1h}, refresh: {mode: reload, before: 1ms}} # makes the rounds quick`

func TestAHotKeyIsLoadedAgainBeforeItExpires(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *shop) {
		a, b := r.sidecar(reloading), r.sidecar(reloading)
		c := a.Dial()
		c.ExpectPipeline("GET title:1", rig.Bulk("post 1"), "GET title:2", rig.Bulk("post 2"), "GET title:3", rig.Bulk("post 3"), "HLEN stats:1", ":2")
		a.Heat(c, "GET", "title:1")
		b.Heat(b.Dial(), "GET", "title:1")
		a.PinKeys("title:3")
		b.PinKeys("stats:1")
		r.setTitle(1, "new")
		r.setTitle(2, "new")
		r.setTitle(3, "")
		asked := r.queries(a, b)

		for _, key := range []string{"title:2", "title:1", "title:3", "stats:1"} {
			r.redis.Ask("EXPIRE " + key + " 59")
		}
		redistest.Eventually(r, "three reloads", func() bool { return a.Stats().Loads.Reloaded+b.Stats().Loads.Reloaded == 3 })
		rig.Equal(r, r.redis.Ask("MGET title:1 title:2 title:3"), "*3\r\n"+rig.Bulk("new")+rig.Bulk("post 2")+rig.Null)
		rig.Between(r, redistest.Number(r, r.redis.Ask("TTL stats:1")), 3500, 3600)
		rig.Between(r, redistest.Number(r, r.redis.Ask("TTL title:1")), 3500, 3600)
		rig.Equal(r, r.queries(a, b), asked+3)

		// What a reload has stored is reloaded in its turn.
		r.setTitle(1, "newer")
		a.PinKeys("title:1")
		r.redis.Ask("EXPIRE title:1 59")
		redistest.Eventually(r, "the next reload", func() bool { return r.redis.Ask("GET title:1") == rig.Bulk("newer") })
	})
}

func TestAReloadNeverReplacesANewerWrite(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(reloading)
	for i, c := range []struct{ write, want string }{
		{"SET %s mine EX 3000", rig.Bulk("mine")},
		{"SET %s old EX 3000", rig.Bulk("old")},
		{"SET %s old", rig.Bulk("old")},
		{"DEL %s", rig.Null},
		{"APPEND %s er", rig.Bulk("older")},
	} {
		key, path := fmt.Sprint("title:", i), fmt.Sprint("/title/", i)
		r.setTitle(i, "old")
		s.Dial().ExpectPipeline("GET "+key, rig.Bulk("old"))
		r.setTitle(i, "from the origin")
		gate := r.web.hold(path)
		s.PinKeys(key)
		r.redis.Ask("EXPIRE " + key + " 59")
		gate.await()
		r.redis.Ask(fmt.Sprintf(c.write, key))
		gate.open()
		redistest.Eventually(r, "the reload ends", func() bool { return s.Stats().Loads.Overtaken == uint64(i+1) })
		rig.Equal(r, r.redis.Ask("GET "+key), c.want)
	}
}

func TestAReloadLeavesAValueThatAClientHasWritten(t *testing.T) {
	r := onWeb(t)
	r.fill(6)
	s := r.sidecar(reloading)
	c := s.Dial()
	r.setTitle(4, "same")
	c.ExpectPipeline("MGET title:2 title:3 title:4 title:5 title:6", "*5", "HSET stats:1 views 1", ":0",
		"SET title:1 mine EX 50", rig.OK, "SET title:2 mine EX 50", rig.OK, "SET title:4 same EX 50", rig.OK, "APPEND title:5 !", ":7")
	r.setTitle(4, "changed")
	for _, write := range []string{"SET title:3 mine EX 50", "EXPIRE title:5 50", "EXPIRE stats:1 50"} {
		r.redis.Ask(write)
	}
	for _, key := range []string{"title:1", "title:2", "title:3", "title:4", "title:5", "stats:1", "title:6"} {
		s.PinKeys(key)
	}
	for round := range uint64(2) { // the second shows that the first has been through all keys
		r.redis.Ask("EXPIRE title:6 50")
		redistest.Eventually(r, "the unwritten key is reloaded", func() bool {
			return s.Stats().Loads.Reloaded > round && redistest.Number(r, r.redis.Ask("TTL title:6")) > 50
		})
	}
	rig.Equal(r, r.redis.Ask("MGET title:1 title:2 title:3 title:4 title:5"), "*5\r\n"+rig.Bulk("mine")+rig.Bulk("mine")+rig.Bulk("mine")+rig.Bulk("same")+rig.Bulk("post 5!"))
	rig.Equal(r, r.redis.Ask("HGET stats:1 views"), rig.Bulk("1"))
}
