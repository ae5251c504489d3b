package origins

import (
	"fmt"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/sidecartest"
)

const reloading = `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}, refresh: {mode: reload, before: 1m}, threshold: 5}
  - {match: "stats:<id>", load: {STATS, as: hash, ttl: 1h}, refresh: {mode: reload, before: 1m}, threshold: 5}
  - {match: "quick:<id>", load: {TITLE, ttl: 1h}, refresh: {mode: reload, before: 1ms}} # makes the rounds quick`

func (r *rig) pin(s *sidecartest.Sidecar, key string) {
	if err := s.Pin(admin.Key{Name: key}, 0); err != nil {
		r.Fatal(err)
	}
}

func TestAHotKeyIsLoadedAgainBeforeItExpires(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *rig) {
		a, b := r.sidecar(reloading), r.sidecar(reloading)
		c := a.Dial()
		r.expect(c, "GET title:1", bulk("post 1"), "GET title:2", bulk("post 2"), "GET title:3", bulk("post 3"), "HLEN stats:1", ":2")
		a.Heat(c, "GET", "title:1")
		b.Heat(b.Dial(), "GET", "title:1")
		r.pin(a, "title:3")
		r.pin(b, "stats:1")
		r.setTitle(1, "new")
		r.setTitle(2, "new")
		r.setTitle(3, "")
		asked := r.queries(a, b)

		for _, key := range []string{"title:2", "title:1", "title:3", "stats:1"} {
			r.direct("EXPIRE " + key + " 59")
		}
		r.eventually("three reloads", func() bool { return a.Stats().Loads.Reloaded+b.Stats().Loads.Reloaded == 3 })
		equal(r, r.direct("MGET title:1 title:2 title:3"), "*3\r\n"+bulk("new")+bulk("post 2")+null)
		between(r, r.number(r.direct("TTL stats:1")), 3500, 3600)
		between(r, r.number(r.direct("TTL title:1")), 3500, 3600)
		equal(r, r.queries(a, b), asked+3)

		// What a reload has stored is reloaded in its turn.
		r.setTitle(1, "newer")
		r.pin(a, "title:1")
		r.direct("EXPIRE title:1 59")
		r.eventually("the next reload", func() bool { return r.direct("GET title:1") == bulk("newer") })
	})
}

func TestAReloadNeverReplacesANewerWrite(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(reloading)
	for i, c := range []struct{ write, want string }{
		{"SET %s mine EX 3000", bulk("mine")},
		{"SET %s old EX 3000", bulk("old")},
		{"SET %s old", bulk("old")},
		{"DEL %s", null},
		{"APPEND %s er", bulk("older")},
	} {
		key, path := fmt.Sprint("title:", i), fmt.Sprint("/title/", i)
		r.setTitle(i, "old")
		r.expect(s.Dial(), "GET "+key, bulk("old"))
		r.setTitle(i, "from the origin")
		gate := r.web.hold(path)
		r.pin(s, key)
		r.direct("EXPIRE " + key + " 59")
		gate.await()
		r.direct(fmt.Sprintf(c.write, key))
		gate.open()
		r.eventually("the reload ends", func() bool { return s.Stats().Loads.Overtaken == uint64(i+1) })
		equal(r, r.direct("GET "+key), c.want)
	}
}

func TestAReloadLeavesAValueThatAClientHasWritten(t *testing.T) {
	r := onWeb(t)
	r.fill(6)
	s := r.sidecar(reloading)
	c := s.Dial()
	r.setTitle(4, "same")
	r.expect(c, "MGET title:2 title:3 title:4 title:5 title:6", "*5", "HSET stats:1 views 1", ":0",
		"SET title:1 mine EX 50", ok, "SET title:2 mine EX 50", ok, "SET title:4 same EX 50", ok, "APPEND title:5 !", ":7")
	r.setTitle(4, "changed")
	for _, write := range []string{"SET title:3 mine EX 50", "EXPIRE title:5 50", "EXPIRE stats:1 50"} {
		r.direct(write)
	}
	for _, key := range []string{"title:1", "title:2", "title:3", "title:4", "title:5", "stats:1", "title:6"} {
		r.pin(s, key)
	}
	for round := range uint64(2) { // the second shows that the first has been through all keys
		r.direct("EXPIRE title:6 50")
		r.eventually("the unwritten key is reloaded", func() bool { return s.Stats().Loads.Reloaded > round && r.number(r.direct("TTL title:6")) > 50 })
	}
	equal(r, r.direct("MGET title:1 title:2 title:3 title:4 title:5"), "*5\r\n"+bulk("mine")+bulk("mine")+bulk("mine")+bulk("same")+bulk("post 5!"))
	equal(r, r.direct("HGET stats:1 views"), bulk("1"))
}
