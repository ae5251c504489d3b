package promises

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

const cannotWait = "-ERR heatsink cannot wait"

// startReplicated runs a rig whose Redis has one replica that is up to date.
func startReplicated(t *testing.T, args ...string) (r *rig, replica *redistest.Server) {
	t.Helper()
	r = startOn(t, redistest.Start(t, args...))
	replica = redistest.Start(t, append(args, "--replicaof", "127.0.0.1", strconv.Itoa(r.redis.Port))...)
	r.eventually("the replica to follow", func() bool {
		r.run(r.direct, "INCR beat")
		return do(r.direct, "WAIT 1 100") == integer(1)
	})
	r.run(r.direct,
		"ACL SETUSER mute on >secret ~* +@all -publish",
		"ACL SETUSER narrow on >secret ~app:* +@all -publish")
	return r, replica
}

// writeOnLane returns a new client whose last write took a lane.
func (r *rig) writeOnLane(setup ...string) *redistest.Conn {
	r.t.Helper()
	c := r.client(setup...)
	r.eventually("a write to take the lane", func() bool {
		before := r.Traffic().Lane
		r.run(c, "INCR app:n")
		return r.Traffic().Lane > before
	})
	return c
}

// expectNoCount fails unless a wait counts no replica, or is refused.
func (r *rig) expectNoCount(got string) {
	r.t.Helper()
	if !strings.HasSuffix(got, integer(0)) && !strings.HasPrefix(got, cannotWait) {
		r.t.Fatalf("with the replica frozen, a wait gave %q", got)
	}
}

func (r *rig) expectNoCountInTransaction(c *redistest.Conn, wait string) {
	r.t.Helper()
	r.run(c, "MULTI")
	queued := do(c, wait)
	got := do(c, "EXEC")
	refused := strings.HasPrefix(queued, cannotWait) && strings.HasPrefix(got, "-EXECABORT")
	if !refused && !strings.HasSuffix(got, integer(0)) {
		r.t.Fatalf("%s in a transaction with the replica frozen: %q, then %q", wait, queued, got)
	}
}

func TestWaitCountsOnlyReplicasThatHaveTheWrite(t *testing.T) {
	t.Parallel()
	r, replica := startReplicated(t)
	for _, setup := range []string{"PING", "AUTH mute secret"} {
		r.expect(r.writeOnLane(setup), "WAIT 1 0", integer(1))
	}
	waitedBefore := r.writeOnLane()
	r.expect(waitedBefore, "WAIT 1 0", integer(1))

	replica.Freeze()
	r.expect(r.writeOnLane(), "WAIT 1 20", integer(0))
	r.expect(r.writeOnLane("AUTH mute secret"), "WAIT 1 20", integer(0))
	r.expectNoCountInTransaction(r.writeOnLane(), "WAIT 1 20")
	r.run(waitedBefore, "INCR app:n")
	r.expect(waitedBefore, "WAIT 1 20", integer(0))

	narrow := r.writeOnLane("AUTH narrow secret")
	r.expectNoCount(do(narrow, "WAIT 1 20"))
	r.expectNoCount(do(narrow, "WAIT 1 20"))

	for _, write := range []string{"SET k v", eval("redis.call('incr','app:n')", "0")} {
		c := r.client()
		send(c, write, "WAIT 1 20")
		c.Read()
		r.expectNext(c, integer(0))
	}
	for _, between := range []string{"SELECT 1", "RESET", "HELLO 3"} {
		c := r.writeOnLane()
		r.run(c, between)
		r.expect(c, "WAIT 1 20", integer(0))
	}
	behindBlocked := r.writeOnLane()
	send(behindBlocked, "BLPOP nothing 0.01", "WAIT 1 20")
	behindBlocked.Read()
	r.expectNoCount(behindBlocked.Read())

	blocked := r.writeOnLane()
	send(blocked, "WAIT 1 0")
	r.expectSilence(blocked)
	replica.Thaw()
	r.expectNext(blocked, integer(1))

	// The refusal told this user to reconnect.
	narrow = r.client("AUTH narrow secret", "INCR app:n")
	r.run(narrow, "INCR app:n")
	r.expect(narrow, "WAIT 1 0", integer(1))
}

func TestWaitAOFCountsOnlyFilesThatHaveTheWrite(t *testing.T) {
	t.Parallel()
	r, replica := startReplicated(t, "--appendonly", "yes", "--appendfsync", "always")
	if !r.redis.AtLeast(7, 2) {
		r.expect(r.writeOnLane(), "WAITAOF 1 1 0", do(r.direct, "WAITAOF 1 1 0"))
		return
	}
	r.expect(r.writeOnLane(), "WAITAOF 1 1 0", "*2\r\n:1\r\n:1\r\n")

	replica.Freeze()
	r.expect(r.writeOnLane(), "WAITAOF 1 1 20", "*2\r\n:1\r\n:0\r\n")
	r.expectNoCount(do(r.writeOnLane("AUTH narrow secret"), "WAITAOF 0 1 20"))
	r.expectNoCountInTransaction(r.writeOnLane(), "WAITAOF 0 1 20")

	r.run(r.direct, "CONFIG SET appendfsync no")
	c := r.writeOnLane()
	r.expect(c, "WAIT 1 20", integer(0))
	r.expect(c, "WAITAOF 1 0 20", "*2\r\n:0\r\n:0\r\n")
}
