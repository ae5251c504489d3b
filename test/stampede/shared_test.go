package stampede

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// sharing returns a connection that has the lease on lease:k, and on which two other
// callers' reads are held.
func sharing(t *testing.T, read string) *redistest.Conn {
	s := single(t).sidecar("lease:k")
	c := s.Dial()
	c.Expect(read, rig.Null)
	for held := range 2 {
		c.SendPipeline(read)
		s.awaitWaiters(held + 1)
	}
	return c
}

func TestTheRebuildersWritePassesTheReadsHeldOnItsConnection(t *testing.T) {
	large := strings.Repeat("v", 2<<20)
	for name, c := range map[string]struct {
		read    string
		writes  []string
		replies []string
	}{
		"a string":      {"GET lease:k", []string{"SET lease:k v", "GET lease:k"}, []string{rig.Bulk("v"), rig.Bulk("v"), rig.OK, rig.Bulk("v")}},
		"a large one":   {"GET lease:k", []string{"SET lease:k " + large}, []string{rig.Bulk(large), rig.Bulk(large), rig.OK}},
		"a hash":        {"HGET lease:k f", []string{"HSET lease:k e v", "HSET lease:k f v", "EXPIRE lease:k 60"}, []string{rig.Bulk("v"), rig.Bulk("v"), ":1", ":1", ":1"}},
		"a transaction": {"GET lease:k", []string{"MULTI", "SET lease:k v", "EXEC"}, []string{rig.Bulk("v"), rig.Bulk("v"), rig.OK, "+QUEUED", "*1"}},

		// These replies are needed before the value can be whole.
		"a lock":      {"GET lease:k", []string{"SET lock 1 NX"}, []string{rig.Null, rig.Null, rig.OK}},
		"a read":      {"GET lease:k", []string{"GET other"}, []string{rig.Null, rig.Null, rig.Null}},
		"half a hash": {"HGET lease:k f", []string{"HSET lease:k f v"}, []string{rig.Null, rig.Null, ":1"}},
	} {
		t.Run(name, func(t *testing.T) {
			conn := sharing(t, c.read)
			conn.SendPipeline(c.writes...)
			conn.ExpectNext(c.replies...)
		})
	}
}

func TestAWriteNeverPassesAReadOfItsOwnPipeline(t *testing.T) {
	s := single(t).sidecar("lease:k", "lease:cut")
	c := s.Dial()
	c.Expect("GET lease:k", rig.Null)
	c.SendPipeline("GET lease:k", "SET lease:k v", "GET lease:k")
	c.ExpectNext(rig.Null, rig.OK, rig.Bulk("v"))

	c.Expect("GET lease:cut", rig.Null)
	pipeline := redistest.Pipeline("GET lease:cut", "SET lease:cut v")
	c.SendRaw(pipeline[:len(pipeline)-3])
	s.awaitWaiters(1)
	c.SendRaw(pipeline[len(pipeline)-3:])
	c.ExpectNext(rig.Null, rig.OK)
}

func TestNothingPassesAHeldReadOnAConnectionThatHadNoNil(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, c := s.Dial(), s.Dial()
	owner.Expect("GET lease:k", rig.Null)
	c.SendPipeline("GET lease:k")
	s.awaitWaiters(1)
	c.SendPipeline("SET lease:k second")
	always(t, owner, "EXISTS lease:k", ":0", times(20))
	owner.Expect("SET lease:k first", rig.OK)
	c.ExpectNext(rig.Bulk("first"), rig.OK)
}

func TestARebuilderIsNotHeldForItsOwnLease(t *testing.T) {
	s := single(t).sidecar("lease:h", "lease:k")
	c, other := s.Dial(), s.Dial()
	c.SendPipeline("HGET lease:h a", "HGET lease:h b", "HGETALL lease:h")
	c.ExpectNext(rig.Null, rig.Null, "*0")
	if got := s.stats().WaitsMissed; got != 0 {
		t.Errorf("%d reads of the pipeline were held", got)
	}
	c.Expect("HGET lease:h c", rig.Null)

	other.Expect("GET lease:k", rig.Null)
	other.SendPipeline("GET lease:k", "SET lock 1 NX")
	other.ExpectNext(rig.Null, rig.OK)
}

func TestHeldReadsAreAnsweredWhenTheirClientStopsSending(t *testing.T) {
	c := sharing(t, "GET lease:k")
	c.CloseWrite()
	c.ExpectNext(rig.Null, rig.Null)
	c.ExpectClosed()
}

func TestAPoolThatRunsOutWaitsNoLongerThanTheLease(t *testing.T) {
	s := start(t, single(t).Addr, `rules: [{match: k, lease: 300ms}]`, "k")
	only := s.Dial()
	only.Expect("GET k", rig.Null, "GET k", rig.Null, "SET k v", rig.OK, "GET k", rig.Bulk("v"))
}
