package promises

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const cannotWait = "-ERR heatsink cannot wait"

// startReplicated runs a rig whose Redis has one replica that is up to date.
func startReplicated(t *testing.T, args ...string) (r *relayed, replica *redistest.Server) {
	t.Helper()
	r = startOn(t, redistest.Start(t, args...))
	replica = redistest.Start(t, append(args, "--replicaof", "127.0.0.1", strconv.Itoa(r.redis.Port))...)
	r.Eventually("the replica to follow", func() bool {
		r.direct.Run("INCR beat")
		return r.direct.Ask("WAIT 1 100") == rig.Integer(1)
	})
	r.direct.Run(
		"ACL SETUSER mute on >secret ~* +@all -publish",
		"ACL SETUSER narrow on >secret ~app:* +@all -publish")
	return r, replica
}

// writeOnLane returns a new client whose last write took a lane.
func (r *relayed) writeOnLane(setup ...string) *redistest.Conn {
	r.T.Helper()
	c := r.Client(setup...)
	r.Eventually("a write to take the lane", func() bool {
		before := r.Traffic().CommandsLane
		c.Run("INCR app:n")
		return r.Traffic().CommandsLane > before
	})
	return c
}

// expectNoCount fails unless a wait counts no replica, or is refused.
func (r *relayed) expectNoCount(got string) {
	r.T.Helper()
	if !strings.HasSuffix(got, rig.Integer(0)) && !strings.HasPrefix(got, cannotWait) {
		r.T.Fatalf("with the replica frozen, a wait gave %q", got)
	}
}

func (r *relayed) expectNoCountInTransaction(c *redistest.Conn, wait string) {
	r.T.Helper()
	c.Run("MULTI")
	queued := c.Ask(wait)
	got := c.Ask("EXEC")
	refused := strings.HasPrefix(queued, cannotWait) && strings.HasPrefix(got, "-EXECABORT")
	if !refused && !strings.HasSuffix(got, rig.Integer(0)) {
		r.T.Fatalf("%s in a transaction with the replica frozen: %q, then %q", wait, queued, got)
	}
}

func TestWaitCountsOnlyReplicasThatHaveTheWrite(t *testing.T) {
	t.Parallel()
	r, replica := startReplicated(t)
	for _, setup := range []string{"PING", "AUTH mute secret"} {
		r.writeOnLane(setup).Expect("WAIT 1 0", rig.Integer(1))
	}
	waitedBefore := r.writeOnLane()
	waitedBefore.Expect("WAIT 1 0", rig.Integer(1))

	replica.Freeze()
	r.writeOnLane().Expect("WAIT 1 20", rig.Integer(0))
	r.writeOnLane("AUTH mute secret").Expect("WAIT 1 20", rig.Integer(0))
	r.expectNoCountInTransaction(r.writeOnLane(), "WAIT 1 20")
	waitedBefore.Run("INCR app:n")
	waitedBefore.Expect("WAIT 1 20", rig.Integer(0))

	narrow := r.writeOnLane("AUTH narrow secret")
	r.expectNoCount(narrow.Ask("WAIT 1 20"))
	r.expectNoCount(narrow.Ask("WAIT 1 20"))

	for _, write := range []string{"SET k v", eval("redis.call('incr','app:n')", "0")} {
		c := r.Client()
		c.SendPipeline(write, "WAIT 1 20")
		c.Read()
		c.ExpectNext(rig.Integer(0))
	}
	for _, between := range []string{"SELECT 1", "RESET", "HELLO 3"} {
		c := r.writeOnLane()
		c.Run(between)
		c.Expect("WAIT 1 20", rig.Integer(0))
	}
	behindBlocked := r.writeOnLane()
	behindBlocked.SendPipeline("BLPOP nothing 0.01", "WAIT 1 20")
	behindBlocked.Read()
	r.expectNoCount(behindBlocked.Read())

	blocked := r.writeOnLane()
	blocked.SendPipeline("WAIT 1 0")
	blocked.ExpectSilence()
	replica.Thaw()
	blocked.ExpectNext(rig.Integer(1))

	// The refusal told this user to reconnect.
	narrow = r.Client("AUTH narrow secret", "INCR app:n")
	narrow.Run("INCR app:n")
	narrow.Expect("WAIT 1 0", rig.Integer(1))
}

// Before Redis 7.2 this shows only that the refusal is Redis's own.
func TestWaitAOFAgreesWithTheServersOwnFiles(t *testing.T) {
	t.Parallel()
	r, replica := startReplicated(t, "--appendonly", "yes", "--appendfsync", "always")
	if !r.redis.AtLeast(7, 2) {
		r.writeOnLane().Expect("WAITAOF 1 1 0", r.direct.Ask("WAITAOF 1 1 0"))
		return
	}
	r.writeOnLane().Expect("WAITAOF 1 1 0", "*2\r\n:1\r\n:1\r\n")

	replica.Freeze()
	r.writeOnLane().Expect("WAITAOF 1 1 20", "*2\r\n:1\r\n:0\r\n")
	r.expectNoCount(r.writeOnLane("AUTH narrow secret").Ask("WAITAOF 0 1 20"))
	r.expectNoCountInTransaction(r.writeOnLane(), "WAITAOF 0 1 20")

	r.direct.Run("CONFIG SET appendfsync no")
	c := r.writeOnLane()
	c.Expect("WAIT 1 20", rig.Integer(0))
	c.Expect("WAITAOF 1 0 20", "*2\r\n:0\r\n:0\r\n")
}
