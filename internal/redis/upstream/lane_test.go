package upstream

import (
	"testing"
	"time"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
)

func hot(args ...string) []merge.Command {
	cmd, parsed := resp.NewCommand(args...), make([]merge.Command, 1)
	parsed[0].Parse(command.Lookup(cmd.Args), cmd, 1, false)
	return parsed
}

// gather sends INCRBY n 1 for each of count new clients.
func gather(t *testing.T, lane *Lane, count int) (clients []inbox) {
	t.Helper()
	for range count {
		in, cmds := newInbox(), hot("INCRBY", "n", "1")
		lane.WorthGathering(new(Visitor), cmds, 0)
		if _, err := lane.Gather(new(Visitor), in, cmds, 0); err != nil {
			t.Fatal(err)
		}
		clients = append(clients, in)
	}
	return clients
}

func TestHotCommandsGatherBehindARoundAndColdOnesPass(t *testing.T) {
	lane, redis, _ := runLane(t, Options{})
	clients := gather(t, lane, 4)
	cold := newInbox()
	send(t, lane, cold, "GET", "cold")
	redis.expect("INCRBY n 1")
	redis.expect("GET cold")
	redis.say(":1\r\n$-1\r\n")
	redis.expect("INCRBY n 3")
	redis.say(":13\r\n")
	for i, want := range []string{":1\r\n", ":11\r\n", ":12\r\n", ":13\r\n"} {
		clients[i].expect(t, want)
	}
}

func TestARefusedSumIsSentAgainInParts(t *testing.T) {
	lane, redis, _ := runLane(t, Options{})
	clients := gather(t, lane, 3)
	redis.expect("INCRBY n 1")
	redis.say(":1\r\n")
	redis.expect("INCRBY n 2")
	redis.say("-ERR overflow\r\n")
	redis.expect("INCRBY n 1")
	redis.expect("INCRBY n 1")
	redis.say(":2\r\n-ERR overflow\r\n")
	clients[1].expect(t, ":2\r\n")
	clients[2].expect(t, "-ERR overflow\r\n")
	expectNoWriteInFlight(t, lane)
}

func TestALostLaneFailsTheRoundInFlightAndTheOneGathering(t *testing.T) {
	lane, redis, _ := runLane(t, Options{})
	clients := gather(t, lane, 3)
	redis.expect("INCRBY n 1")
	redis.conn.Close()
	for _, in := range clients {
		in.expect(t, "failed")
	}
	expectNoWriteInFlight(t, lane)
}

func expectNoWriteInFlight(t *testing.T, lane *Lane) {
	t.Helper()
	if writes, _ := lane.Writes.(*inFlight); writes.Load() != 0 {
		t.Errorf("%d more writes have begun than ended", writes.Load())
	}
}

func TestLingeringWritesHoldUpNoOthersAndLeaveWhenTheFirstIsDue(t *testing.T) {
	lane, redis, _ := runLane(t, Options{})
	linger := func(due time.Duration) {
		cmds := hot("INCRBY", "slow", "1")
		cmds[0].Linger, cmds[0].Due = time.Hour, due
		if _, err := lane.Gather(new(Visitor), newInbox(), cmds, 0); err != nil {
			t.Fatal(err)
		}
	}
	linger(time.Hour)
	gather(t, lane, 1)
	redis.expect("INCRBY n 1")
	linger(time.Millisecond)
	redis.expect("INCRBY slow 2")
}

// crowded returns a lane that has just merged well for a crowd of ten.
func crowded(t *testing.T, wait time.Duration) (*Lane, *peer) {
	t.Helper()
	lane, redis, _ := runLane(t, Options{MergeWait: wait})
	gather(t, lane, 10)
	redis.expect("INCRBY n 1")
	redis.say(":1\r\n")
	redis.expect("INCRBY n 9")
	barrier := newInbox()
	send(t, lane, barrier, "PING")
	redis.expect("PING")
	redis.say(":10\r\n+PONG\r\n")
	barrier.expect(t, "+PONG\r\n")
	return lane, redis
}

func TestARoundThatPaysWaitsForHalfTheCrowd(t *testing.T) {
	lane, redis := crowded(t, time.Hour)
	gather(t, lane, 9) // and half of nineteen is nine
	redis.expect("INCRBY n 9")
}

func TestARoundWaitsNoLongerThanMergeWait(t *testing.T) {
	lane, redis := crowded(t, time.Millisecond)
	gather(t, lane, 1)
	redis.expect("INCRBY n 1")
}

func TestALoneClientIsNotWorthGathering(t *testing.T) {
	var lane Lane
	var one, other Visitor
	cmds := hot("INCRBY", "n", "1")
	for _, step := range []struct {
		who  *Visitor
		ms   time.Duration
		want bool
	}{{&one, 0, false}, {&one, 1, false}, {&other, 2, true}, {&one, 15, true}, {&one, 25, false}, {&other, 99, false}} {
		if got := lane.WorthGathering(step.who, cmds, step.ms*time.Millisecond); got != step.want {
			t.Fatalf("at %d ms: %t", step.ms, got)
		}
	}
}
