package cluster

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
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

func sixCommandsSpanSlots(r *routed) {
	r.onBothPaths(func(c *redistest.Conn) {
		r.expect(c, "MSET @c 3 @a 0 @b 2 @a 1 @d 4", rig.OK)
		for i, key := range []string{"@a", "@b", "@c"} {
			r.expect(r.primaries[i], "GET "+key, rig.Bulk(strconv.Itoa(i+1)))
		}
		r.run(c, "RPUSH @b:list x")
		r.expect(c, "MGET @d @a:none @b @b:list @a @d", rig.Array(rig.Bulk("4"), rig.Null, rig.Bulk("2"), rig.Null, rig.Bulk("1"), rig.Bulk("4")))
		r.expect(c, "EXISTS @a @b @a @c:none", rig.Integer(3))
		r.expect(c, "TOUCH @a @b @c @c:none", rig.Integer(3))
		r.expect(c, "MSET @a 9 @b", r.do(r.primaries[0], "MSET @a 9 @b"))
		r.expect(c, "GET @a", rig.Bulk("1"))
		r.expect(c, "DEL @a @b @a @c:none", rig.Integer(2))
		r.expect(c, "UNLINK @a @b:list @c @d", rig.Integer(3))
		r.expectEverywhere("DBSIZE", rig.Integer(0))
		r.run(c, "HELLO 3", "SET @b 2")
		r.expect(c, "MGET @a @b", rig.Array("_\r\n", rig.Bulk("2")))
	})
}

func longMGETKeepsItsOrder(r *routed) {
	r.onBothPaths(func(c *redistest.Conn) {
		mset, mget, values := []string{"MSET"}, []string{"MGET"}, []string(nil)
		for i := range 2000 {
			n := strconv.Itoa(i)
			mset, mget, values = append(mset, "k"+n, n), append(mget, "k"+n), append(values, n)
		}
		c.SendRaw(redistest.Encode(mset...) + redistest.Encode(mget...))
		c.ExpectNext(rig.OK, redistest.Encode(values...))
	})
}

func writeAcrossSlotsEndsWhatIsCached(r *routed) {
	reader := r.client()
	r.onBothPaths(func(c *redistest.Conn) {
		for _, step := range []struct{ write, want string }{
			{"MSET @a 1 @b 2 @c 3", redistest.Encode("1", "2", "3")},
			{"DEL @a @c", rig.Array(rig.Null, rig.Bulk("2"), rig.Null)},
			{"UNLINK @a @b", rig.Array(rig.Null, rig.Null, rig.Null)},
		} {
			r.Heat(reader, r.args("MGET @a @b @c")...)
			r.run(c, step.write)
			r.expect(reader, "MGET @a @b @c", step.want)
		}
	})
}

func pipelineKeepsOrderOnEachKey(r *routed) {
	r.onBothPaths(func(c *redistest.Conn) {
		for range 50 {
			r.send(c, "MSET @a 1 @b 5", "INCR @b", "INCR @a", "MGET @b @a", "DBSIZE", "DEL @a @b", "EXISTS @a @b")
		}
		for range 50 {
			c.ExpectNext(rig.OK, rig.Integer(6), rig.Integer(2), redistest.Encode("6", "2"), rig.Integer(2), rig.Integer(2), rig.Integer(0))
		}
	})
}

func otherCommandsGetCrossSlot(r *routed) {
	r.onBothPaths(func(c *redistest.Conn) {
		r.run(c, "SET @c 1")
		for _, command := range []string{
			"RENAME @c @b", "RENAME @c @d", "MSETNX @a 1 @b 2", "SUNION @b @c", "PFCOUNT @b:h @c:h", "ZUNIONSTORE @b 1 @c",
			"EVAL `return 1` 2 @b @c", "BLPOP @b @c 0", "BLMOVE @b @c LEFT LEFT 0", "XREAD BLOCK 0 STREAMS @b @c 0 0",
		} {
			r.expect(c, command, crossSlot)
		}
		r.expect(c, "DBSIZE", rig.Integer(1))
		r.expect(c, "RENAME @c @c:new", rig.OK)
	})
}

func keyspaceCoversAllPrimaries(r *routed) {
	r.onBothPaths(func(c *redistest.Conn) {
		r.expect(c, "KEYS *", redistest.Encode())
		r.expect(c, "RANDOMKEY", rig.Null)
		r.run(c, "SET @c 1")
		for range 10 {
			r.expect(c, "RANDOMKEY", rig.Bulk(r.name("@c")))
		}
		r.run(c, "MSET @a:x 1 @b:x 1 @b 1")
		r.expect(c, "DBSIZE", rig.Integer(4))
		r.expectSet("KEYS", redistest.Bulks(r.do(c, "KEYS *:x")), r.args("@a:x @b:x"))
		r.expect(c, "KEYS", "-ERR wrong number of arguments")
		seen := map[string]bool{}
		r.Eventually("RANDOMKEY to find each key", func() bool {
			seen[r.do(c, "RANDOMKEY")] = true
			return len(seen) == 4
		})
	})
}

func (r *routed) fill(c *redistest.Conn) (keys []string) {
	for i := range 200 {
		keys = append(keys, "k"+strconv.Itoa(i))
		r.run(c, "SET "+keys[i]+" v")
	}
	return keys
}

// scan follows a cursor to its end.
func (r *routed) scan(c *redistest.Conn, command, options string) (keys []string) {
	r.T.Helper()
	for cursor := "0"; ; {
		reply := r.do(c, command+" "+cursor+" "+options)
		if reply[0] != '*' {
			r.T.Fatalf("%s %s: %q", command, cursor, reply)
		}
		values := redistest.Bulks(reply)
		if cursor, keys = values[0], append(keys, values[1:]...); cursor == "0" {
			return keys
		}
	}
}

func scanVisitsEveryKeyOnce(r *routed) {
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

func clusterScanIsNotRedirected(r *routed) {
	r.onBothPaths(func(c *redistest.Conn) {
		if direct := r.do(r.primaries[0], "CLUSTERSCAN 0"); strings.HasPrefix(direct, "-ERR unknown command") {
			r.expect(c, "CLUSTERSCAN 0", direct)
			return
		}
		keys := r.fill(c)
		r.expectSet("all", r.scan(c, "CLUSTERSCAN", "COUNT 100"), keys)
	})
}

func flushEmptiesAll(r *routed) {
	c, reader := r.client(), r.client()
	for _, flush := range []string{"FLUSHALL", "FLUSHDB", "FLUSHALL ASYNC"} {
		r.run(c, "MSET @a 1 @b 2 @c 3")
		r.Heat(reader, r.args("GET @c")...)
		r.expect(c, flush, rig.OK)
		r.expect(reader, "GET @c", rig.Null)
		r.expectEverywhere("DBSIZE", rig.Integer(0))
	}
}

func scriptsAreEverywhere(r *routed) {
	c := r.client()
	sha := redistest.Bulks(r.do(c, "SCRIPT LOAD `return redis.call('incr',KEYS[1])`"))[0]
	for _, key := range []string{"@a", "@b", "@c"} {
		r.expect(c, "EVALSHA "+sha+" 1 "+key, rig.Integer(1))
	}
	onOne := redistest.Bulks(r.do(r.primaries[0], "SCRIPT LOAD `return 1`"))[0]
	r.expect(c, "SCRIPT EXISTS "+sha+" "+onOne, rig.Array(rig.Integer(1), rig.Integer(0)))
	r.expect(c, "SCRIPT KILL", "-NOTBUSY")
	r.expect(c, "SCRIPT FLUSH", rig.OK)
	r.expectEverywhere("SCRIPT EXISTS "+sha, rig.Array(rig.Integer(0)))
	r.expect(c, "EVALSHA "+sha+" 1 @c", "-NOSCRIPT")
}

const loadLibrary = "FUNCTION LOAD `#!lua name=lib\nredis.register_function('up', function(k) return redis.call('incr',k[1]) end)`"

func functionsAreEverywhere(r *routed) {
	c := r.client()
	if !r.atLeast7() {
		r.expect(c, loadLibrary, "-ERR unknown command")
		return
	}
	for i, remove := range []string{"FUNCTION DELETE lib", "FUNCTION FLUSH"} {
		r.expect(c, loadLibrary, rig.Bulk("lib"))
		for _, key := range []string{"@a", "@b", "@c"} {
			r.expect(c, "FCALL up 1 "+key, rig.Integer(i+1))
		}
		r.expect(c, remove, rig.OK)
		r.expectEverywhere("FUNCTION LIST", redistest.Encode())
	}
}

func configSetReachesAll(r *routed) {
	c := r.client()
	r.expect(c, "CONFIG SET slowlog-max-len 77", rig.OK)
	r.expectEverywhere("CONFIG GET slowlog-max-len", redistest.Encode("slowlog-max-len", "77"))
	r.expect(c, "CONFIG SET slowlog-max-len many", "-ERR")
}

func firstErrorIsTheReply(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~* +@all")
	r.run(r.primaries[1], "ACL SETUSER u -dbsize -keys -flushall -mset")
	c := r.client("AUTH u p")
	for _, command := range []string{"DBSIZE", "KEYS *", "FLUSHALL", "MSET @a 1 @b 2"} {
		r.expect(c, command, "-NOPERM")
	}
	r.expect(c, "MGET @a @b", rig.Array(rig.Bulk("1"), rig.Null)) // it is not atomic
}

func keylessCommandsGoToOnePrimary(r *routed) {
	r.onBothPaths(func(c *redistest.Conn) { r.run(c, "GET @c", "PUBLISH news x", "CONFIG GET maxmemory") })
	for i, want := range []int{2, 0, 0} {
		if got := r.primaries[i].Calls("publish"); got != want {
			r.T.Errorf("primary %d ran PUBLISH %d times, want %d", i, got, want)
		}
	}
}
