package promises

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// incrementer raises one shared counter, and keeps what it sent and was told.
type incrementer struct {
	name   string
	conn   *redistest.Conn // nil once it has been closed
	rng    *rand.Rand
	sent   int
	values []int
	limits bool // it sends each increment as a rate limiter does
}

// step sends a pipeline of increments, at times behind an ECHO that no other client sends.
func (in *incrementer) step(t testing.TB) error {
	var commands []string
	token := fmt.Sprint(in.name, in.sent)
	if in.rng.IntN(2) == 0 {
		commands = append(commands, "ECHO "+token)
	}
	for range 1 + in.rng.IntN(4) {
		if in.sent++; in.limits {
			commands = append(commands, "MULTI", "INCR n", "EXPIRE n 1000", "EXEC")
		} else {
			commands = append(commands, []string{"INCR n", "INCRBY n 1"}[in.rng.IntN(2)])
		}
	}
	if err := in.conn.TrySendRaw(redistest.Pipeline(commands...)); err != nil {
		return err
	}
	for _, command := range commands {
		reply, err := in.conn.TryRead()
		if err != nil {
			return err
		}
		if command == "ECHO "+token && reply == rig.Bulk(token) || in.limits && (reply == rig.OK || reply == "+QUEUED\r\n") {
			continue
		}
		if command == "EXEC" {
			reply = strings.TrimSuffix(strings.TrimPrefix(reply, "*2\r\n"), rig.Integer(1))
		}
		value, err := redistest.ParseNumber(reply)
		if err != nil || command == "ECHO "+token || len(in.values) > 0 && value <= in.values[len(in.values)-1] {
			t.Errorf("%s got %q for %s", in.name, reply, command)
		}
		in.values = append(in.values, value)
	}
	return nil
}

// run takes steps until it is closed, and now and then cuts a connection.
func (in *incrementer) run(r *relayed) {
	for range 20 {
		if in.rng.IntN(60) == 0 {
			r.relay.Cut([]string{lane, lane, lane, in.name, redistest.All}[in.rng.IntN(5)])
		}
		err := in.step(r.T)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			r.T.Errorf("%s was neither answered nor closed", in.name)
		}
		if err != nil {
			in.conn.Close()
			in.conn = nil
			return
		}
	}
}

func TestRandomCutsLoseAndRepeatNoIncrement(t *testing.T) {
	redistest.Slow(t, "thousands of rounds")
	t.Parallel()
	for _, rule := range []string{"merge: true", "merge: false", "linger: 1ms"} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			r, merged := start(t, rig.Rules(t, `{match: "n", `+rule+`}`)), rule != "merge: false"
			crowd := make([]*incrementer, 12)
			for i := range crowd {
				crowd[i] = &incrementer{name: fmt.Sprintf("client-%d-", i), rng: rand.New(rand.NewPCG(1, uint64(i))), limits: i%3 == 0}
			}
			r.repeatUntil("lanes to be lost under load", func() bool {
				r.runCrowd(crowd)
				s := r.Stats()
				return t.Failed() || s.LaneFailures >= 15 && (!merged || s.MergeSaved >= 100)
			})
			if saved := r.Stats().MergeSaved; !merged && saved > 0 {
				t.Errorf("%d commands were merged", saved)
			}
			r.checkCount(crowd)
		})
	}
}

func (r *relayed) runCrowd(crowd []*incrementer) {
	for _, in := range crowd {
		if in.conn == nil {
			in.conn = r.Dial()
			in.conn.Run("CLIENT SETNAME " + in.name)
		}
	}
	var running sync.WaitGroup
	for _, in := range crowd {
		running.Go(func() { in.run(r) })
	}
	running.Wait()
}

func (r *relayed) checkCount(crowd []*incrementer) {
	r.T.Helper()
	count, sent, given := redistest.Number(r.T, r.direct.Ask("GET n")), 0, map[int]bool{}
	for _, in := range crowd {
		sent += in.sent
		for _, value := range in.values {
			if given[value] || value > count {
				r.T.Fatalf("%d was handed out twice, or is past the count of %d", value, count)
			}
			given[value] = true
		}
	}
	if count < len(given) || count > sent {
		r.T.Fatalf("Redis counts %d, of %d acknowledged and %d sent", count, len(given), sent)
	}
}

// Random cuts leave slack between acknowledged and sent, in which a repeat could hide.
func TestWriteWithUnknownOutcomeIsNeitherAcknowledgedNorResent(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		held         redistest.Direction
		sent, stored int
	}{
		"one applied": {redistest.ToClient, 1, 1},
		"one lost":    {redistest.ToServer, 1, 0},
		"sum applied": {redistest.ToClient, 20, 20},
		"sum lost":    {redistest.ToServer, 20, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, "--threshold", "1")
			c, bystander := r.Client("SET n 0"), r.Client()
			release := r.relay.Hold(lane, test.held)
			c.SendPipeline(repeated(test.sent, "INCRBY n 1")...)
			r.awaitHeld(lane)
			r.direct.Await("GET n", rig.Bulk(fmt.Sprint(test.stored)))
			r.relay.Cut(lane)
			release()
			c.ExpectClosed()

			r.JoinLane(bystander)
			bystander.Expect("INCR n", rig.Integer(test.stored+1))
		})
	}
}

func TestMergedWritesOfEachKindAreSentOnceAndNotAcknowledgedIfTheirReplyIsLost(t *testing.T) {
	t.Parallel()
	for _, write := range []string{"SET k v", "EXPIRE k 9", "GETEX k EX 9", "SADD k m", "PFADD k a b", "ZINCRBY k 1.5 m", "INCRBYFLOAT k 1.5"} {
		t.Run(write, func(t *testing.T) {
			t.Parallel()
			r := start(t, "--threshold", "1", rig.Rules(t, `{match: "k", merge: approximate}`))
			c, bystander := r.Client("DEL k"), r.Client()
			calls := func() int { return r.redis.Calls(strings.ToLower(strings.Fields(write)[0])) }
			release := r.relay.Hold(lane, redistest.ToClient)
			c.SendPipeline(repeated(20, write)...)
			r.Eventually("Redis to run it", func() bool { return calls() > 0 })
			r.relay.Cut(lane)
			release()
			c.ExpectClosed()

			if r.Heat(bystander, "TYPE", "k"); calls() != 1 { // which also shows that the write has ended
				t.Errorf("Redis ran it %d times", calls())
			}
		})
	}
}

func TestClientEndsWithItsOwnConnection(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.Client("CLIENT SETNAME doomed")
	r.Heat(c, "GET", "k")
	r.relay.Cut("doomed")
	c.ExpectClosed()
}

func TestAbandonedBlockingPopSwallowsNoJob(t *testing.T) {
	t.Parallel()
	r := start(t)
	worker := r.Client("CLIENT SETNAME worker")
	worker.SendPipeline("BLPOP jobs 0")
	rig.AwaitBlocked(r.T, 1, r.redis)
	worker.Close()
	r.Eventually("its own connection to close", func() bool { return r.relay.Open("worker") == 0 })
	r.direct.Run("RPUSH jobs a")
	r.direct.Expect("LLEN jobs", rig.Integer(1))
}
