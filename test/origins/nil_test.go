package origins

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// missingReads has reads of posts that exist, with what each gives for a missing key.
var missingReads = map[string]string{
	"GET title:1": null, "EXISTS title:1": ":0", "EXISTS title:1 title:2": ":0", "MGET other title:1": "*2\r\n" + null + null, "STRLEN title:1": ":0",
	"TTL title:1": ":-2", "TYPE title:1": "+none", "HGET stats:1 views": null, "HGETALL stats:1": "*0", "HSCAN stats:1 0": "*2\r\n$1\r\n0\r\n*0",
}

// expectNoMiss sends each of missingReads by every path, and expects this error.
func (r *rig) expectNoMiss(addr, failure string) {
	r.Helper()
	shared, own := redistest.Dial(r, addr), redistest.Dial(r, addr)
	r.expect(own, "CLIENT TRACKING ON", ok)
	for read := range missingReads {
		r.expect(shared, read, failure, "MULTI", ok, read, "+QUEUED", "EXEC", failure)
		r.expect(own, read, failure)
	}
	r.expect(shared, "WATCH title:1", ok, "GET title:1", failure, "MULTI", ok, "SET other 1", "+QUEUED", "EXEC", failure)
	if r.redis.AtLeast(7, 0) {
		r.expect(shared, "EVAL_RO x 1 title:1", failure)
	}
}

func TestNoReadMissesWhileTheOriginFails(t *testing.T) {
	r := onWeb(t)
	r.setDown(true)
	for _, more := range []string{"merge: true", "merge: false", "stale_on_error: 1m", "read_from: replica", "split: 4", "refresh: {mode: extend, before: 1s, ttl: 1h}"} {
		r.expectNoMiss(r.sidecar(strings.ReplaceAll(usual, "}}", "}, "+more+"}")).Addr, cannotLoad)
	}
	r.expectNoMiss(r.sidecar(usual, "--observe").Addr, cannotLoad)
}

func TestNoReadMissesWhileRedisRefusesWrites(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	r.expect(s.Dial(), "HGET stats:2 views", bulk("200"))
	for _, setting := range []string{"maxmemory", "min-replicas-to-write"} {
		r.direct("CONFIG SET " + setting + " 1")
		c := s.Dial()
		for read := range missingReads {
			r.expect(c, read, "-", "WATCH other", ok, read, "-", "UNWATCH", ok)
		}
		r.expect(c, "HGET stats:2 editor", null, "TTL stats:2", ":-1", "MGET stats:2", "*1\r\n"+null)
		r.direct("CONFIG SET " + setting + " 0")
	}
}

func TestAReadFailsIfAnotherSidecarsLoadHangs(t *testing.T) {
	r := onWeb(t)
	r.timeout = "1ms"
	r.direct("SET " + beside("v1", "title:1") + " token")
	r.expect(r.sidecar(usual).Dial(), "GET title:1", "-ERR heatsink cannot load this key: another load")
}

func TestOnErrorMissGivesReadsAMissAndWritesTheError(t *testing.T) {
	r := onWeb(t)
	r.setDown(true)
	c := r.sidecar(`
  - {match: "title:<id>", load: {TITLE, on_error: miss}, absent_reply: "NULL"}
  - {match: "stats:<id>", load: {STATS, as: hash, on_error: miss}}
  - {match: "strict:<id>", load: {TITLE}}`).Dial()
	for read, miss := range missingReads {
		r.expect(c, read, miss, "MULTI", ok, read, "+QUEUED", "EXEC", "*1\r\n"+miss)
	}
	r.expect(c, "APPEND title:1 x", cannotLoad, "HINCRBY stats:1 views 1", cannotLoad, "MGET title:1 strict:1", cannotLoad)
}

func TestAReadDoesNotMissAtAReplicaThatLags(t *testing.T) {
	r := onWeb(t)
	r.direct("CONFIG SET repl-diskless-sync-delay 0")
	replica := redistest.StartReplica(r, r.redis)
	s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, read_from: replica, cache: false}
  - {match: "plain", read_from: replica, cache: false}`)
	c := s.Dial()
	r.eventually("the replica is read", func() bool { return c.Do("GET", "plain") == null && replica.Calls("get") > 0 })
	equal(r, replica.Do("CLIENT", "PAUSE", "60000", "WRITE"), ok) // it serves reads, and applies nothing
	r.expect(c, "GET title:1", bulk("post 1"), "GET title:1", bulk("post 1"), "MGET title:1 title:2", "*2\r\n"+bulk("post 1")+bulk("post 2"))
}

func TestAKeyThatGoesWhileAReadWaitsForAnotherIsLoadedAgain(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	both := "*2\r\n" + bulk("post 1") + bulk("post 2")
	for read, want := range map[string]string{
		"MGET title:1 title:2": both, "EXISTS title:1 title:2": ":2\r\n", "MULTI,GET title:1,GET title:2,EXEC": both,
	} {
		r.expect(c, "DEL title:2", ":", "GET title:1", bulk("post 1"))
		other := r.web.hold("/title/2")
		c.SendRaw(strings.ReplaceAll(read, ",", "\r\n") + "\r\n")
		other.await()
		r.direct("DEL title:1")
		other.open()
		for range strings.Count(read, ",") {
			c.Read()
		}
		equal(r, c.Read(), want)
	}
}

func TestAReadThatPassesDoesNotRaceItsKeysExpiry(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	r.expect(c, "SET title:1 old PX 90", ok, "MULTI", ok, "GET title:1", "+QUEUED", "EXEC", "*1\r\n"+bulk("post 1"))
}
