package origins

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestReadsOfIDsThatDoNotExistRarelyReachTheOrigin(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *rig) {
		const rows, reads, depth = 2000, 100_000, 1000
		r.fill(rows)
		s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, known: {IDS}}`)
		c := s.Dial()
		for from := rows + 1; from <= rows+reads; from += depth {
			keys := []string{"MGET"}
			for id := from; id < from+depth; id++ {
				keys = append(keys, fmt.Sprint("title:", id))
			}
			// One in twenty is a GET of its own.
			var raw strings.Builder
			for _, key := range keys[1 : 1+depth/20] {
				raw.WriteString(redistest.Encode("GET", key))
			}
			c.SendRaw(raw.String() + redistest.Encode(append(keys[:1], keys[1+depth/20:]...)...))
			for range depth / 20 {
				equal(r, c.Read(), null)
			}
			equal(r, strings.Count(c.Read(), null), depth-depth/20)
		}
		r.Logf("%d reads of ids that do not exist caused %d queries, the list included", reads, r.queries(s))
		between(r, r.queries(s), 1, reads/100)
		equal(r, s.Stats().Loads.KnownIDs, rows)
		r.expect(c, "GET title:1", bulk("post 1"), "GET title:2000", bulk("post 2000"))
	})
}

func TestKnownIsRebuiltAndNeverHidesAKeyInRedis(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, known: {IDS, every: 20ms}, absent_reply: "NULL"}`)
	c, rebuild := s.Dial(), r.web.hold("/ids")
	rebuild.await()
	r.setTitle(9, "new")
	r.direct("SET title:8 mine")
	r.expect(c, "GET title:9", bulk("NULL"), "GET title:8", bulk("mine"), "APPEND title:8 !", ":5")
	equal(r, s.Stats().Loads.Unknown, 1)
	rebuild.open()
	r.eventually("the new id is known", func() bool { return c.Do("GET", "title:9") == bulk("new") })
}

func TestWithoutAListEveryIDIsLookedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, servers.Database(t, "sqlite"))
	s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, known: {query: "SELECT id, title FROM posts"}}`)
	r.expect(s.Dial(), "GET title:1", bulk("post 1"))
	filter := s.Origins().Filters[0]
	equal(r, !filter.InUse && filter.Problem != "", true)
	equal(r, strings.Contains(fmt.Sprint(s.Logs.All()), "the list has 2 columns, and the rule's match needs 1"), true)
}

func TestAHotEmptyValueIsNotTakenForAnAbsentOne(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, known: {IDS}, absent_reply: "NULL", threshold: 5}`)
	r.redis.Do("SET", "title:9", "")
	c := s.Dial()
	r.eventually("it comes from the cache", func() bool {
		r.expect(c, "GET title:9", bulk(""))
		return s.Traffic().Cache > 0
	})
}

func TestANewRowIsLoadedOnceItsKeyHasBeenDeleted(t *testing.T) {
	t.Parallel()
	test := func(r *rig) {
		const rules = `
  - {match: "title:<id>", load: {TITLE}, known: {IDS, every: 1h}}`
		a, b := r.sidecar(rules), r.sidecar(rules)
		writer, reader := a.Dial(), b.Dial()
		r.expect(reader, "GET title:9", null)
		list := r.web.hold("/ids")
		late := r.start(rules)
		list.await()
		r.setTitle(9, "new")
		r.expect(writer, "DEL title:9", ":0", "UNLINK title:8", ":0")
		list.open()
		r.eventually("the list from before the insert is in use", late.Ready)

		for _, c := range []*redistest.Conn{reader, writer, late.Dial()} {
			for read, want := range map[string]string{"GET title:9": bulk("new"), "MGET title:9 title:7": "*2\r\n" + bulk("new") + null, "APPEND title:9 !": ":4"} {
				r.expect(c, read, want)
				r.direct("PEXPIRE title:9 0")
			}
		}

		// A delete without a row costs one query.
		asked := r.queries()
		r.expect(reader, "GET title:8", null)
		r.expect(writer, "GET title:8", null, "MGET title:8", "*1\r\n"+null)
		equal(r, r.queries(), asked+1)
		between(r, r.number(r.direct("TTL "+beside("exempt:v1", "title:9"))), 2*3600, 3*3600)
	}
	t.Run("single", func(t *testing.T) { test(onWeb(t)) })
	t.Run("cluster", func(t *testing.T) { test(onWeb(t).clustered()) })
}

func TestADeleteEndsTheCachedAbsenceAtOtherSidecars(t *testing.T) {
	r := onWeb(t)
	const rules = `
  - {match: "title:<id>", load: {TITLE}, known: {IDS}, threshold: 5, max_age: 1m}`
	writer, watcher := r.sidecar(rules).Dial(), redistest.Dial(r, r.redis.Addr)
	r.expect(watcher, "HELLO 3", "%", "CLIENT TRACKING ON", ok, "GET title:9", "_")
	r.expect(writer, "WATCH title:8", ok, "MULTI", ok, "DEL title:8", "+QUEUED", "EXEC", "*1\r\n:0", "DEL title:9", ":0")
	equal(r, watcher.Read(), ">2\r\n"+bulk("invalidate")+"*1\r\n"+bulk("title:9"))
	equal(r, r.direct("EXISTS title:9"), ":0\r\n")
}

func TestADeleteInAFullRedisStillMakesItsRowLoadable(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, known: {IDS, every: 1h}}`).Dial()
	r.setTitle(9, "new")
	r.direct("CONFIG SET maxmemory 1")
	r.expect(c, "DEL title:9", ":0")
	r.direct("CONFIG SET maxmemory 0")
	r.expect(c, "GET title:9", bulk("new"))
}
