package cluster

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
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

func transactionRunsWhereItsKeyIs(r *routed) {
	c := r.client()
	for _, tag := range []string{"@a", "@b", "@c"} {
		r.expect(c, "MULTI", rig.OK)
		for _, command := range []string{"ECHO first", "INCR " + tag, "MSET " + tag + ":x 1 " + tag + ":y 2"} {
			r.expect(c, command, rig.Queued)
		}
		r.expect(c, "EXEC", rig.Array(rig.Bulk("first"), rig.Integer(1), rig.OK))
		r.send(c, "MULTI", "INCR "+tag, "DISCARD", "MULTI", "INCR "+tag, "EXEC", "GET "+tag)
		c.ExpectNext(rig.OK, rig.Queued, rig.OK, rig.OK, rig.Queued, rig.Array(rig.Integer(2)), rig.Bulk("2"))

		r.run(c, "MULTI")
		r.expect(c, "GET", "-ERR wrong number of arguments") // before the node is chosen
		r.expect(c, "INCR "+tag, rig.Queued)
		r.expect(c, "EXEC", "-EXECABORT")
	}
}

func transactionAcrossSlotsRunsNothing(r *routed) {
	c := r.client()
	for _, other := range []string{"@b", "@d"} {
		r.send(c, "MULTI", "INCR @c", "INCR "+other, "EXEC")
		c.ExpectNext(rig.OK, rig.Queued, rig.Queued, crossSlot)
		r.send(c, "MULTI", "MSET @c 1 "+other+" 2", "EXEC")
		c.ExpectNext(rig.OK, crossSlot, "-EXECABORT")
		r.expect(c, "WATCH @c "+other, crossSlot)
		r.send(c, "WATCH @c", "WATCH "+other, "MULTI", "INCR "+other, "EXEC")
		c.ExpectNext(rig.OK, crossSlot, rig.OK, rig.Queued, crossSlot)
	}
	r.expect(c, "DBSIZE", rig.Integer(0))
}

func watchSeesAWrite(r *routed) {
	c := r.client()
	for i, key := range []string{"@a", "@b", "@c"} {
		r.run(c, "WATCH "+key, "GET @d", "CLIENT SETNAME watcher")
		r.run(r.primaries[i], "SET "+key+" 5")
		r.send(c, "MULTI", "INCR "+key, "EXEC", "WATCH "+key, "MULTI", "INCR "+key, "EXEC", "WATCH "+key, "UNWATCH")
		c.ExpectNext(rig.OK, rig.Queued, aborted, rig.OK, rig.OK, rig.Queued, rig.Array(rig.Integer(6)), rig.OK, rig.OK)
		r.run(r.primaries[i], "SET "+key+" 7")
		r.send(c, "MULTI", "INCR "+key, "EXEC")
		c.ExpectNext(rig.OK, rig.Queued, rig.Array(rig.Integer(8)))
	}
}

func refusedInsideMulti(r *routed) {
	c := r.client()
	for _, command := range []string{
		"KEYS *", "SCAN 0", "DBSIZE", "FLUSHALL", "SCRIPT FLUSH", "CONFIG SET maxmemory 0", "WAIT 0 0", "AUTH default x", "HELLO 3",
		"SELECT 0", "SUBSCRIBE c", "MONITOR", "CLIENT REPLY OFF", "CLIENT SETNAME x", "INFO", "ROLE", "CLUSTER SLOTS", "CLUSTER NODES",
	} {
		r.send(c, "MULTI", "INCR @c", command, "EXEC", "EXISTS @c")
		c.ExpectNext(rig.OK, rig.Queued, "-ERR '", "-EXECABORT", rig.Integer(0))
	}
}

func refusedMultiLeavesPlainCommands(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~* +@all -multi")
	c := r.client("AUTH u p")
	r.send(c, "MULTI", "INCR @b", "INCR @c", "DBSIZE", "EXEC")
	c.ExpectNext("-NOPERM", rig.Integer(1), rig.Integer(1), rig.Integer(2), "-ERR EXEC without MULTI")
}

func scriptWritesACachedKey(r *routed) {
	c, reader := r.client(), r.client()
	for _, key := range []string{"@a", "@b", "@c"} {
		r.Heat(reader, r.args("GET "+key)...)
		r.expect(c, "EVAL `return redis.call('incr',KEYS[2])` 2 "+key+":other "+key, rig.Integer(1))
		r.expect(reader, "GET "+key, rig.Bulk("1"))
		r.Heat(c, r.args("GET "+key)...)
		r.send(c, "EVAL `return redis.call('incr',ARGV[1])` 1 "+key+":other "+key, "GET "+key)
		c.ExpectNext(rig.Integer(2), rig.Bulk("2"))
	}
}

func blockedClientIsWoken(r *routed) {
	worker, c := r.client(), r.client()
	for i, key := range []string{"@a", "@b", "@c"} {
		r.send(worker, "INCR @d", "BLPOP "+key+":none "+key+" 0", "INCR @d")
		worker.ExpectNext(rig.Integer(2*i + 1))
		rig.AwaitBlocked(r.T, 1, r.primaries[i])
		r.expect(c, "GET @d", rig.Bulk(strconv.Itoa(2*i+1)))
		r.run(c, "RPUSH "+key+" job")
		worker.ExpectNext(redistest.Encode(r.name(key), "job"), rig.Integer(2*i+2))
		r.expect(worker, "BLPOP "+key+" 0.01", aborted)
	}
}

func abandonedPopSwallowsNothing(r *routed) {
	c := r.client()
	for i, key := range []string{"@a", "@b", "@c"} {
		for jobs, leave := range []func(*redistest.Conn){(*redistest.Conn).Close, (*redistest.Conn).CloseWrite} {
			worker, queue := r.client(), key+strconv.Itoa(jobs)
			r.send(worker, "BLPOP "+queue+" 0", "DEL "+queue)
			rig.AwaitBlocked(r.T, 1, r.primaries[i])
			leave(worker)
			rig.AwaitBlocked(r.T, 0, r.primaries[i])
			r.run(c, "RPUSH "+queue+" job")
			r.expect(c, "LLEN "+queue, rig.Integer(1))
		}
	}
}

func killEndsABlockedClient(r *routed) {
	for i, key := range []string{"@a", "@b", "@c"} {
		worker := r.client()
		id := strings.Trim(r.do(worker, "CLIENT ID"), ":\r\n")
		r.send(worker, "BLPOP "+key+" 0")
		rig.AwaitBlocked(r.T, 1, r.primaries[i])
		r.expect(r.client(), "CLIENT KILL ID "+id, rig.Integer(1))
		worker.ExpectClosed()
		rig.AwaitBlocked(r.T, 0, r.primaries[i])
	}
}

// The node is frozen until the sidecar has had ample time to see the client leave.
func halfClosedClientGetsWhatIsThere(r *routed) {
	r.run(r.primaries[2], "RPUSH @c first second")
	c, other := r.client("HELLO 2"), r.client("PING")
	r.freeze(r.primaries[2])
	r.send(c, "BLPOP @c 0", "BLPOP @c 0", "INCR @b", "BLPOP @c 0", "INCR @b")
	c.CloseWrite()
	r.do(other, "BLPOP @a 0.1")
	r.primaries[2].Thaw()
	c.ExpectNext(redistest.Encode(r.name("@c"), "first"), redistest.Encode(r.name("@c"), "second"), rig.Integer(1))
	c.ExpectClosed()
	r.expect(other, "GET @b", rig.Bulk("1"))
}

func transactionFollowsItsSlot(r *routed) {
	open, watching := r.client("MULTI", "INCR @c"), r.client("WATCH @c:watched")
	r.moveSlot("@c", r.primaries[1])
	r.expect(open, "INCR @c", rig.Queued)
	r.expect(open, "EXEC", rig.Array(rig.Integer(1), rig.Integer(2)))
	r.send(watching, "MULTI", "INCR @c", "EXEC", "GET @c")
	watching.ExpectNext(rig.OK, rig.Queued, aborted, rig.Bulk("2"))
}

func blockedClientFollowsItsSlot(r *routed) {
	worker := r.client()
	r.send(worker, "BLPOP @c 0")
	rig.AwaitBlocked(r.T, 1, r.primaries[2])
	r.moveSlot("@c", r.primaries[1])
	rig.AwaitBlocked(r.T, 1, r.primaries[1])
	r.run(r.client(), "RPUSH @c job")
	if got := worker.Read(); !strings.HasSuffix(got, rig.Bulk("job")) {
		r.T.Fatalf("got %q", got)
	}
}
