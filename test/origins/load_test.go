package origins

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func TestAMissingKeyIsLoadedAsAStringOrAHash(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *rig) {
		const odd = "é \"<b>\"\r\n'; --"
		r.setTitle(2, odd)
		s := r.sidecar(usual)
		c := s.Dial()
		r.expect(c, "GET title:1", bulk("post 1"), "GET title:2", bulk(odd), "HMGET stats:1 views likes editor", "*3\r\n"+bulk("200")+bulk("7")+null)
		equal(r, r.direct("GET title:2"), bulk(odd))
		between(r, r.number(r.direct("TTL title:1")), 3500, 3600)
		equal(r, r.direct("TTL stats:1"), ":-1\r\n")

		asked := r.queries(s)
		r.expect(c, "GET title:1", bulk("post 1"), "HGET stats:1 editor", null, "HLEN stats:1", ":2", "GET other:1", null)
		equal(r, r.queries(s), asked)

		for _, id := range []string{"99", "x' OR '1'='1", "x OR 1=1", "../title/1", "..", "\xff\x00"} {
			equal(r, c.Do("GET", "title:"+id), null)
		}
		equal(r, s.Stats().Loads.Failed, 0)
		equal(r, r.redis.Do("DBSIZE"), ":3\r\n")
	})
}

func TestARowIsLoadedAsJSON(t *testing.T) {
	t.Parallel()
	onSQL(t, func(r *rig) {
		r.db.Exec("CREATE TABLE items (id INTEGER, name TEXT, price DECIMAL(8,2), note TEXT, added DATE)")
		r.db.Exec(`INSERT INTO items VALUES (1, 'a "<b>"', 9.95, NULL, '2030-01-02')`)
		c := r.sidecar(r.db.SQL(`
  - {match: "item:<id>", load: {origin: shop, query: "SELECT * FROM items WHERE id = ?", args: [id], as: json}}`)).Dial()
		r.expect(c, "GET item:1", bulk(`{"id":1,"name":"a \"<b>\"","price":9.95,"note":null,"added":"2030-01-02"}`))
	})
}

func TestALargeBodyIsLoadedWhole(t *testing.T) {
	r := onWeb(t)
	page := strings.Repeat("0123456789", 500_000)
	r.setTitle(1, page)
	r.setTitle(2, page+page) // past max_size
	c := r.sidecar(usual).Dial()
	equal(r, c.Do("GET", "title:1") == bulk(page), true)
	r.expect(c, "GET title:2", cannotLoad, "APPEND title:2 x", cannotLoad)
}

func likeAtOnce(r *rig) {
	a, b := r.sidecar(persisted), r.sidecar(persisted)
	replies := r.crowd(1000, []string{a.Addr, b.Addr}, "HINCRBY stats:1 views 1")
	counts := make([]int, len(replies))
	for i, reply := range replies {
		counts[i] = r.number(reply)
	}
	slices.Sort(counts)
	loads, views := a.Stats().Loads.Loaded+b.Stats().Loads.Loaded, r.direct("HGET stats:1 views")
	r.Logf("1,000 concurrent HINCRBY through two sidecars: %d load, %d query, replies %d to %d, Redis ends at %s",
		loads, r.queries(a, b), counts[0], counts[999], strings.Fields(views)[1])
	equal(r, fmt.Sprint(loads, r.queries(a, b), counts[0], len(slices.Compact(counts))), "1 1 201 1000")
	equal(r, views, bulk("1200"))
}

func TestAThousandIncrementsThroughTwoSidecarsCauseOneLoad(t *testing.T) {
	t.Parallel()
	onEach(t, likeAtOnce)
}

func TestReadersAtTwoSidecarsWaitForOneLoad(t *testing.T) {
	r := onWeb(t)
	a, b := r.sidecar(usual), r.sidecar(usual)
	gate, first, second := r.web.hold("/title/1"), a.Dial(), b.Dial()
	first.Send("GET", "title:1")
	gate.await()
	looks := r.redis.Calls("exists")
	second.Send("GET", "title:1")
	r.eventually("the second sidecar waits", func() bool { return r.redis.Calls("exists") > looks+1 })
	gate.open()
	equal(r, first.Read()+second.Read(), bulk("post 1")+bulk("post 1"))
	equal(r, r.queries(), 2) // the load, and its recheck
}

func everyKindOfCommand(r *rig) {
	r.fill(30)
	s := r.sidecar(usual)
	c := s.Dial()
	r.expect(c,
		"APPEND title:1 !", ":7", "GET title:1", bulk("post 1!"),
		"SETNX title:2 x", ":0", "SET title:3 x NX", null, "GETDEL title:4", bulk("post 4"),
		"MGET title:5 other title:99 title:6", "*4\r\n"+bulk("post 5")+null+null+bulk("post 6"),
		"EXISTS title:7 title:8 title:99", ":2", "EXISTS title:9", ":1", "TYPE stats:1", "+hash", "STRLEN title:10", ":7",
		"EXPIRE stats:2 100", ":1", "HSCAN stats:3 0 MATCH likes", "*2\r\n$1\r\n0\r\n*2\r\n", "HGETALL stats:4", "*4",
		"HINCRBY stats:99 views 1", ":1\r\n")
	r.expect(c, "MULTI", ok, "HINCRBY stats:5 views 1", "+QUEUED", "HGET stats:5 likes", "+QUEUED", "EXEC", "*2\r\n:201\r\n"+bulk("7"))
	r.expect(c, "WATCH stats:6", ok, "HGET stats:6 views", bulk("200"), "MULTI", ok, "HSET stats:6 views 201", "+QUEUED", "EXEC", "*1\r\n:0\r\n")
	r.expect(c, "MULTI", ok, "DEL stats:7", "+QUEUED", "HINCRBY stats:7 views 1", "+QUEUED", "EXEC", "*2\r\n:0\r\n:1\r\n")
	equal(r, c.Do("EVAL", "return redis.call('HINCRBY', KEYS[1], 'views', 5)", "1", "stats:8"), ":205\r\n")
	r.expect(c, "HINCRBY stats:9 views 1", ":201", "DEL stats:9", ":1", "HINCRBY stats:9 views 2", ":202")

	// A transaction that a client starts with, before anything has shown that it is logged in.
	r.expect(s.Dial(), "MULTI", ok, "HINCRBY stats:10 views 1", "+QUEUED", "EXEC", "*1\r\n:201\r\n")
	r.expect(s.Dial(), "HELLO 3", "%", "GET title:11", bulk("post 11"), "HGETALL stats:11", "%2", "GET title:99", "_", "GET title:12", bulk("post 12"))
}

func TestEveryKindOfCommandFindsItsKeyLoaded(t *testing.T) { everyKindOfCommand(onWeb(t)) }

func TestLoadsOnACluster(t *testing.T) {
	r := onWeb(t).clustered()
	likeAtOnce(r)
	everyKindOfCommand(r)
}

func TestAKeyIsLoadedIntoItsClientsDatabase(t *testing.T) {
	r := onWeb(t)
	r.expect(r.sidecar(usual).Dial(), "SELECT 2", ok, "GET title:1", bulk("post 1"), "DBSIZE", ":1",
		"MULTI", ok, "STRLEN title:2", "+QUEUED", "SELECT 3", "+QUEUED", "STRLEN title:1", "+QUEUED", "EXEC", "*3\r\n:6\r\n+OK\r\n:6\r\n")
	equal(r, r.redis.Do("DBSIZE"), ":0\r\n")
}

func TestTheMissesOfAPipelineAreLoadedSideBySide(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	c := s.Dial()
	s.JoinLane(c)
	first, second := r.web.hold("/title/1"), r.web.hold("/title/2")
	c.SendRaw(redistest.Encode("GET", "title:1") + redistest.Encode("GET", "title:2") + redistest.Encode("SET", "title:2", "new"))
	first.await()
	second.await()
	second.open()
	first.open()
	equal(r, c.Read()+c.Read()+c.Read(), bulk("post 1")+bulk("post 2")+ok)
}

func TestPipelinedIncrementsOfOneKeyShareALook(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	c := s.Dial()
	s.JoinLane(c)
	const like, depth = "HINCRBY stats:1 views 1", 200
	var pipeline []string
	for i := range depth {
		pipeline = append(pipeline, like, fmt.Sprint(":", 201+i))
	}
	r.expect(c, pipeline...)
	between(r, r.redis.Calls("pttl"), 1, depth/2)

	// Whatever comes between two of them may have removed the key.
	r.expect(c, like, ":401", "FLUSHALL", ok, like, ":201", "HINCRBY stats:2 views 1", ":201")
	r.direct("DEL stats:2")
	r.expect(c, "HINCRBY stats:2 views 1", ":201")
	r.setDown(true)
	r.expect(c, "HINCRBY stats:3 views 1", cannotLoad, "HINCRBY stats:3 views 1", cannotLoad)
}

func TestOnlyAClientThatMayUseAKeyGetsItLoaded(t *testing.T) {
	r := onWeb(t)
	r.fill(9)
	for _, user := range []string{"sidecar ~* +@all", "outsider ~other:* +@all", "app ~title:* ~stats:* +@all", "narrow ~stats:* +hget +hincrby", "blind ~stats:* +hincrby"} {
		name, rights, _ := strings.Cut(user, " ")
		equal(r, r.direct("ACL SETUSER "+name+" on >pw "+rights), ok)
	}
	r.direct("CONFIG SET requirepass pw")
	r.redis.Password, r.upstream = "pw", "redis://sidecar:pw@"+r.redis.Addr
	s := r.sidecar(usual)

	r.expect(s.Dial(), "GET title:1", "-NOAUTH", "HINCRBY stats:1 views 1", "-NOAUTH")
	r.expect(s.Dial(), "AUTH outsider pw", ok, "GET title:1", "-NOPERM", "GET title:1", "-NOPERM", "HINCRBY stats:1 views 1", "-NOPERM",
		"MGET other:1 title:1", "-NOPERM", "WATCH title:1", "-NOPERM", "EVAL x 1 title:1", "-NOPERM", "MULTI", ok, "GET title:1", "-NOPERM", "EXEC", "-EXECABORT")
	r.expect(s.Dial(), "AUTH blind pw", ok, "HINCRBY stats:1 views 1", "-ERR heatsink cannot load this key: it is not known whether")
	equal(r, r.queries(), 0)
	equal(r, r.redis.Do("DBSIZE"), ":0\r\n")

	r.expect(s.Dial(), "AUTH app pw", ok, "GET title:1", bulk("post 1"), "MULTI", ok, "HINCRBY stats:1 views 1", "+QUEUED", "EXEC", "*1\r\n:201")
	r.expect(s.Dial(), "AUTH narrow pw", ok, "HINCRBY stats:2 views 1", ":201", "HINCRBY stats:2 views 1", ":202", "HGET stats:3 views", bulk("200"))
	r.expect(s.Dial(), "AUTH blind pw", ok, "HINCRBY stats:1 views 1", ":202")

	// Without credentials of its own, a sidecar loads as its client, if that may.
	r.upstream = r.redis.Addr
	s = r.sidecar(usual)
	r.expect(s.Dial(), "AUTH pw", ok, "GET title:4", bulk("post 4"), "HINCRBY stats:4 views 1", ":201")
	r.expect(s.Dial(), "AUTH app pw", ok, "GET title:5", "-ERR heatsink cannot load this key: load needs credentials", "HGET stats:4 editor", null,
		"HINCRBY stats:5 views 1", "-ERR heatsink cannot load this key: load needs credentials")
}

const withAbsence = `
  - {match: "title:<id>", load: {TITLE, absent_ttl: 1h}, absent_reply: "NULL"}
  - {match: "brief:<id>", load: {TITLE, absent_ttl: 50ms}}`

func TestAnAbsentRowIsRememberedUntilItsKeyIsDeleted(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *rig) {
		a, b := r.sidecar(withAbsence), r.sidecar(withAbsence)
		c := a.Dial()
		for _, c := range []*redistest.Conn{c, c, b.Dial()} {
			r.expect(c, "GET title:9", bulk("NULL"), "MGET title:9 other", "*2\r\n"+bulk("NULL")+null, "EXISTS title:9", ":0")
		}
		equal(r, r.queries(a, b), 1)
		equal(r, r.direct("EXISTS title:9"), ":0\r\n")
		r.expect(b.Dial(), "HELLO 3", "%", "MGET other title:9 title:1", "*3\r\n_\r\n"+bulk("NULL")+bulk("post 1"))

		r.expect(c, "GET brief:9", null)
		r.setTitle(9, "new")
		r.expect(c, "GET title:9", bulk("NULL"))
		r.expect(b.Dial(), "DEL title:9", ":0")
		r.expect(c, "GET title:9", bulk("new"))
		r.eventually("absent_ttl has passed", func() bool { return c.Do("GET", "brief:9") == bulk("new") })
	})
}

func TestHotKeysAreAnsweredLocallyPresentOrNot(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(withAbsence+usual, "--threshold", "5")
	c := s.Dial()
	for read, want := range map[string]string{"GET title:1": bulk("post 1"), "GET title:9": bulk("NULL"), "HGET stats:1 editor": null} {
		r.eventually(read+" stays away from Redis", func() bool {
			before := s.Traffic()
			for range 20 {
				r.expect(c, read, want)
			}
			after := s.Traffic()
			return after.SentByRules+after.Lane+after.Own == before.SentByRules+before.Lane+before.Own
		})
	}
	r.setTitle(9, "new")
	r.setTitle(1, "changed")
	r.expect(c, "DEL title:9 title:1", ":1", "GET title:9", bulk("new"), "GET title:1", bulk("changed"))

	// A nil that is cached while the origin is down does not outlast the outage.
	r.web.down.Store(true)
	r.expect(c, "DEL title:1", ":1")
	fills := s.Stats().Fills
	r.eventually("the nil is fetched for the cache", func() bool {
		r.expect(c, "GET title:1", cannotLoad)
		return s.Stats().Fills > fills
	})
	r.web.down.Store(false)
	r.eventually("the key is loaded", func() bool { return c.Do("GET", "title:1") == bulk("changed") })
}

func TestAStockIsLoadedBeforeItIsSold(t *testing.T) {
	r := onWeb(t)
	r.setTitle(1, "30")
	const rules = `
  - {match: "stock:<id>", load: {TITLE}, stock: 4, threshold: 5}`
	sold := 0
	for _, reply := range r.crowd(100, []string{r.sidecar(rules).Addr, r.sidecar(rules).Addr}, "HEATSINK.TAKE stock:1 1") {
		sold += r.number(reply)
	}
	equal(r, sold, 30)
}

func TestObserveModeLoadsWhatClientsAskForAndNoMore(t *testing.T) {
	r := onWeb(t)
	const rules = persisted + `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}, absent_reply: "NULL", known: {IDS}, prewarm: {IDS}}`
	s := r.sidecar(rules, "--observe")
	c := s.Dial()
	_, body := r.api("POST", s.AdminURL+"/api/v1/prewarm", `{"keys": ["title:2"]}`, nil)
	equal(r, strings.Contains(body, `"missing":1,"loaded":0`), true)
	status, _ := r.api("POST", s.AdminURL+"/api/v1/origins/prewarm", "", nil)
	equal(r, status, 503)
	equal(r, r.queries(), 0)
	stored := r.redis.Do("KEYS", "*") // persist goes on, and has its own
	equal(r, r.number(":"+stored[1:]), strings.Count(stored, "\nheatsink:persist:"))
	r.fill(5)
	r.expect(c, "GET title:4", bulk("post 4"), "GET title:9", bulk("NULL"), "HGET stats:2 views", bulk("200"),
		"MGET title:5 title:9", "*2\r\n"+bulk("post 5")+bulk("NULL"), "APPEND title:3 x", ":7", "HINCRBY stats:1 views 1", ":201")

	// Nothing is merged.
	r.redis.Do("CONFIG", "SET", "slowlog-max-len", "10000")
	r.redis.Do("CONFIG", "SET", "slowlog-log-slower-than", "0") // which tells these from persist's own HINCRBY
	r.expect(c, slices.Repeat([]string{"STRLEN title:4", ":6"}, 50)...)
	r.expect(c, slices.Repeat([]string{"HINCRBY stats:1 views 1", ":2"}, 50)...)
	ran := r.redis.Do("SLOWLOG", "GET", "10000")
	equal(r, strings.Count(ran, redistest.Encode("STRLEN", "title:4")), 50)
	equal(r, strings.Count(ran, redistest.Encode("HINCRBY", "stats:1", "views", "1")), 50)

	r.api("PUT", s.AdminURL+"/api/v1/mode", `{"mode": "active"}`, nil)
	r.eventually("the prewarm runs", func() bool { return r.direct("GET title:1") == bulk("post 1") })

	// No list is read in observe mode, so the last one must not hide a row.
	r.eventually("the list is read", func() bool { return s.Origins().Filters[0].InUse })
	r.api("PUT", s.AdminURL+"/api/v1/mode", `{"mode": "observe"}`, nil)
	r.setTitle(8, "new")
	r.expect(c, "GET title:8", bulk("new"))
}

func TestAReloadOfTheFileChangesOriginsAndRules(t *testing.T) {
	r := onWeb(t)
	path := sidecartest.ConfigFile(r, "rules:")
	s := sidecartest.Start(r, r.upstream, "--config", path)
	c := s.Dial()
	r.expect(c, "GET title:1", null)

	r.rewrite(s, path, r.config(usual))
	r.expect(c, "GET title:1", bulk("post 1"))
	r.rewrite(s, path, strings.Replace(r.config(usual), "origin: shop", "origin: none", 1))
	r.expect(c, "GET title:2", bulk("post 2"))

	r.web = newService(t)
	r.setTitle(3, "moved")
	r.setTitle(4, "prewarmed")
	r.rewrite(s, path, r.config(`
  - {match: "title:<id>", load: {TITLE}, prewarm: {IDS}}`))
	r.expect(c, "GET title:3", bulk("moved"))
	r.eventually("the new prewarm runs", func() bool { return r.direct("GET title:4") == bulk("prewarmed") })
	equal(r, s.Stats().ReloadsFailed, 1)
}
