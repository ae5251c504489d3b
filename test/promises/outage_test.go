package promises

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// startUnrelayed runs a rig with no relay, so that a stopped Redis refuses the dial.
func startUnrelayed(t *testing.T, redis *redistest.Server) *rig {
	t.Helper()
	sidecar := sidecartest.Start(t, redis.Addr, "--threshold", "5", "--window", "1m", "--max-age", "1h")
	return &rig{Sidecar: sidecar, t: t, redis: redis}
}

func (r *rig) expectTurnedAway() {
	r.t.Helper()
	reply, err := r.Dial().TryDo("GET", "k")
	if errors.Is(err, os.ErrDeadlineExceeded) || err == nil && !strings.HasPrefix(reply, "-ERR heatsink cannot reach Redis") {
		r.t.Fatalf("with Redis down, a client got %q, %v", reply, err)
	}
}

func TestRedisDownAtStartTurnsClientsAwayUntilItIsUp(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Stop()
	r := startUnrelayed(t, redis)
	r.expectTurnedAway()
	if r.status().Upstream.Reachable {
		t.Error("the status says that Redis is reachable")
	}
	redis.Restart()
	r.heat(r.client(), "GET k")
}

func TestRedisCrashClosesClientsAndForgetsItsData(t *testing.T) {
	t.Parallel()
	r := startUnrelayed(t, redistest.Start(t))
	idle, waiting, blocked := r.client("SET k old"), r.client(), r.client()
	r.heat(idle, "GET k")
	r.redis.Freeze()
	before := r.commands()
	send(waiting, "INCR n")
	send(blocked, "BLPOP jobs 0")
	r.awaitCommands(before + 2)
	r.redis.Stop()
	for _, c := range []*redistest.Conn{idle, waiting, blocked} {
		c.ExpectClosed()
	}
	r.expectTurnedAway()

	r.redis.Restart()
	c := r.client()
	r.expect(c, "GET k", null)
	r.expect(c, "GET n", null)
	r.heat(c, "GET k")
}

// Those who join the lane before the stall is noticed share its fate.
func TestStalledLaneDoesNotHoldNewcomers(t *testing.T) {
	t.Parallel()
	r := start(t)
	writer := r.client("SET k old")
	r.run(r.direct, "CLIENT PAUSE 600000 WRITE")
	send(writer, "SET k new")
	r.awaitBlocked()
	r.eventually("a newcomer to be answered", func() bool {
		c := r.Dial()
		send(c, "GET k")
		reply, _ := readWithin(c, silence)
		return reply == bulk("old")
	})
	r.run(r.direct, "CLIENT UNPAUSE")
	r.expectNext(writer, ok)
	r.JoinLane(r.Dial())
}

func TestUpstreamTimeoutClosesOnlyThoseWaitingOnTheLane(t *testing.T) {
	t.Parallel()
	r := start(t, "--upstream-timeout", "1s")
	waiting, idle, blocked := r.client(), r.client(), r.client()
	send(blocked, "BLPOP jobs 0")
	r.awaitBlocked()
	heal := r.relay.Hold(lane, redistest.ToClient)
	send(waiting, "INCR n")
	waiting.ExpectClosed()
	heal()

	r.JoinLane(idle)
	r.expect(idle, "GET n", bulk("1"))
	r.run(idle, "RPUSH jobs a")
	r.expectNext(blocked, redistest.Encode("jobs", "a"))
}

func TestGracefulStopAnswersAcceptedCommands(t *testing.T) {
	t.Parallel()
	r := start(t, "--drain-timeout", "1m", "--threshold", "1")
	plain, merged, own, idle := r.client(), r.client(), r.client(), r.client()
	release := r.relay.Hold(redistest.All, redistest.ToServer)
	before := r.commands()
	send(plain, "SET k v", "GET k")
	send(merged, repeated(10, "INCRBY n 1")...)
	send(own, "MULTI", "INCR m", "EXEC")
	r.awaitCommands(before + 15)

	var stopping sync.WaitGroup
	defer stopping.Wait()
	defer release()
	stopping.Go(r.Stop)
	idle.ExpectClosed()
	release()
	r.expectNext(plain, ok, bulk("v"))
	for i := range 10 {
		r.expectNext(merged, integer(i+1))
	}
	r.expectNext(own, ok, "+QUEUED", "*1\r\n:1\r\n")
	for _, c := range []*redistest.Conn{plain, merged, own} {
		c.ExpectClosed()
	}
}

func TestStopGivesUpAtTheDrainTimeout(t *testing.T) {
	t.Parallel()
	r := start(t, "--drain-timeout", "50ms")
	waiting, blocked := r.client(), r.client()
	send(blocked, "BLPOP jobs 0")
	r.awaitBlocked()
	defer r.relay.BlackHole(lane)()
	send(waiting, "INCR n")
	r.awaitHeld(lane)
	r.Stop()
	waiting.ExpectClosed()
	blocked.ExpectClosed()
}

// The busy client gets only hits, so nothing that it sends reaches Redis.
func TestRedisTimeoutClosesOnlyIdleClients(t *testing.T) {
	t.Parallel()
	r := startOn(t, redistest.Start(t, "--timeout", "1"))
	busy := r.client("SET k v")
	r.heat(busy, "GET k")
	for range 2 { // the second is younger than all that must stay open
		idle := r.Dial()
		r.run(idle, "CLIENT ID")
		r.eventually("the idle client to be closed", func() bool {
			r.expect(busy, "GET k", bulk("v"))
			_, closed := readWithin(idle, 20*time.Millisecond)
			return closed
		})
	}
	for _, mark := range []string{lane, fill, listener} {
		if r.relay.Open(mark) != 1 {
			t.Errorf("%s was closed", mark)
		}
	}
	if lost := r.Logs.FilterMessageSnippet("lost").All(); len(lost) > 0 {
		t.Errorf("the log says %v", lost)
	}
}
