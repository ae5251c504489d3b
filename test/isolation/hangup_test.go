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
				c := s.Dial()
				c.SendRaw(redistest.Pipeline("BLPOP q 0") + between + transaction)
				c.CloseWrite()
				for err := error(nil); err == nil; {
					_, err = c.TryRead()
				}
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
