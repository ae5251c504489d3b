package cluster

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestAccess(t *testing.T) {
	runAll(t, 0, []behaviour{
		{"a user has the same rights on every node", rightsHoldOnEveryNode},
		{"a change of rights binds at once on every node", changedRightsBindEverywhere},
		{"a login replaces the one before on every node", loginReplacesTheOneBefore},
		{"a login binds subscriptions", loginBindsSubscriptions},
		{"a HELLO that fails halfway leaves one user on all nodes", failedHelloLeavesOneUser},
		{"what the sidecar answers itself needs the right to it", ownAnswersNeedTheRight},
		{"a changed password disconnects at a node not yet used", changedPasswordDisconnectsAtANewNode},
		{"the body of an HTTP request runs on no node", httpBodyRunsNowhere},
		{"a client that has not logged in gets nothing", strangerGetsNothing},
	})
}

func rightsHoldOnEveryNode(r *routed) {
	admin := r.client("ACL SETUSER u on >p ~*:open +@all -incrby", "MSET @a s @b s @c s @b:open 1")
	c := r.client("AUTH u p")
	for _, key := range []string{"@a", "@b", "@c"} {
		r.Heat(admin, r.args("GET "+key)...)
		r.Heat(c, r.args("GET "+key+":open")...)
		for _, command := range []string{
			"GET " + key, "MGET @b:open " + key, "DEL @d:open " + key, "INCRBY " + key + ":open 1",
			"BLPOP " + key + " 0", "WATCH " + key, "EVAL `return 1` 1 " + key,
		} {
			r.expect(c, command, "-NOPERM")
		}
		r.send(c, "MULTI", "GET "+key, "EXEC")
		c.ExpectNext(rig.OK, "-NOPERM", "-EXECABORT")
	}
	r.expect(admin, "MGET @a @b @c", redistest.Encode("s", "s", "s"))
}

func changedRightsBindEverywhere(r *routed) {
	admin := r.client("ACL SETUSER u on >p ~* +@all")
	c := r.client("AUTH u p")
	r.Heat(c, r.args("MGET @a @b @c")...)
	r.run(admin, "ACL SETUSER u -mget")
	for _, key := range []string{"@a", "@b", "@c"} {
		r.expect(c, "MGET "+key, "-NOPERM")
	}
	r.expect(admin, "ACL DELUSER u", rig.Integer(1))
	c.ExpectClosed()
	r.expectEverywhere("ACL USERS", redistest.Encode("default"))
}

func loginReplacesTheOneBefore(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~*:open +@all")
	for _, state := range []string{"PING", "WATCH @c", "CLIENT TRACKING on"} {
		for _, login := range []string{"AUTH u p", "HELLO 3 AUTH u p"} {
			c := r.client(state, "MGET @a @b @c", login)
			r.expect(c, "AUTH default", "-") // a failed login changes nothing
			for _, key := range []string{"@a", "@b", "@c"} {
				r.expect(c, "GET "+key, "-NOPERM")
			}
			r.run(c, "RESET", "MGET @a @b @c")
		}
	}
}

func loginBindsSubscriptions(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~* resetchannels &open +@all")
	for _, login := range []string{"AUTH u p", "HELLO 3 AUTH u p"} {
		c := r.client("HELLO 3", "SUBSCRIBE open", login)
		r.expect(c, "SUBSCRIBE shut", "-NOPERM")
		r.expect(c, "PSUBSCRIBE __keyspace@*", "-NOPERM")
		r.run(r.primaries[0], "PUBLISH open m")
		c.ExpectNext(">" + redistest.Encode("message", "open", "m")[1:])
	}
}

func failedHelloLeavesOneUser(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~*:open +@all")
	c := r.client("MGET @a @b @c")
	r.expect(c, "HELLO 2 AUTH u p WHAT", "-ERR")
	r.expect(c, "ACL WHOAMI", rig.Bulk("default"))
	r.expect(c, "MGET @a @b @c", rig.Array(rig.Null, rig.Null, rig.Null))
}

func ownAnswersNeedTheRight(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~* +get")
	c := r.client("AUTH u p")
	for _, command := range []string{
		"CLUSTER SLOTS", "CLUSTER NODES", "CLUSTER MYID", "INFO", "ROLE", "KEYS *", "SCAN 0", "SCAN 2", "DBSIZE", "RANDOMKEY",
		"FLUSHALL", "CONFIG SET maxmemory 1", "ACL SETUSER u +@all", "MONITOR", "MONITOR", "SUBSCRIBE c", "MULTI",
	} {
		r.expect(c, command, "-NOPERM")
	}
	r.expect(c, "GET @c", rig.Null)
}

func changedPasswordDisconnectsAtANewNode(r *routed) {
	r.runEverywhere("ACL SETUSER u on >p ~* +@all")
	c := r.client("AUTH u p", "WATCH @b")
	r.runEverywhere("ACL SETUSER u resetpass >q")
	r.expect(c, "GET @b", rig.Null)
	r.send(c, "SET @c 1")
	c.ExpectClosed()
	r.expect(r.client("AUTH u q", "WATCH @b"), "GET @c", rig.Null)
}

func httpBodyRunsNowhere(r *routed) {
	for _, start := range []string{"POST / HTTP/1.1", "Host: localhost"} {
		c := r.client()
		c.SendRaw(start + r.name("\r\n\r\nSET @a 1\r\nSET @b 1\r\nSET @c 1\r\n"))
		c.ExpectClosed()
	}
	r.expectEverywhere("DBSIZE", rig.Integer(0))
}

// This gives the cluster a password for good, so it runs last.
func strangerGetsNothing(r *routed) {
	for _, node := range r.primaries {
		r.run(node, "CONFIG SET requirepass secret")
		node.Password = "secret"
	}
	r.Sidecar = rig.Start(r.T, "redis://:secret@"+r.cluster.Addr, "--threshold=1")
	member := r.client("AUTH secret", "MSET @a s @b s @c s")
	r.Heat(member, r.args("MGET @a @b @c")...)
	for _, c := range []*redistest.Conn{r.client(), r.client("AUTH secret", "MGET @a @b @c", "RESET")} {
		for command := range strings.SplitSeq("GET @a;GET @c;MGET @a @b @c;DEL @b @c;KEYS *;SCAN 1;DBSIZE;FLUSHALL;CLUSTER SLOTS;INFO;"+
			"READONLY;MULTI;WATCH @c;BLPOP @c 0;SUBSCRIBE c;PSUBSCRIBE *;MONITOR;WAIT 0 0", ";") {
			r.expect(c, command, "-NOAUTH")
		}
		r.send(c, "MULTI", "AUTH secret", "GET @c")
		c.ExpectNext("-NOAUTH", rig.OK, rig.Bulk("s"))
	}
	stranger := r.client()
	_ = stranger.TrySendRaw("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$400000000\r\n" + strings.Repeat("x", 1<<20))
	stranger.ExpectNext("-ERR Protocol error: unauthenticated")
}
