package origins

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// missingReads has reads of posts that exist, with what each gives for a missing key.
var missingReads = map[string]string{
	"GET title:1": rig.Null, "EXISTS title:1": ":0", "EXISTS title:1 title:2": ":0", "MGET other title:1": "*2\r\n" + rig.Null + rig.Null, "STRLEN title:1": ":0",
	"TTL title:1": ":-2", "TYPE title:1": "+none", "HGET stats:1 views": rig.Null, "HGETALL stats:1": "*0", "HSCAN stats:1 0": "*2\r\n$1\r\n0\r\n*0",
}

// expectNoMiss sends each of missingReads by every path, and expects this error.
func (r *shop) expectNoMiss(addr, failure string) {
	r.Helper()
	shared, own := redistest.Dial(r, addr), redistest.Dial(r, addr)
	own.ExpectPipeline("CLIENT TRACKING ON", rig.OK)
	for read := range missingReads {
		shared.ExpectPipeline(read, failure, "MULTI", rig.OK, read, "+QUEUED", "EXEC", failure)
		own.ExpectPipeline(read, failure)
	}
	shared.ExpectPipeline("WATCH title:1", rig.OK, "GET title:1", failure, "MULTI", rig.OK, "SET other 1", "+QUEUED", "EXEC", failure)
	if r.redis.Servers[0].AtLeast(7, 0) {
		shared.ExpectPipeline("EVAL_RO x 1 title:1", failure)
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
	s.Dial().ExpectPipeline("HGET stats:2 views", rig.Bulk("200"))
	for _, setting := range []string{"maxmemory", "min-replicas-to-write"} {
		r.redis.Ask("CONFIG SET " + setting + " 1")
		c := s.Dial()
		for read := range missingReads {
			c.ExpectPipeline(read, "-", "WATCH other", rig.OK, read, "-", "UNWATCH", rig.OK)
		}
		c.ExpectPipeline("HGET stats:2 editor", rig.Null, "TTL stats:2", ":-1", "MGET stats:2", "*1\r\n"+rig.Null)
		r.redis.Ask("CONFIG SET " + setting + " 0")
	}
}

func TestAReadFailsIfAnotherSidecarsLoadHangs(t *testing.T) {
	r := onWeb(t)
	r.timeout = "1ms"
	r.redis.Ask("SET " + beside("v1", "title:1") + " token")
	r.sidecar(usual).Dial().ExpectPipeline("GET title:1", "-ERR heatsink cannot load this key: another load")
}

func TestOnErrorMissGivesReadsAMissAndWritesTheError(t *testing.T) {
	r := onWeb(t)
	r.setDown(true)
	c := r.sidecar(`
  - {match: "title:<id>", load: {TITLE, on_error: miss}, absent_reply: "NULL"}
  - {match: "stats:<id>", load: {STATS, as: hash, on_error: miss}}
  - {match: "strict:<id>", load: {TITLE}}`).Dial()
	for read, miss := range missingReads {
		c.ExpectPipeline(read, miss, "MULTI", rig.OK, read, "+QUEUED", "EXEC", "*1\r\n"+miss)
	}
	c.ExpectPipeline("APPEND title:1 x", cannotLoad, "HINCRBY stats:1 views 1", cannotLoad, "MGET title:1 strict:1", cannotLoad)
}

func TestAReadDoesNotMissAtAReplicaThatLags(t *testing.T) {
	r := onWeb(t)
	r.redis.Ask("CONFIG SET repl-diskless-sync-delay 0")
	replica := redistest.StartReplica(r, r.redis.Servers[0])
	s := r.sidecar(`
  - {match: "title:<id>", load: {TITLE}, read_from: replica, cache: false}
  - {match: "plain", read_from: replica, cache: false}`)
	c := s.Dial()
	redistest.Eventually(r, "the replica is read", func() bool { return c.Do("GET", "plain") == rig.Null && replica.Calls("get") > 0 })
	rig.Equal(r, replica.Do("CLIENT", "PAUSE", "60000", "WRITE"), rig.OK) // it serves reads, and applies nothing
	c.ExpectPipeline("GET title:1", rig.Bulk("post 1"), "GET title:1", rig.Bulk("post 1"), "MGET title:1 title:2", "*2\r\n"+rig.Bulk("post 1")+rig.Bulk("post 2"))
}

func TestAKeyThatGoesWhileAReadWaitsForAnotherIsLoadedAgain(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	both := "*2\r\n" + rig.Bulk("post 1") + rig.Bulk("post 2")
	for read, want := range map[string]string{
		"MGET title:1 title:2": both, "EXISTS title:1 title:2": ":2\r\n", "MULTI,GET title:1,GET title:2,EXEC": both,
	} {
		c.ExpectPipeline("DEL title:2", ":", "GET title:1", rig.Bulk("post 1"))
		other := r.web.hold("/title/2")
		c.SendRaw(strings.ReplaceAll(read, ",", "\r\n") + "\r\n")
		other.await()
		r.redis.Ask("DEL title:1")
		other.open()
		for range strings.Count(read, ",") {
			c.Read()
		}
		rig.Equal(r, c.Read(), want)
	}
}

func TestAReadThatPassesDoesNotRaceItsKeysExpiry(t *testing.T) {
	r := onWeb(t)
	c := r.sidecar(usual).Dial()
	c.ExpectPipeline("SET title:1 old PX 90", rig.OK, "MULTI", rig.OK, "GET title:1", "+QUEUED", "EXEC", "*1\r\n"+rig.Bulk("post 1"))
}
