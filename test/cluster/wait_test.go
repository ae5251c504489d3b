package cluster

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestWait(t *testing.T) {
	runAll(t, 1, []behaviour{
		{"it counts replicas that have the writes, and leaves no key", waitCountsReplicas},
		{"it never counts a replica that lacks a write", waitNeverCountsAFrozenReplica},
		{"it covers a script that names no key", waitCoversAScriptWithoutKeys},
		{"a user who may not write the fence gets an error", waitWithoutAFenceIsAnError},
		{"no reply names a node", noReplyNamesANode},
		{"INFO is answered while another primary hangs", infoOutlastsAFrozenPrimary},
		{"INFO counts the replicas that every primary has", infoCountsTheLeastReplicas},
	})
}

// writeOnLane returns a client whose only writes took lanes.
func (r *routed) writeOnLane(login, write string) *redistest.Conn {
	c := r.client(login)
	r.joinLanes(c)
	r.run(c, write)
	return c
}

func waitCountsReplicas(r *routed) {
	r.expect(r.client(), "WAIT 1 0", rig.Integer(1))
	c := r.writeOnLane("PING", "MSET @a 1 @b 2 @c 3")
	r.expect(c, "WAIT 1 0", rig.Integer(1))
	for _, node := range r.primaries {
		r.expect(r.cluster.ReplicaOf(node), "DBSIZE", rig.Integer(1))
	}
	r.expect(c, "WAIT x 0", "-ERR")
}

func waitNeverCountsAFrozenReplica(r *routed) {
	writes := []string{"INCR @", "MSET @a:x 1 @b:x 1 @c:x 1", "EVAL `return redis.call('incr',KEYS[1])` 1 @", "FLUSHALL"}
	if r.atLeast7() {
		writes = append(writes, strings.Replace(loadLibrary, "LOAD", "LOAD REPLACE", 1))
	}
	for i, tag := range []string{"@a", "@b", "@c"} {
		waited := r.writeOnLane("PING", "INCR "+tag)
		r.expect(waited, "WAIT 1 0", rig.Integer(1))
		replica := r.cluster.ReplicaOf(r.primaries[i])
		r.freeze(replica)

		for _, write := range writes {
			if strings.HasSuffix(write, "@") {
				write += tag[1:]
			}
			if got := r.do(r.writeOnLane("PING", write), "WAIT 1 20"); got != rig.Integer(0) {
				r.T.Fatalf("with the replica of %s frozen, WAIT after %s gave %q", tag, write, got)
			}
			r.run(waited, write)
			r.expect(waited, "WAIT 1 20", rig.Integer(0))
		}
		for _, between := range []string{"PING", "HELLO 3", "RESET", "CLIENT SETNAME x"} {
			r.expect(r.client("MULTI", "INCR "+tag, "EXEC", between), "WAIT 1 20", rig.Integer(0))
		}
		if r.primaries[i].AtLeast(7, 2) {
			r.expect(r.writeOnLane("PING", "INCR "+tag), "WAITAOF 0 1 20", rig.Array(rig.Integer(0), rig.Integer(0)))
		}
		// A write to another node is not held up.
		r.expect(r.writeOnLane("PING", "INCR "+[]string{"@b", "@c", "@a"}[i]), "WAIT 1 0", rig.Integer(1))

		r.send(waited, "WAIT 1 0")
		rig.AwaitBlocked(r.T, 1, r.primaries[i])
		replica.Thaw()
		waited.ExpectNext(rig.Integer(1))
	}
}

func waitCoversAScriptWithoutKeys(r *routed) {
	for _, node := range r.primaries {
		replica := r.cluster.ReplicaOf(node)
		replica.Freeze()
		defer replica.Thaw()
	}
	c, wrote := r.client(), false
	r.joinLanes(c)
	for _, tag := range []string{"@a", "@b", "@c"} { // one is where the script runs
		wrote = r.do(c, "EVAL `return redis.call('incr',ARGV[1])` 0 "+tag)[0] == ':' || wrote
	}
	if !wrote {
		r.T.Fatal("no script wrote")
	}
	r.expect(c, "WAIT 1 20", rig.Integer(0))
}

func waitWithoutAFenceIsAnError(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~{* +@all")
	c := r.writeOnLane("AUTH u p", "INCR @c")
	r.expect(c, "WAIT 1 0", "-ERR heatsink cannot wait")
	r.runEverywhere("ACL SETUSER u ~heatsink:fence:*")
	r.expect(c, "WAIT 1 0", rig.Integer(1))
}

func infoOutlastsAFrozenPrimary(r *routed) {
	c := r.client("PING") // so the sidecar knows the cluster, even if its one seed hangs next
	r.freeze(r.primaries[2])
	if info := r.do(c, "INFO replication"); !strings.Contains(info, "connected_slaves:1\r\n") {
		r.T.Errorf("got %q", info)
	}
	r.primaries[2].Thaw()
	r.expect(c, "BLPOP @c 0.01", "*-1") // on the connection that still owed a reply
}

// This takes a replica away for good, so it runs last.
func infoCountsTheLeastReplicas(r *routed) {
	expectCount := func(n int) {
		for _, protocol := range []string{"2", "3"} {
			c := r.client("HELLO " + protocol)
			for _, command := range []string{"INFO", "INFO replication", "INFO ALL", "INFO everything"} {
				if info := r.do(c, command); !strings.Contains(info, "connected_slaves:"+strconv.Itoa(n)+"\r\n") {
					r.T.Errorf("%s in RESP%s does not count %d: %q", command, protocol, n, info)
				}
			}
			// This is how Redisson takes a lock.
			r.send(c, "EVAL `return redis.call('incr',KEYS[1])` 1 @c", "WAIT "+strconv.Itoa(n)+" 0")
			c.ExpectNext(":", rig.Integer(n))
		}
	}
	expectCount(1)
	r.cluster.ReplicaOf(r.primaries[2]).Stop()
	r.Eventually("its primary to notice", func() bool {
		return strings.Contains(r.primaries[2].Do("INFO", "replication"), "connected_slaves:0")
	})
	expectCount(0)
}
