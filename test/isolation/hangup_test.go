package isolation

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestAllThatAClientSentBeforeClosingItsSideIsRun(t *testing.T) {
	const increments, rounds = 200, 10
	transaction := redistest.Pipeline(slices.Concat([]string{"MULTI"}, slices.Repeat([]string{"INCR {q}n"}, increments), []string{"EXEC"})...)
	long := redistest.Encode("SET", "{q}long", strings.Repeat("v", 300*kib))
	on(t, []setup{single, pooled, cluster}, func(w *world) {
		s, total := w.start(), 0
		for _, between := range []string{"", long, redistest.Pipeline("CLIENT SETNAME leaving", "SELECT 0")} {
			for range rounds {
				w.redis.Ask("RPUSH q job")
				sendAndLeave(s.Dial(), redistest.Pipeline("BLPOP q 0")+between+transaction)
				total += increments
				rig.Equal(w, redistest.Number(w, w.redis.Ask("INCRBY {q}n 0")), total)
			}
		}
	})
}

func TestNoJobIsPoppedForAClientThatLeftWithCommandsWaiting(t *testing.T) {
	on(t, []setup{single, pooled, cluster}, func(w *world) {
		s := w.start()
		blocked := func() int { return len(w.connections(" flags=b ")) }
		for _, behind := range [][]string{{"QUIT"}, {"SELECT 0", "GET k"}, {"MULTI", "SELECT 0", "INCR n", "EXEC"}} {
			c := s.Dial()
			c.SendPipeline(append([]string{"BLPOP q 0"}, behind...)...)
			s.Eventually("it is blocked", func() bool { return blocked() == 1 })
			c.Close()
			s.Eventually("Redis knows that it has left", func() bool { return blocked() == 0 })
		}
		rig.Equal(w, w.redis.Ask("GET n"), rig.Null)
	})
}

// sendAndLeave returns the last reply to a pipeline whose client closes its side at once.
func sendAndLeave(c *redistest.Conn, raw string) (last string) {
	defer c.Close()
	c.SendRaw(raw)
	c.CloseWrite()
	for {
		reply, err := c.TryRead()
		if err != nil {
			return last
		}
		last = reply
	}
}

func TestAWatchHoldsForAClientThatClosesItsSide(t *testing.T) {
	on(t, []setup{single, pooled, cluster}, func(w *world) {
		s := w.start()
		pipeline := redistest.Pipeline("WAIT 0 0", "CLIENT SETNAME leaving", "MULTI", "SET k mine", "EXEC")
		for range 20 {
			c := s.Dial()
			c.Run("SET k 0", "WATCH k")
			rig.Equal(w, sendAndLeave(c, pipeline), rig.Array(rig.OK))

			c = s.Dial()
			c.Run("SET k 0", "WATCH k")
			w.redis.Ask("SET k other")
			rig.Equal(w, sendAndLeave(c, pipeline), "*-1\r\n")
		}
	})
}

func TestWaitCoversThePopOfAClientThatClosesItsSide(t *testing.T) {
	on(t, oneServer, func(w *world) {
		replica := redistest.StartReplica(w, w.redis.Servers[0])
		s := w.start()
		w.redis.Ask("RPUSH q" + strings.Repeat(" job", 40))
		replica.Freeze()
		defer replica.Thaw()
		for range 40 {
			// A WAIT that blocks is dropped with its client, and then the pop's reply is the last.
			last := sendAndLeave(s.Dial(), redistest.Pipeline("BLPOP q 0", "WAIT 1 1"))
			rig.Expect(w, "a count of 0, or none", last == rig.Integer(0) || last == redistest.Encode("q", "job"), true)
		}
	})
}
