package stampede

import (
	"slices"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// nilsOf waits for an early miss, and counts the nils of its turn. One connection stands for a
// pool that lends it to one caller after another.
func nilsOf(t *testing.T, c *redistest.Conn, key string) int {
	t.Helper()
	c.Await("GET "+key, rig.Null)
	nils := 1
	for range 30 {
		if c.Ask("GET "+key) == rig.Null {
			nils++
		}
	}
	return nils
}

func expectNils(t *testing.T, c *redistest.Conn, key string, want int) {
	t.Helper()
	if got := nilsOf(t, c, key); got != want {
		t.Fatalf("%s: the turn gave %d nils, want %d", key, got, want)
	}
}

func TestARuleRemembersThatItsCallersCheckTwiceUntilTheyDoNot(t *testing.T) {
	r := single(t)
	r.missedTurn("early:a", "SET early:a v")
	for _, key := range []string{"early:b", "early:c"} {
		r.Ask("SET " + key + " v EX 60")
	}
	s := r.sidecar("early:a", "early:b", "early:c")
	c, other := s.Dial(), s.Dial()
	c.Await("GET early:a", rig.Null)
	other.Expect("GET early:a", rig.Bulk("v"))
	c.Expect("GET early:a", rig.Null, "GET early:a", rig.Bulk("v"))
	other.Expect("SET early:a new EX 3600", rig.OK)

	expectNils(t, c, "early:b", 2)
	c.Expect("SET early:b one EX 3600", rig.OK, "SET early:b another EX 3600", rig.OK)
	expectNils(t, c, "early:c", 1)
}

func TestRebuildersThatFailNeverEarnMoreThanTwoNils(t *testing.T) {
	r := single(t)
	r.Ask("SET k v EX 60")
	s := start(t, r.Addr, `rules: [{match: k, refresh: {mode: early-miss, before: 2m}, lease: 30ms}]`, "k")
	c, nils := s.Dial(), uint64(0)
	redistest.Eventually(t, "ten turns", func() bool {
		if c.Ask("GET k") == rig.Null {
			nils++
		}
		return s.stats().EarlyMisses >= 10
	})
	if turns := s.stats().EarlyMisses; nils >= 2*turns {
		t.Errorf("%d turns gave %d nils", turns, nils)
	}
}

func TestAnExpiryThatDrawsOneWriteEarnsMoreNils(t *testing.T) {
	for name, c := range map[string]struct{ writes, later int }{"a lock": {1, 20}, "a stampede": {10, 2}} {
		t.Run(name, func(t *testing.T) {
			r := single(t)
			r.missedTurn("early:later", "SET early:later v")
			r.Ask("SET early:first v EX 60")
			s := r.sidecar("early:k", "early:later", "early:first")
			conn := s.Dial()
			redistest.Eventually(t, "a turn before the value expires", func() bool {
				conn.Expect("SET early:k v PX 500", rig.OK)
				conn.Await("GET early:k", rig.Null)
				return s.stats().EarlyMisses > 0
			})
			redistest.Eventually(t, "the value expires", func() bool { return r.pttl("early:k") == -2 })
			always(t, conn, "GET early:k", rig.Null, times(10))
			always(t, conn, "SET early:k v EX 3600", rig.OK, times(c.writes))

			// A read that comes just as the value expires may not be counted.
			later := nilsOf(t, conn, "early:later")
			if later > c.later || later <= c.later/4 {
				t.Fatalf("the turn gave %d nils, want about %d", later, c.later)
			}
			conn.Expect("SET early:later v EX 3600", rig.OK)
			if c.writes > 1 { // so soon after a stampede, nothing is learnt
				later = 1
			}
			expectNils(t, conn, "early:first", later)
		})
	}
}

func TestASecondCheckUnderLeaseIsHeldOnlyTheFirstTime(t *testing.T) {
	r := single(t)
	s := r.sidecar("lease:a", "lease:b")
	c, other := s.Dial(), s.Dial()
	c.Expect("GET lease:a", rig.Null)
	c.SendPipeline("GET lease:a")
	s.awaitWaiters(1)
	r.endLease("lease:a")
	c.ExpectNext(rig.Null)
	c.Expect("SET lease:a v", rig.OK, "GET lease:b", rig.Null)

	other.SendPipeline("GET lease:b")
	s.awaitWaiters(1)
	c.Expect("GET lease:b", rig.Null, "SET lease:b v", rig.OK)
	other.ExpectNext(rig.Bulk("v"))
}

func TestALeaseThatIsNotUsedLeavesTheNextWithOneNil(t *testing.T) {
	// With no writes, the key has no row.
	for _, writes := range []int{0, 5} {
		t.Run("", func(t *testing.T) {
			r := single(t)
			s := r.sidecar("lease:a", "lease:b")
			c := s.Dial()
			c.Expect("GET lease:a", rig.Null)
			c.SendPipeline(slices.Repeat([]string{"GET lease:a"}, 5)...)
			s.awaitWaiters(5)
			r.endLease("lease:a")
			c.ExpectNext(rig.Null, rig.Null, rig.Null, rig.Null, rig.Null)
			for range writes {
				c.Expect("SET lease:a v", rig.OK)
			}

			c.Expect("GET lease:b", rig.Null)
			c.SendPipeline("GET lease:b")
			s.awaitWaiters(1)
		})
	}
}
