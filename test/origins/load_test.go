package origins

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestAMissingKeyIsLoadedAsAStringOrAHash(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *shop) {
		const odd = "é \"<b>\"\r\n'; --"
		r.setTitle(2, odd)
		s := r.sidecar(usual)
		c := s.Dial()
		c.ExpectPipeline("GET title:1", rig.Bulk("post 1"), "GET title:2", rig.Bulk(odd), "HMGET stats:1 views likes editor", "*3\r\n"+rig.Bulk("200")+rig.Bulk("7")+rig.Null)
		rig.Equal(r, r.redis.Ask("GET title:2"), rig.Bulk(odd))
		rig.Between(r, redistest.Number(r, r.redis.Ask("TTL title:1")), 3500, 3600)
		rig.Equal(r, r.redis.Ask("TTL stats:1"), ":-1\r\n")

		asked := r.queries(s)
		c.ExpectPipeline("GET title:1", rig.Bulk("post 1"), "HGET stats:1 editor", rig.Null, "HLEN stats:1", ":2", "GET other:1", rig.Null)
		rig.Equal(r, r.queries(s), asked)

		for _, id := range []string{"99", "x' OR '1'='1", "x OR 1=1", "../title/1", "..", "\xff\x00"} {
			rig.Equal(r, c.Do("GET", "title:"+id), rig.Null)
		}
		rig.Equal(r, s.Stats().Loads.Failed, 0)
		rig.Equal(r, r.redis.Do("DBSIZE"), ":3\r\n")
	})
}

func TestARowIsLoadedAsJSON(t *testing.T) {
	t.Parallel()
	onSQL(t, func(r *shop) {
		r.db.Exec("CREATE TABLE items (id INTEGER, name TEXT, price DECIMAL(8,2), note TEXT, added DATE)")
		r.db.Exec(`INSERT INTO items VALUES (1, 'a "<b>"', 9.95, NULL, '2030-01-02')`)
		c := r.sidecar(r.db.SQL(`
  - {match: "item:<id>", load: {origin: shop, query: "SELECT * FROM items WHERE id = ?", args: [id], as: json}}`)).Dial()
		c.ExpectPipeline("GET item:1", rig.Bulk(`{"id":1,"name":"a \"<b>\"","price":9.95,"note":null,"added":"2030-01-02"}`))
	})
}

func TestALargeBodyIsLoadedWhole(t *testing.T) {
	r := onWeb(t)
	page := strings.Repeat("0123456789", 500_000)
	r.setTitle(1, page)
	r.setTitle(2, page+page) // past max_size
	c := r.sidecar(usual).Dial()
	rig.Equal(r, c.Do("GET", "title:1") == rig.Bulk(page), true)
	c.ExpectPipeline("GET title:2", cannotLoad, "APPEND title:2 x", cannotLoad)
}

func likeAtOnce(r *shop, clients int) {
	a, b := r.sidecar(persisted), r.sidecar(persisted)
	replies := r.crowd(clients, []string{a.Addr, b.Addr}, "HINCRBY stats:1 views 1")
	counts := make([]int, len(replies))
	for i, reply := range replies {
		counts[i] = redistest.Number(r, reply)
	}
	slices.Sort(counts)
	loads, views := a.Stats().Loads.Loaded+b.Stats().Loads.Loaded, r.redis.Ask("HGET stats:1 views")
	r.Logf("%d concurrent HINCRBY through two sidecars: %d load, %d query, replies %d to %d, Redis ends at %s",
		clients, loads, r.queries(a, b), counts[0], counts[clients-1], strings.Fields(views)[1])
	rig.Equal(r, fmt.Sprint(loads, r.queries(a, b), counts[0], len(slices.Compact(counts))), fmt.Sprint("1 1 201 ", clients))
	rig.Equal(r, views, rig.Bulk(fmt.Sprint(200+clients)))
}

func TestAThousandIncrementsThroughTwoSidecarsCauseOneLoad(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *shop) { likeAtOnce(r, rig.Volume(1000)) })
}

func TestReadersAtTwoSidecarsWaitForOneLoad(t *testing.T) {
	r := onWeb(t)
	a, b := r.sidecar(usual), r.sidecar(usual)
	gate, first, second := r.web.hold("/title/1"), a.Dial(), b.Dial()
	first.Send("GET", "title:1")
	gate.await()
	looks := r.redis.Calls("exists")
	second.Send("GET", "title:1")
	redistest.Eventually(r, "the second sidecar waits", func() bool { return r.redis.Calls("exists") > looks+1 })
	gate.open()
	rig.Equal(r, first.Read()+second.Read(), rig.Bulk("post 1")+rig.Bulk("post 1"))
	rig.Equal(r, r.queries(), 2) // the load, and its recheck
}

func everyKindOfCommand(r *shop) {
	r.fill(30)
	s := r.sidecar(usual)
	c := s.Dial()
	c.ExpectPipeline(
		"APPEND title:1 !", ":7", "GET title:1", rig.Bulk("post 1!"),
		"SETNX title:2 x", ":0", "SET title:3 x NX", rig.Null, "GETDEL title:4", rig.Bulk("post 4"),
		"MGET title:5 other title:99 title:6", "*4\r\n"+rig.Bulk("post 5")+rig.Null+rig.Null+rig.Bulk("post 6"),
		"EXISTS title:7 title:8 title:99", ":2", "EXISTS title:9", ":1", "TYPE stats:1", "+hash", "STRLEN title:10", ":7",
		"EXPIRE stats:2 100", ":1", "HSCAN stats:3 0 MATCH likes", "*2\r\n$1\r\n0\r\n*2\r\n", "HGETALL stats:4", "*4",
		"HINCRBY stats:99 views 1", ":1\r\n")
	c.ExpectPipeline("MULTI", rig.OK, "HINCRBY stats:5 views 1", "+QUEUED", "HGET stats:5 likes", "+QUEUED", "EXEC", "*2\r\n:201\r\n"+rig.Bulk("7"))
	c.ExpectPipeline("WATCH stats:6", rig.OK, "HGET stats:6 views", rig.Bulk("200"), "MULTI", rig.OK, "HSET stats:6 views 201", "+QUEUED", "EXEC", "*1\r\n:0\r\n")
	c.ExpectPipeline("MULTI", rig.OK, "DEL stats:7", "+QUEUED", "HINCRBY stats:7 views 1", "+QUEUED", "EXEC", "*2\r\n:0\r\n:1\r\n")
	rig.Equal(r, c.Do("EVAL", "return redis.call('HINCRBY', KEYS[1], 'views', 5)", "1", "stats:8"), ":205\r\n")
	c.ExpectPipeline("HINCRBY stats:9 views 1", ":201", "DEL stats:9", ":1", "HINCRBY stats:9 views 2", ":202")

	// A transaction that a client starts with, before anything has shown that it is logged in.
	s.Dial().ExpectPipeline("MULTI", rig.OK, "HINCRBY stats:10 views 1", "+QUEUED", "EXEC", "*1\r\n:201\r\n")
	s.Dial().ExpectPipeline("HELLO 3", "%", "GET title:11", rig.Bulk("post 11"), "HGETALL stats:11", "%2", "GET title:99", "_", "GET title:12", rig.Bulk("post 12"))
}

func TestEveryKindOfCommandFindsItsKeyLoaded(t *testing.T) { everyKindOfCommand(onWeb(t)) }

func TestLoadsOnACluster(t *testing.T) {
	r := onWeb(t).clustered()
	likeAtOnce(r, rig.Volume(1000))
	everyKindOfCommand(r)
}

func TestAKeyIsLoadedIntoItsClientsDatabase(t *testing.T) {
	r := onWeb(t)
	r.sidecar(usual).Dial().ExpectPipeline("SELECT 2", rig.OK, "GET title:1", rig.Bulk("post 1"), "DBSIZE", ":1",
		"MULTI", rig.OK, "STRLEN title:2", "+QUEUED", "SELECT 3", "+QUEUED", "STRLEN title:1", "+QUEUED", "EXEC", "*3\r\n:6\r\n+OK\r\n:6\r\n")
	rig.Equal(r, r.redis.Do("DBSIZE"), ":0\r\n")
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
	rig.Equal(r, c.Read()+c.Read()+c.Read(), rig.Bulk("post 1")+rig.Bulk("post 2")+rig.OK)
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
	c.ExpectPipeline(pipeline...)
	rig.Between(r, r.redis.Calls("pttl"), 1, depth/2)

	// Whatever comes between two of them may have removed the key.
	c.ExpectPipeline(like, ":401", "FLUSHALL", rig.OK, like, ":201", "HINCRBY stats:2 views 1", ":201")
	r.redis.Ask("DEL stats:2")
	c.ExpectPipeline("HINCRBY stats:2 views 1", ":201")
	r.setDown(true)
	c.ExpectPipeline("HINCRBY stats:3 views 1", cannotLoad, "HINCRBY stats:3 views 1", cannotLoad)
}

func TestOnlyAClientThatMayUseAKeyGetsItLoaded(t *testing.T) {
	r := onWeb(t)
	r.fill(9)
	for _, user := range []string{"sidecar ~* +@all", "outsider ~other:* +@all", "app ~title:* ~stats:* +@all", "narrow ~stats:* +hget +hincrby", "blind ~stats:* +hincrby"} {
		name, rights, _ := strings.Cut(user, " ")
		rig.Equal(r, r.redis.Ask("ACL SETUSER "+name+" on >pw "+rights), rig.OK)
	}
	r.redis.Ask("CONFIG SET requirepass pw")
	r.redis.Servers[0].Password, r.redis.Addr = "pw", "redis://sidecar:pw@"+r.redis.Addr
	s := r.sidecar(usual)

	s.Dial().ExpectPipeline("GET title:1", "-NOAUTH", "HINCRBY stats:1 views 1", "-NOAUTH")
	s.Dial().ExpectPipeline("AUTH outsider pw", rig.OK, "GET title:1", "-NOPERM", "GET title:1", "-NOPERM", "HINCRBY stats:1 views 1", "-NOPERM",
		"MGET other:1 title:1", "-NOPERM", "WATCH title:1", "-NOPERM", "EVAL x 1 title:1", "-NOPERM", "MULTI", rig.OK, "GET title:1", "-NOPERM", "EXEC", "-EXECABORT")
	s.Dial().ExpectPipeline("AUTH blind pw", rig.OK, "HINCRBY stats:1 views 1", "-ERR heatsink cannot load this key: it is not known whether")
	rig.Equal(r, r.queries(), 0)
	rig.Equal(r, r.redis.Do("DBSIZE"), ":0\r\n")

	s.Dial().ExpectPipeline("AUTH app pw", rig.OK, "GET title:1", rig.Bulk("post 1"), "MULTI", rig.OK, "HINCRBY stats:1 views 1", "+QUEUED", "EXEC", "*1\r\n:201")
	s.Dial().ExpectPipeline("AUTH narrow pw", rig.OK, "HINCRBY stats:2 views 1", ":201", "HINCRBY stats:2 views 1", ":202", "HGET stats:3 views", rig.Bulk("200"))
	s.Dial().ExpectPipeline("AUTH blind pw", rig.OK, "HINCRBY stats:1 views 1", ":202")

	// Without credentials of its own, a sidecar loads as its client, if that may.
	r.redis.Addr = r.redis.Servers[0].Addr
	s = r.sidecar(usual)
	s.Dial().ExpectPipeline("AUTH pw", rig.OK, "GET title:4", rig.Bulk("post 4"), "HINCRBY stats:4 views 1", ":201")
	s.Dial().ExpectPipeline("AUTH app pw", rig.OK, "GET title:5", "-ERR heatsink cannot load this key: load needs credentials", "HGET stats:4 editor", rig.Null,
		"HINCRBY stats:5 views 1", "-ERR heatsink cannot load this key: load needs credentials")
}

const withAbsence = `
  - {match: "title:<id>", load: {TITLE, absent_ttl: 1h}, absent_reply: "NULL"}
  - {match: "brief:<id>", load: {TITLE, absent_ttl: 50ms}}`

func TestAnAbsentRowIsRememberedUntilItsKeyIsDeleted(t *testing.T) {
	t.Parallel()
	onEach(t, func(r *shop) {
		a, b := r.sidecar(withAbsence), r.sidecar(withAbsence)
		c := a.Dial()
		for _, c := range []*redistest.Conn{c, c, b.Dial()} {
			c.ExpectPipeline("GET title:9", rig.Bulk("NULL"), "MGET title:9 other", "*2\r\n"+rig.Bulk("NULL")+rig.Null, "EXISTS title:9", ":0")
		}
		rig.Equal(r, r.queries(a, b), 1)
		rig.Equal(r, r.redis.Ask("EXISTS title:9"), ":0\r\n")
		b.Dial().ExpectPipeline("HELLO 3", "%", "MGET other title:9 title:1", "*3\r\n_\r\n"+rig.Bulk("NULL")+rig.Bulk("post 1"))

		c.ExpectPipeline("GET brief:9", rig.Null)
		r.setTitle(9, "new")
		c.ExpectPipeline("GET title:9", rig.Bulk("NULL"))
		b.Dial().ExpectPipeline("DEL title:9", ":0")
		c.ExpectPipeline("GET title:9", rig.Bulk("new"))
		redistest.Eventually(r, "absent_ttl has passed", func() bool { return c.Do("GET", "brief:9") == rig.Bulk("new") })
	})
}

func TestHotKeysAreAnsweredLocallyPresentOrNot(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(withAbsence+usual, "--threshold", "5")
	c := s.Dial()
	for read, want := range map[string]string{"GET title:1": rig.Bulk("post 1"), "GET title:9": rig.Bulk("NULL"), "HGET stats:1 editor": rig.Null} {
		redistest.Eventually(r, read+" stays away from Redis", func() bool {
			before := s.Traffic()
			for range 20 {
				c.ExpectPipeline(read, want)
			}
			after := s.Traffic()
			return after.SentByRules+after.CommandsLane+after.CommandsOwn == before.SentByRules+before.CommandsLane+before.CommandsOwn
		})
	}
	r.setTitle(9, "new")
	r.setTitle(1, "changed")
	c.ExpectPipeline("DEL title:9 title:1", ":1", "GET title:9", rig.Bulk("new"), "GET title:1", rig.Bulk("changed"))

	// A nil that is cached while the origin is down does not outlast the outage.
	r.web.down.Store(true)
	c.ExpectPipeline("DEL title:1", ":1")
	fills := s.Stats().Fills
	redistest.Eventually(r, "the nil is fetched for the cache", func() bool {
		c.ExpectPipeline("GET title:1", cannotLoad)
		return s.Stats().Fills > fills
	})
	r.web.down.Store(false)
	redistest.Eventually(r, "the key is loaded", func() bool { return c.Do("GET", "title:1") == rig.Bulk("changed") })
}

func TestAStockIsLoadedBeforeItIsSold(t *testing.T) {
	r := onWeb(t)
	r.setTitle(1, "30")
	const rules = `
  - {match: "stock:<id>", load: {TITLE}, stock: 4, threshold: 5}`
	sold := 0
	for _, reply := range r.crowd(100, []string{r.sidecar(rules).Addr, r.sidecar(rules).Addr}, "HEATSINK.TAKE stock:1 1") {
		sold += redistest.Number(r, reply)
	}
	rig.Equal(r, sold, 30)
}

func TestObserveModeLoadsWhatClientsAskForAndNoMore(t *testing.T) {
	r := onWeb(t)
	const rules = persisted + `
  - {match: "title:<id>", load: {TITLE, ttl: 1h}, absent_reply: "NULL", known: {IDS}, prewarm: {IDS}}`
	s := r.sidecar(rules, "--observe")
	c := s.Dial()
	body := s.TryAPI(`POST /prewarm {"keys": ["title:2"]}`).Body
	rig.Equal(r, strings.Contains(body, `"missing":1,"loaded":0`), true)
	status := s.TryAPI("POST /origins/prewarm").Status
	rig.Equal(r, status, 503)
	rig.Equal(r, r.queries(), 0)
	stored := r.redis.Do("KEYS", "*") // persist goes on, and has its own
	rig.Equal(r, redistest.Number(r, strings.Fields(stored)[0][1:]), strings.Count(stored, "\nheatsink:persist:"))
	r.fill(5)
	c.ExpectPipeline("GET title:4", rig.Bulk("post 4"), "GET title:9", rig.Bulk("NULL"), "HGET stats:2 views", rig.Bulk("200"),
		"MGET title:5 title:9", "*2\r\n"+rig.Bulk("post 5")+rig.Bulk("NULL"), "APPEND title:3 x", ":7", "HINCRBY stats:1 views 1", ":201")

	// Nothing is merged.
	r.redis.Do("CONFIG", "SET", "slowlog-max-len", "10000")
	r.redis.Do("CONFIG", "SET", "slowlog-log-slower-than", "0") // which tells these from persist's own HINCRBY
	c.ExpectPipeline(slices.Repeat([]string{"STRLEN title:4", ":6"}, 50)...)
	c.ExpectPipeline(slices.Repeat([]string{"HINCRBY stats:1 views 1", ":2"}, 50)...)
	ran := r.redis.Do("SLOWLOG", "GET", "10000")
	rig.Equal(r, strings.Count(ran, redistest.Encode("STRLEN", "title:4")), 50)
	rig.Equal(r, strings.Count(ran, redistest.Encode("HINCRBY", "stats:1", "views", "1")), 50)

	s.TryAPI(`PUT /mode {"mode": "active"}`)
	redistest.Eventually(r, "the prewarm runs", func() bool { return r.redis.Ask("GET title:1") == rig.Bulk("post 1") })

	// No list is read in observe mode, so the last one must not hide a row.
	redistest.Eventually(r, "the list is read", func() bool { return s.Origins().Filters[0].InUse })
	s.TryAPI(`PUT /mode {"mode": "observe"}`)
	r.setTitle(8, "new")
	c.ExpectPipeline("GET title:8", rig.Bulk("new"))
}

func TestAReloadOfTheFileChangesOriginsAndRules(t *testing.T) {
	r := onWeb(t)
	path := rig.ConfigFile(r, "rules:")
	s := rig.Start(r, r.redis.Addr, "--config", path)
	c := s.Dial()
	c.ExpectPipeline("GET title:1", rig.Null)

	r.rewrite(s, path, r.config(usual))
	c.ExpectPipeline("GET title:1", rig.Bulk("post 1"))
	r.rewrite(s, path, strings.Replace(r.config(usual), "origin: shop", "origin: none", 1))
	c.ExpectPipeline("GET title:2", rig.Bulk("post 2"))

	r.web = newService(t)
	r.setTitle(3, "moved")
	r.setTitle(4, "prewarmed")
	r.rewrite(s, path, r.config(`
  - {match: "title:<id>", load: {TITLE}, prewarm: {IDS}}`))
	c.ExpectPipeline("GET title:3", rig.Bulk("moved"))
	redistest.Eventually(r, "the new prewarm runs", func() bool { return r.redis.Ask("GET title:4") == rig.Bulk("prewarmed") })
	rig.Equal(r, s.Stats().ReloadsFailed, 1)
}
