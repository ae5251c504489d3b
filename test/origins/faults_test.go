package origins

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func (r *shop) setDown(down bool) {
	switch {
	case r.web != nil:
		r.web.down.Store(down)
	case down:
		r.db.Stop()
	default:
		r.db.Restart()
	}
}

func TestWhileTheOriginIsDownReadsAndWritesGetAnError(t *testing.T) {
	onEach(t, func(r *shop) {
		if r.db != nil && r.db.Kind == origintest.SQLite {
			r.timeout = "200ms" // it is down by being locked
		}
		s := r.sidecar(persisted + withAbsence)
		c := s.Dial()
		redistest.Eventually(r, "a load", func() bool { return c.Do("HGET", "stats:2", "views") == rig.Bulk("200") })

		r.setDown(true)
		c.ExpectPipeline("GET title:1", cannotLoad, "MGET title:1", cannotLoad, "HINCRBY stats:1 views 1", cannotLoad, "EVAL x 1 stats:1", cannotLoad,
			"MULTI", rig.OK, "SET other 1", "+QUEUED", "HINCRBY stats:1 views 1", "+QUEUED", "EXEC", cannotLoad, "EXISTS other", ":0",
			"MULTI", rig.OK, "GET title:1", "+QUEUED", "DEL title:2", "+QUEUED", "EXEC", cannotLoad,
			"HINCRBY stats:2 views 1", ":201", "SET title:3 mine", rig.OK, "DEL title:3", ":1")
		rig.Equal(r, r.redis.Ask("EXISTS stats:1"), ":0\r\n")

		metrics := s.Metrics()
		for _, line := range []string{`heatsink_origin_up{origin="shop"} 0`, "heatsink_load_writes_refused_total 3"} {
			if !strings.Contains(metrics, line+"\n") {
				r.Errorf("the metrics lack %s", line)
			}
		}
		shown := fmt.Sprint(s.Logs.All())
		for _, route := range []string{"events", "origins", "config", "rules", "status"} {
			body := s.TryAPI("GET /" + route).Body
			shown += body
		}
		rig.Equal(r, strings.Contains(shown, "shop is down") && strings.Contains(shown, `"load_failed"`), true)
		rig.Equal(r, strings.Contains(shown, origintest.Password), false)

		r.setDown(false)
		redistest.Eventually(r, "the write goes through", func() bool { return c.Do("HINCRBY", "stats:1", "views", "1")[0] == ':' })
		c.ExpectPipeline("HGET stats:1 views", rig.Bulk("201"))
	})
}

func TestALoadIsTakenOverFromASidecarThatIsKilled(t *testing.T) {
	r := onWeb(t)
	r.timeout = "1s"
	doomed, gate := rig.Spawn(r, r.redis.Addr, r.flags(persisted)...), r.web.hold("/stats/1")
	s := r.sidecar(persisted)
	redistest.Dial(r, doomed.Addr).Send("HGET", "stats:1", "views")
	gate.await()
	doomed.Kill()
	for _, reply := range r.crowd(100, []string{s.Addr}, "HINCRBY stats:1 views 1") {
		rig.Between(r, redistest.Number(r, reply), 201, 300)
	}
	rig.Equal(r, r.redis.Ask("HGET stats:1 views"), rig.Bulk("300"))
}

func TestALoadThatRacesAnUpdateAndADeleteLeavesNoOldValue(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	reader, writer := s.Dial(), r.sidecar(usual).Dial()
	race := func(id int, title string, application func(key string), want string) {
		r.Helper()
		key, gate := fmt.Sprint("title:", id), r.web.hold(fmt.Sprint("/title/", id))
		reader.Send("GET", key)
		gate.await()
		r.setTitle(id, title)
		application(key)
		gate.open()
		rig.Equal(r, reader.Read(), want)
		rig.Equal(r, r.redis.Ask("GET "+key), want)
	}
	r.fill(4)
	race(1, "new", func(key string) { r.redis.Ask("DEL " + key) }, rig.Bulk("new"))
	rig.Between(r, redistest.Number(r, r.redis.Ask("TTL title:1")), 3500, 3600)
	race(2, "", func(key string) { r.redis.Ask("DEL " + key) }, rig.Null)
	rig.Equal(r, s.Stats().Loads.Corrected, 2)

	// Through a sidecar the delete ends the load, so the old value is never stored.
	race(3, "new", func(key string) { writer.Do("DEL", key) }, rig.Bulk("new"))
	race(4, "new", func(key string) { r.redis.Ask("SET " + key + " mine") }, rig.Bulk("mine"))
	rig.Equal(r, s.Stats().Loads.Corrected, 2)
}

func TestARecheckNeverUndoesAWrite(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	load, recheck := r.web.hold("/title/1"), r.web.hold("/title/1")
	c.Send("GET", "title:1")
	load.await()
	r.setTitle(1, "new")
	load.open()
	recheck.await()
	r.redis.Ask("SET title:1 mine")
	recheck.open()
	rig.Equal(r, c.Read(), rig.Bulk("mine"))
	rig.Equal(r, r.redis.Ask("TTL title:1"), ":-1\r\n")
}

func TestUnderPersistRedisIsNeverOverwritten(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(persisted).Dial()
	gate := r.web.hold("/stats/1")
	c.Send("HINCRBY", "stats:1", "views", "1")
	gate.await()
	r.redis.Ask("HSET stats:1 views 500")
	gate.open()
	rig.Equal(r, c.Read(), ":501\r\n")
	c.ExpectPipeline("HGETALL stats:1", "*2\r\n")
	rig.Equal(r, r.queries(), 1)

	// A row that is newer than what absent_ttl remembers still gives its count.
	c.ExpectPipeline("HGET stats:9 views", rig.Null)
	r.setTitle(9, "new")
	c.ExpectPipeline("HGET stats:9 views", rig.Null, "HINCRBY stats:9 views 1", ":201")
}

func TestAWriteDoesNotRaceItsKeysExpiry(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	c.ExpectPipeline("HINCRBY stats:1 views 5", ":205", "PEXPIRE stats:1 90", ":1", "HINCRBY stats:1 views 1", ":201", "TTL stats:1", ":-1")
}

func TestAKeyThatExpiresWhileItsWriteWaitsBehindAnotherLoadIsLoaded(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	c, gate := s.Dial(), r.web.hold("/title/1")
	s.JoinLane(c)
	r.redis.Ask("SET title:2 old PX 500")
	c.SendRaw("GET title:1\r\nAPPEND title:2 !\r\n")
	gate.await()
	redistest.Eventually(r, "the key expires", func() bool { return r.redis.Ask("GET title:2") != rig.Bulk("old") })
	gate.open()
	rig.Equal(r, c.Read()+c.Read(), rig.Bulk("post 1")+":7\r\n")
}

func TestAStopDoesNotWaitForAnOriginThatHangs(t *testing.T) {
	r := onWeb(t)
	r.timeout = "1h"
	s, gate := r.sidecar(usual, "--drain-timeout", "50ms"), r.web.hold("/title/1")
	s.Dial().Send("APPEND", "title:1", "x")
	gate.await()
	stopped := make(chan struct{}, 1)
	go func() {
		s.Stop()
		stopped <- struct{}{}
	}()
	redistest.Eventually(r, "the sidecar stops", func() bool { return len(stopped) > 0 })
	rig.Equal(r, r.redis.Ask("EXISTS title:1"), ":0\r\n")
}

func TestAKeyThatGoesWhileItsCommandWaitsIsLoadedAgain(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()

	// It expires while another key of its transaction is loaded.
	c.ExpectPipeline("HINCRBY stats:1 views 1", ":201", "MULTI", rig.OK, "HINCRBY stats:1 views 1", "+QUEUED", "STRLEN title:1", "+QUEUED")
	other := r.web.hold("/title/1")
	c.Send("EXEC")
	other.await()
	r.redis.Ask("PEXPIRE stats:1 0")
	other.open()
	rig.Equal(r, c.Read(), "*2\r\n:201\r\n:6\r\n")

	// It is deleted during the second query of its own load.
	r.web.hold("/stats/2").open()
	recheck := r.web.hold("/stats/2")
	c.Send("HINCRBY", "stats:2", "views", "1")
	recheck.await()
	r.redis.Ask("DEL stats:2")
	recheck.open()
	rig.Equal(r, c.Read(), ":201\r\n")
}

func TestACommandIsRefusedIfItsKeyGoesAfterEveryLoad(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	for _, command := range []string{
		"HINCRBY stats:1 views 1", "HGET stats:1 views", "TTL stats:1", "HSCAN stats:1 0", "EXISTS stats:1 other", "GET title:1", "MGET other title:1", "EVAL x 1 title:1",
	} {
		kind := "stats"
		if strings.Contains(command, "title") {
			kind = "title"
		}
		var rechecks []*gate
		for range 3 {
			r.web.hold("/" + kind + "/1").open()
			rechecks = append(rechecks, r.web.hold("/"+kind+"/1"))
		}
		c.Send(strings.Fields(command)...)
		for _, recheck := range rechecks {
			recheck.await()
			r.redis.Ask("DEL " + kind + ":1")
			recheck.open()
		}
		rig.Equal(r, c.Read(), "-ERR heatsink cannot load this key: it expires or is deleted each time that it is loaded\r\n")
		rig.Equal(r, r.redis.Ask("EXISTS "+kind+":1"), ":0\r\n")
	}
}

func TestATransactionIsPreparedAfterTheOneBeforeItHasRun(t *testing.T) {
	r := onWeb(t)
	r.sidecar(usual).Dial().ExpectPipeline("HINCRBY stats:1 views 5", ":205",
		"MULTI", rig.OK, "DEL stats:1", "+QUEUED", "EXEC", "*1\r\n:1\r\n",
		"MULTI", rig.OK, "HINCRBY stats:1 views 1", "+QUEUED", "EXEC", "*1\r\n:201\r\n")
}

func TestADeleteAfterAReadInATransactionEndsAnAbsence(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(withAbsence).Dial()
	c.ExpectPipeline("GET title:9", rig.Bulk("NULL"))
	r.setTitle(9, "new")
	c.ExpectPipeline("MULTI", rig.OK, "EXISTS title:9", "+QUEUED", "DEL title:9", "+QUEUED", "EXEC", "*2", "GET title:9", rig.Bulk("new"))
}

func TestACachedNilDoesNotHideAKeyThatHasBeenLoaded(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, invalidate: false, max_age: 1m, threshold: 5}
  - {match: "stats:<id>", load: {STATS, as: hash}, invalidate: false, max_age: 1m, threshold: 5, stale_on_error: 1m}`)
	c := s.Dial()
	r.setDown(true)
	reads := map[string]string{"MGET title:1": "*1\r\n" + rig.Bulk("post 1"), "HGET stats:1 views": rig.Bulk("200")}
	for read := range reads {
		fills := s.Stats().Fills
		redistest.Eventually(r, "the nil is fetched for the cache", func() bool {
			c.ExpectPipeline(read, cannotLoad)
			return s.Stats().Fills > fills
		})
	}
	r.setDown(false)
	redistest.Eventually(r, "the origin is back", func() bool { return c.Do("GET", "title:2") == rig.Bulk("post 2") })
	for read, want := range reads {
		c.ExpectPipeline(read, want, read, want)
	}
}
