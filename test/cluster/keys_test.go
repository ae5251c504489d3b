package cluster

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestCommandsAcrossSlots(t *testing.T) {
	runAll(t, 0, []behaviour{
		{"six commands span slots", sixCommandsSpanSlots},
		{"a long MGET keeps its order", longMGETKeepsItsOrder},
		{"a write across slots ends what is cached", writeAcrossSlotsEndsWhatIsCached},
		{"a pipeline keeps its order on each key", pipelineKeepsOrderOnEachKey},
		{"other commands get CROSSSLOT", otherCommandsGetCrossSlot},
		{"KEYS, DBSIZE and RANDOMKEY see all primaries", keyspaceCoversAllPrimaries},
		{"SCAN visits every key once", scanVisitsEveryKeyOnce},
		{"CLUSTERSCAN is not redirected", clusterScanIsNotRedirected},
		{"a flush empties all primaries and the cache", flushEmptiesAll},
		{"scripts are loaded and flushed everywhere", scriptsAreEverywhere},
		{"functions are loaded and deleted everywhere", functionsAreEverywhere},
		{"CONFIG SET reaches all primaries", configSetReachesAll},
		{"the first error is the reply", firstErrorIsTheReply},
		{"commands without keys go to one primary", keylessCommandsGoToOnePrimary},
	})
}

func sixCommandsSpanSlots(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) {
		r.expect(c, "MSET @c 3 @a 0 @b 2 @a 1 @d 4", ok)
		for i, key := range []string{"@a", "@b", "@c"} {
			r.expect(r.primaries[i], "GET "+key, bulk(strconv.Itoa(i+1)))
		}
		r.run(c, "RPUSH @b:list x")
		r.expect(c, "MGET @d @a:none @b @b:list @a @d", arrayOf(bulk("4"), null, bulk("2"), null, bulk("1"), bulk("4")))
		r.expect(c, "EXISTS @a @b @a @c:none", integer(3))
		r.expect(c, "TOUCH @a @b @c @c:none", integer(3))
		r.expect(c, "MSET @a 9 @b", r.do(r.primaries[0], "MSET @a 9 @b"))
		r.expect(c, "GET @a", bulk("1"))
		r.expect(c, "DEL @a @b @a @c:none", integer(2))
		r.expect(c, "UNLINK @a @b:list @c @d", integer(3))
		r.expectEverywhere("DBSIZE", integer(0))
		r.run(c, "HELLO 3", "SET @b 2")
		r.expect(c, "MGET @a @b", arrayOf("_\r\n", bulk("2")))
	})
}

func longMGETKeepsItsOrder(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) {
		mset, mget, values := []string{"MSET"}, []string{"MGET"}, []string(nil)
		for i := range 2000 {
			n := strconv.Itoa(i)
			mset, mget, values = append(mset, "k"+n, n), append(mget, "k"+n), append(values, n)
		}
		c.SendRaw(array(mset...) + array(mget...))
		r.expectNext(c, ok, array(values...))
	})
}

func writeAcrossSlotsEndsWhatIsCached(r *rig) {
	reader := r.client()
	r.onBothPaths(func(c *redistest.Conn) {
		for _, step := range []struct{ write, want string }{
			{"MSET @a 1 @b 2 @c 3", array("1", "2", "3")},
			{"DEL @a @c", arrayOf(null, bulk("2"), null)},
			{"UNLINK @a @b", arrayOf(null, null, null)},
		} {
			r.Heat(reader, r.args("MGET @a @b @c")...)
			r.run(c, step.write)
			r.expect(reader, "MGET @a @b @c", step.want)
		}
	})
}

func pipelineKeepsOrderOnEachKey(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) {
		for range 50 {
			r.send(c, "MSET @a 1 @b 5", "INCR @b", "INCR @a", "MGET @b @a", "DBSIZE", "DEL @a @b", "EXISTS @a @b")
		}
		for range 50 {
			r.expectNext(c, ok, integer(6), integer(2), array("6", "2"), integer(2), integer(2), integer(0))
		}
	})
}

func otherCommandsGetCrossSlot(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) {
		r.run(c, "SET @c 1")
		for _, command := range []string{
			"RENAME @c @b", "RENAME @c @d", "MSETNX @a 1 @b 2", "SUNION @b @c", "PFCOUNT @b:h @c:h", "ZUNIONSTORE @b 1 @c",
			"EVAL `return 1` 2 @b @c", "BLPOP @b @c 0", "BLMOVE @b @c LEFT LEFT 0", "XREAD BLOCK 0 STREAMS @b @c 0 0",
		} {
			r.expect(c, command, crossSlot)
		}
		r.expect(c, "DBSIZE", integer(1))
		r.expect(c, "RENAME @c @c:new", ok)
	})
}

func keyspaceCoversAllPrimaries(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) {
		r.expect(c, "KEYS *", array())
		r.expect(c, "RANDOMKEY", null)
		r.run(c, "SET @c 1")
		for range 10 {
			r.expect(c, "RANDOMKEY", bulk(r.name("@c")))
		}
		r.run(c, "MSET @a:x 1 @b:x 1 @b 1")
		r.expect(c, "DBSIZE", integer(4))
		r.expectSet("KEYS", bulks(r.do(c, "KEYS *:x")), r.args("@a:x @b:x"))
		r.expect(c, "KEYS", "-ERR wrong number of arguments")
		seen := map[string]bool{}
		r.eventually("RANDOMKEY to find each key", func() bool {
			seen[r.do(c, "RANDOMKEY")] = true
			return len(seen) == 4
		})
	})
}

func (r *rig) fill(c *redistest.Conn) (keys []string) {
	for i := range 200 {
		keys = append(keys, "k"+strconv.Itoa(i))
		r.run(c, "SET "+keys[i]+" v")
	}
	return keys
}

// scan follows a cursor to its end.
func (r *rig) scan(c *redistest.Conn, command, options string) (keys []string) {
	r.t.Helper()
	for cursor := "0"; ; {
		reply := r.do(c, command+" "+cursor+" "+options)
		if reply[0] != '*' {
			r.t.Fatalf("%s %s: %q", command, cursor, reply)
		}
		values := bulks(reply)
		if cursor, keys = values[0], append(keys, values[1:]...); cursor == "0" {
			return keys
		}
	}
}

func scanVisitsEveryKeyOnce(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) {
		r.expectSet("an empty cluster", r.scan(c, "SCAN", ""), nil)
		keys := r.fill(c)
		r.expectSet("all", r.scan(c, "SCAN", "COUNT 7"), keys)
		r.run(c, "RPUSH @b:l x", "RPUSH @c:l x")
		r.expectSet("MATCH", r.scan(c, "SCAN", "MATCH k?"), keys[:10])
		r.expectSet("TYPE", r.scan(c, "SCAN", "TYPE list"), r.args("@b:l @c:l"))
		r.expect(c, "SCAN x", "-ERR invalid cursor")
		r.expect(c, "SCAN 1 COUNT 0", "-ERR syntax error")
		r.expect(c, "SCAN", "-ERR wrong number of arguments")
	})
}

func clusterScanIsNotRedirected(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) {
		if direct := r.do(r.primaries[0], "CLUSTERSCAN 0"); strings.HasPrefix(direct, "-ERR unknown command") {
			r.expect(c, "CLUSTERSCAN 0", direct)
			return
		}
		keys := r.fill(c)
		r.expectSet("all", r.scan(c, "CLUSTERSCAN", "COUNT 100"), keys)
	})
}

func flushEmptiesAll(r *rig) {
	c, reader := r.client(), r.client()
	for _, flush := range []string{"FLUSHALL", "FLUSHDB", "FLUSHALL ASYNC"} {
		r.run(c, "MSET @a 1 @b 2 @c 3")
		r.Heat(reader, r.args("GET @c")...)
		r.expect(c, flush, ok)
		r.expect(reader, "GET @c", null)
		r.expectEverywhere("DBSIZE", integer(0))
	}
}

func scriptsAreEverywhere(r *rig) {
	c := r.client()
	sha := bulks(r.do(c, "SCRIPT LOAD `return redis.call('incr',KEYS[1])`"))[0]
	for _, key := range []string{"@a", "@b", "@c"} {
		r.expect(c, "EVALSHA "+sha+" 1 "+key, integer(1))
	}
	onOne := bulks(r.do(r.primaries[0], "SCRIPT LOAD `return 1`"))[0]
	r.expect(c, "SCRIPT EXISTS "+sha+" "+onOne, arrayOf(integer(1), integer(0)))
	r.expect(c, "SCRIPT KILL", "-NOTBUSY")
	r.expect(c, "SCRIPT FLUSH", ok)
	r.expectEverywhere("SCRIPT EXISTS "+sha, arrayOf(integer(0)))
	r.expect(c, "EVALSHA "+sha+" 1 @c", "-NOSCRIPT")
}

const loadLibrary = "FUNCTION LOAD `#!lua name=lib\nredis.register_function('up', function(k) return redis.call('incr',k[1]) end)`"

func functionsAreEverywhere(r *rig) {
	c := r.client()
	if !r.atLeast7() {
		r.expect(c, loadLibrary, "-ERR unknown command")
		return
	}
	for i, remove := range []string{"FUNCTION DELETE lib", "FUNCTION FLUSH"} {
		r.expect(c, loadLibrary, bulk("lib"))
		for _, key := range []string{"@a", "@b", "@c"} {
			r.expect(c, "FCALL up 1 "+key, integer(i+1))
		}
		r.expect(c, remove, ok)
		r.expectEverywhere("FUNCTION LIST", array())
	}
}

func configSetReachesAll(r *rig) {
	c := r.client()
	r.expect(c, "CONFIG SET slowlog-max-len 77", ok)
	r.expectEverywhere("CONFIG GET slowlog-max-len", array("slowlog-max-len", "77"))
	r.expect(c, "CONFIG SET slowlog-max-len many", "-ERR")
}

func firstErrorIsTheReply(r *rig) {
	r.runEverywhere("ACL SETUSER u on >p ~* +@all")
	r.run(r.primaries[1], "ACL SETUSER u -dbsize -keys -flushall -mset")
	c := r.client("AUTH u p")
	for _, command := range []string{"DBSIZE", "KEYS *", "FLUSHALL", "MSET @a 1 @b 2"} {
		r.expect(c, command, "-NOPERM")
	}
	r.expect(c, "MGET @a @b", arrayOf(bulk("1"), null)) // it is not atomic
}

func keylessCommandsGoToOnePrimary(r *rig) {
	r.onBothPaths(func(c *redistest.Conn) { r.run(c, "GET @c", "PUBLISH news x", "CONFIG GET maxmemory") })
	for i, want := range []int{2, 0, 0} {
		if got := r.primaries[i].Calls("publish"); got != want {
			r.t.Errorf("primary %d ran PUBLISH %d times, want %d", i, got, want)
		}
	}
}
