package cluster

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestTransactionsAndBlockingCommands(t *testing.T) {
	runAll(t, 0, []behaviour{
		{"a transaction runs where its first key is", transactionRunsWhereItsKeyIs},
		{"a transaction across slots runs nothing", transactionAcrossSlotsRunsNothing},
		{"WATCH sees a write on any node", watchSeesAWrite},
		{"what one node cannot answer aborts a transaction", refusedInsideMulti},
		{"after a refused MULTI commands run one by one", refusedMultiLeavesPlainCommands},
		{"a script writes a cached key", scriptWritesACachedKey},
		{"a blocked client is woken on any node", blockedClientIsWoken},
		{"an abandoned BLPOP swallows nothing", abandonedPopSwallowsNothing},
		{"CLIENT KILL ends a client that is blocked on any node", killEndsABlockedClient},
		{"a client that has stopped sending gets what is there", halfClosedClientGetsWhatIsThere},
		{"a transaction follows its slot", transactionFollowsItsSlot},
		{"a blocked client follows its slot", blockedClientFollowsItsSlot},
	})
}

func transactionRunsWhereItsKeyIs(r *rig) {
	c := r.client()
	for _, tag := range []string{"@a", "@b", "@c"} {
		r.expect(c, "MULTI", ok)
		for _, command := range []string{"ECHO first", "INCR " + tag, "MSET " + tag + ":x 1 " + tag + ":y 2"} {
			r.expect(c, command, queued)
		}
		r.expect(c, "EXEC", arrayOf(bulk("first"), integer(1), ok))
		r.send(c, "MULTI", "INCR "+tag, "DISCARD", "MULTI", "INCR "+tag, "EXEC", "GET "+tag)
		r.expectNext(c, ok, queued, ok, ok, queued, arrayOf(integer(2)), bulk("2"))

		r.run(c, "MULTI")
		r.expect(c, "GET", "-ERR wrong number of arguments") // before the node is chosen
		r.expect(c, "INCR "+tag, queued)
		r.expect(c, "EXEC", "-EXECABORT")
	}
}

func transactionAcrossSlotsRunsNothing(r *rig) {
	c := r.client()
	for _, other := range []string{"@b", "@d"} {
		r.send(c, "MULTI", "INCR @c", "INCR "+other, "EXEC")
		r.expectNext(c, ok, queued, queued, crossSlot)
		r.send(c, "MULTI", "MSET @c 1 "+other+" 2", "EXEC")
		r.expectNext(c, ok, crossSlot, "-EXECABORT")
		r.expect(c, "WATCH @c "+other, crossSlot)
		r.send(c, "WATCH @c", "WATCH "+other, "MULTI", "INCR "+other, "EXEC")
		r.expectNext(c, ok, crossSlot, ok, queued, crossSlot)
	}
	r.expect(c, "DBSIZE", integer(0))
}

func watchSeesAWrite(r *rig) {
	c := r.client()
	for i, key := range []string{"@a", "@b", "@c"} {
		r.run(c, "WATCH "+key, "GET @d", "CLIENT SETNAME watcher")
		r.run(r.primaries[i], "SET "+key+" 5")
		r.send(c, "MULTI", "INCR "+key, "EXEC", "WATCH "+key, "MULTI", "INCR "+key, "EXEC", "WATCH "+key, "UNWATCH")
		r.expectNext(c, ok, queued, aborted, ok, ok, queued, arrayOf(integer(6)), ok, ok)
		r.run(r.primaries[i], "SET "+key+" 7")
		r.send(c, "MULTI", "INCR "+key, "EXEC")
		r.expectNext(c, ok, queued, arrayOf(integer(8)))
	}
}

func refusedInsideMulti(r *rig) {
	c := r.client()
	for _, command := range []string{
		"KEYS *", "SCAN 0", "DBSIZE", "FLUSHALL", "SCRIPT FLUSH", "CONFIG SET maxmemory 0", "WAIT 0 0", "AUTH default x", "HELLO 3",
		"SELECT 0", "SUBSCRIBE c", "MONITOR", "CLIENT REPLY OFF", "CLIENT SETNAME x", "INFO", "ROLE", "CLUSTER SLOTS", "CLUSTER NODES",
	} {
		r.send(c, "MULTI", "INCR @c", command, "EXEC", "EXISTS @c")
		r.expectNext(c, ok, queued, "-ERR '", "-EXECABORT", integer(0))
	}
}

func refusedMultiLeavesPlainCommands(r *rig) {
	r.runEverywhere("ACL SETUSER u on >p ~* +@all -multi")
	c := r.client("AUTH u p")
	r.send(c, "MULTI", "INCR @b", "INCR @c", "DBSIZE", "EXEC")
	r.expectNext(c, "-NOPERM", integer(1), integer(1), integer(2), "-ERR EXEC without MULTI")
}

func scriptWritesACachedKey(r *rig) {
	c, reader := r.client(), r.client()
	for _, key := range []string{"@a", "@b", "@c"} {
		r.Heat(reader, r.args("GET "+key)...)
		r.expect(c, "EVAL `return redis.call('incr',KEYS[2])` 2 "+key+":other "+key, integer(1))
		r.expect(reader, "GET "+key, bulk("1"))
		r.Heat(c, r.args("GET "+key)...)
		r.send(c, "EVAL `return redis.call('incr',ARGV[1])` 1 "+key+":other "+key, "GET "+key)
		r.expectNext(c, integer(2), bulk("2"))
	}
}

func blockedClientIsWoken(r *rig) {
	worker, c := r.client(), r.client()
	for i, key := range []string{"@a", "@b", "@c"} {
		r.send(worker, "INCR @d", "BLPOP "+key+":none "+key+" 0", "INCR @d")
		r.expectNext(worker, integer(2*i+1))
		r.awaitBlocked(r.primaries[i], 1)
		r.expect(c, "GET @d", bulk(strconv.Itoa(2*i+1)))
		r.run(c, "RPUSH "+key+" job")
		r.expectNext(worker, array(r.name(key), "job"), integer(2*i+2))
		r.expect(worker, "BLPOP "+key+" 0.01", aborted)
	}
}

func abandonedPopSwallowsNothing(r *rig) {
	c := r.client()
	for i, key := range []string{"@a", "@b", "@c"} {
		for jobs, leave := range []func(*redistest.Conn){(*redistest.Conn).Close, (*redistest.Conn).CloseWrite} {
			worker, queue := r.client(), key+strconv.Itoa(jobs)
			r.send(worker, "BLPOP "+queue+" 0", "DEL "+queue)
			r.awaitBlocked(r.primaries[i], 1)
			leave(worker)
			r.awaitBlocked(r.primaries[i], 0)
			r.run(c, "RPUSH "+queue+" job")
			r.expect(c, "LLEN "+queue, integer(1))
		}
	}
}

func killEndsABlockedClient(r *rig) {
	for i, key := range []string{"@a", "@b", "@c"} {
		worker := r.client()
		id := strings.Trim(r.do(worker, "CLIENT ID"), ":\r\n")
		r.send(worker, "BLPOP "+key+" 0")
		r.awaitBlocked(r.primaries[i], 1)
		r.expect(r.client(), "CLIENT KILL ID "+id, integer(1))
		worker.ExpectClosed()
		r.awaitBlocked(r.primaries[i], 0)
	}
}

// The node is frozen until the sidecar has had ample time to see the client leave.
func halfClosedClientGetsWhatIsThere(r *rig) {
	r.run(r.primaries[2], "RPUSH @c first second")
	c, other := r.client("HELLO 2"), r.client("PING")
	r.freeze(r.primaries[2])
	r.send(c, "BLPOP @c 0", "BLPOP @c 0", "INCR @b", "BLPOP @c 0", "INCR @b")
	c.CloseWrite()
	r.do(other, "BLPOP @a 0.1")
	r.primaries[2].Thaw()
	r.expectNext(c, array(r.name("@c"), "first"), array(r.name("@c"), "second"), integer(1))
	c.ExpectClosed()
	r.expect(other, "GET @b", bulk("1"))
}

func transactionFollowsItsSlot(r *rig) {
	open, watching := r.client("MULTI", "INCR @c"), r.client("WATCH @c:watched")
	r.moveSlot("@c", r.primaries[1])
	r.expect(open, "INCR @c", queued)
	r.expect(open, "EXEC", arrayOf(integer(1), integer(2)))
	r.send(watching, "MULTI", "INCR @c", "EXEC", "GET @c")
	r.expectNext(watching, ok, queued, aborted, bulk("2"))
}

func blockedClientFollowsItsSlot(r *rig) {
	worker := r.client()
	r.send(worker, "BLPOP @c 0")
	r.awaitBlocked(r.primaries[2], 1)
	r.moveSlot("@c", r.primaries[1])
	r.awaitBlocked(r.primaries[1], 1)
	r.run(r.client(), "RPUSH @c job")
	if got := worker.Read(); !strings.HasSuffix(got, bulk("job")) {
		r.t.Fatalf("got %q", got)
	}
}
