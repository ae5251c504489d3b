package origins

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func (r *rig) setDown(down bool) {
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
	onEach(t, func(r *rig) {
		if r.db != nil && r.db.Kind == origintest.SQLite {
			r.timeout = "200ms" // it is down by being locked
		}
		s := r.sidecar(persisted + withAbsence)
		c := s.Dial()
		r.eventually("a load", func() bool { return c.Do("HGET", "stats:2", "views") == bulk("200") })

		r.setDown(true)
		r.expect(c, "GET title:1", cannotLoad, "MGET title:1", cannotLoad, "HINCRBY stats:1 views 1", cannotLoad, "EVAL x 1 stats:1", cannotLoad,
			"MULTI", ok, "SET other 1", "+QUEUED", "HINCRBY stats:1 views 1", "+QUEUED", "EXEC", cannotLoad, "EXISTS other", ":0",
			"MULTI", ok, "GET title:1", "+QUEUED", "DEL title:2", "+QUEUED", "EXEC", cannotLoad,
			"HINCRBY stats:2 views 1", ":201", "SET title:3 mine", ok, "DEL title:3", ":1")
		equal(r, r.direct("EXISTS stats:1"), ":0\r\n")

		_, metrics := r.api("GET", s.AdminURL+"/metrics", "", nil)
		for _, line := range []string{`heatsink_origin_up{origin="shop"} 0`, "heatsink_load_writes_refused_total 3"} {
			if !strings.Contains(metrics, line+"\n") {
				r.Errorf("the metrics lack %s", line)
			}
		}
		shown := fmt.Sprint(s.Logs.All())
		for _, route := range []string{"events", "origins", "config", "rules", "status"} {
			_, body := r.api("GET", s.AdminURL+"/api/v1/"+route, "", nil)
			shown += body
		}
		equal(r, strings.Contains(shown, "shop is down") && strings.Contains(shown, `"load_failed"`), true)
		equal(r, strings.Contains(shown, origintest.Password), false)

		r.setDown(false)
		r.eventually("the write goes through", func() bool { return c.Do("HINCRBY", "stats:1", "views", "1")[0] == ':' })
		r.expect(c, "HGET stats:1 views", bulk("201"))
	})
}

func TestALoadIsTakenOverFromASidecarThatIsKilled(t *testing.T) {
	r := onWeb(t)
	r.timeout = "1s"
	doomed, gate := sidecartest.Spawn(r, r.upstream, r.flags(persisted)...), r.web.hold("/stats/1")
	s := r.sidecar(persisted)
	redistest.Dial(r, doomed.Addr).Send("HGET", "stats:1", "views")
	gate.await()
	doomed.Kill()
	for _, reply := range r.crowd(100, []string{s.Addr}, "HINCRBY stats:1 views 1") {
		between(r, r.number(reply), 201, 300)
	}
	equal(r, r.direct("HGET stats:1 views"), bulk("300"))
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
		equal(r, reader.Read(), want)
		equal(r, r.direct("GET "+key), want)
	}
	r.fill(4)
	race(1, "new", func(key string) { r.direct("DEL " + key) }, bulk("new"))
	between(r, r.number(r.direct("TTL title:1")), 3500, 3600)
	race(2, "", func(key string) { r.direct("DEL " + key) }, null)
	equal(r, s.Stats().Loads.Corrected, 2)

	// Through a sidecar the delete ends the load, so the old value is never stored.
	race(3, "new", func(key string) { writer.Do("DEL", key) }, bulk("new"))
	race(4, "new", func(key string) { r.direct("SET " + key + " mine") }, bulk("mine"))
	equal(r, s.Stats().Loads.Corrected, 2)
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
	r.direct("SET title:1 mine")
	recheck.open()
	equal(r, c.Read(), bulk("mine"))
	equal(r, r.direct("TTL title:1"), ":-1\r\n")
}

func TestUnderPersistRedisIsNeverOverwritten(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(persisted).Dial()
	gate := r.web.hold("/stats/1")
	c.Send("HINCRBY", "stats:1", "views", "1")
	gate.await()
	r.direct("HSET stats:1 views 500")
	gate.open()
	equal(r, c.Read(), ":501\r\n")
	r.expect(c, "HGETALL stats:1", "*2\r\n")
	equal(r, r.queries(), 1)

	// A row that is newer than what absent_ttl remembers still gives its count.
	r.expect(c, "HGET stats:9 views", null)
	r.setTitle(9, "new")
	r.expect(c, "HGET stats:9 views", null, "HINCRBY stats:9 views 1", ":201")
}

func TestAWriteDoesNotRaceItsKeysExpiry(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	r.expect(c, "HINCRBY stats:1 views 5", ":205", "PEXPIRE stats:1 90", ":1", "HINCRBY stats:1 views 1", ":201", "TTL stats:1", ":-1")
}

func TestAKeyThatExpiresWhileItsWriteWaitsBehindAnotherLoadIsLoaded(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	c, gate := s.Dial(), r.web.hold("/title/1")
	s.JoinLane(c)
	r.direct("SET title:2 old PX 500")
	c.SendRaw("GET title:1\r\nAPPEND title:2 !\r\n")
	gate.await()
	r.eventually("the key expires", func() bool { return r.direct("GET title:2") != bulk("old") })
	gate.open()
	equal(r, c.Read()+c.Read(), bulk("post 1")+":7\r\n")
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
	r.eventually("the sidecar stops", func() bool { return len(stopped) > 0 })
	equal(r, r.direct("EXISTS title:1"), ":0\r\n")
}

func TestAKeyThatGoesWhileItsCommandWaitsIsLoadedAgain(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()

	// It expires while another key of its transaction is loaded.
	r.expect(c, "HINCRBY stats:1 views 1", ":201", "MULTI", ok, "HINCRBY stats:1 views 1", "+QUEUED", "STRLEN title:1", "+QUEUED")
	other := r.web.hold("/title/1")
	c.Send("EXEC")
	other.await()
	r.direct("PEXPIRE stats:1 0")
	other.open()
	equal(r, c.Read(), "*2\r\n:201\r\n:6\r\n")

	// It is deleted during the second query of its own load.
	r.web.hold("/stats/2").open()
	recheck := r.web.hold("/stats/2")
	c.Send("HINCRBY", "stats:2", "views", "1")
	recheck.await()
	r.direct("DEL stats:2")
	recheck.open()
	equal(r, c.Read(), ":201\r\n")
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
			r.direct("DEL " + kind + ":1")
			recheck.open()
		}
		equal(r, c.Read(), "-ERR heatsink cannot load this key: it expires or is deleted each time that it is loaded\r\n")
		equal(r, r.direct("EXISTS "+kind+":1"), ":0\r\n")
	}
}

func TestATransactionIsPreparedAfterTheOneBeforeItHasRun(t *testing.T) {
	r := onWeb(t)
	r.expect(r.sidecar(usual).Dial(), "HINCRBY stats:1 views 5", ":205",
		"MULTI", ok, "DEL stats:1", "+QUEUED", "EXEC", "*1\r\n:1\r\n",
		"MULTI", ok, "HINCRBY stats:1 views 1", "+QUEUED", "EXEC", "*1\r\n:201\r\n")
}

func TestADeleteAfterAReadInATransactionEndsAnAbsence(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(withAbsence).Dial()
	r.expect(c, "GET title:9", bulk("NULL"))
	r.setTitle(9, "new")
	r.expect(c, "MULTI", ok, "EXISTS title:9", "+QUEUED", "DEL title:9", "+QUEUED", "EXEC", "*2", "GET title:9", bulk("new"))
}

func TestACachedNilDoesNotHideAKeyThatHasBeenLoaded(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, invalidate: false, max_age: 1m, threshold: 5}
  - {match: "stats:<id>", load: {STATS, as: hash}, invalidate: false, max_age: 1m, threshold: 5, stale_on_error: 1m}`)
	c := s.Dial()
	r.setDown(true)
	reads := map[string]string{"MGET title:1": "*1\r\n" + bulk("post 1"), "HGET stats:1 views": bulk("200")}
	for read := range reads {
		fills := s.Stats().Fills
		r.eventually("the nil is fetched for the cache", func() bool {
			r.expect(c, read, cannotLoad)
			return s.Stats().Fills > fills
		})
	}
	r.setDown(false)
	r.eventually("the origin is back", func() bool { return c.Do("GET", "title:2") == bulk("post 2") })
	for read, want := range reads {
		r.expect(c, read, want, read, want)
	}
}
