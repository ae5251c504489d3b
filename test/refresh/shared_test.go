package refresh

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// sharing returns a connection that has the lease on lease:k, and on which two other
// callers' reads are held.
func sharing(t *testing.T, read string) *redistest.Conn {
	s := single(t).sidecar("lease:k")
	c := s.Dial()
	expect(t, c, read, null)
	for held := range 2 {
		send(c, read)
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
		"a string":      {"GET lease:k", []string{"SET lease:k v", "GET lease:k"}, []string{bulk("v"), bulk("v"), ok, bulk("v")}},
		"a large one":   {"GET lease:k", []string{"SET lease:k " + large}, []string{bulk(large), bulk(large), ok}},
		"a hash":        {"HGET lease:k f", []string{"HSET lease:k e v", "HSET lease:k f v", "EXPIRE lease:k 60"}, []string{bulk("v"), bulk("v"), ":1", ":1", ":1"}},
		"a transaction": {"GET lease:k", []string{"MULTI", "SET lease:k v", "EXEC"}, []string{bulk("v"), bulk("v"), ok, "+QUEUED", "*1"}},

		// These replies are needed before the value can be whole.
		"a lock":      {"GET lease:k", []string{"SET lock 1 NX"}, []string{null, null, ok}},
		"a read":      {"GET lease:k", []string{"GET other"}, []string{null, null, null}},
		"half a hash": {"HGET lease:k f", []string{"HSET lease:k f v"}, []string{null, null, ":1"}},
	} {
		t.Run(name, func(t *testing.T) {
			conn := sharing(t, c.read)
			send(conn, c.writes...)
			receive(t, conn, c.replies...)
		})
	}
}

func TestAWriteNeverPassesAReadOfItsOwnPipeline(t *testing.T) {
	s := single(t).sidecar("lease:k", "lease:cut")
	c := s.Dial()
	expect(t, c, "GET lease:k", null)
	send(c, "GET lease:k", "SET lease:k v", "GET lease:k")
	receive(t, c, null, ok, bulk("v"))

	expect(t, c, "GET lease:cut", null)
	pipeline := encode([]string{"GET lease:cut", "SET lease:cut v"})
	c.SendRaw(pipeline[:len(pipeline)-3])
	s.awaitWaiters(1)
	c.SendRaw(pipeline[len(pipeline)-3:])
	receive(t, c, null, ok)
}

func TestNothingPassesAHeldReadOnAConnectionThatHadNoNil(t *testing.T) {
	s := single(t).sidecar("lease:k")
	owner, c := s.Dial(), s.Dial()
	expect(t, owner, "GET lease:k", null)
	send(c, "GET lease:k")
	s.awaitWaiters(1)
	send(c, "SET lease:k second")
	always(t, owner, "EXISTS lease:k", ":0", times(20))
	expect(t, owner, "SET lease:k first", ok)
	receive(t, c, bulk("first"), ok)
}

func TestARebuilderIsNotHeldForItsOwnLease(t *testing.T) {
	s := single(t).sidecar("lease:h", "lease:k")
	c, other := s.Dial(), s.Dial()
	send(c, "HGET lease:h a", "HGET lease:h b", "HGETALL lease:h")
	receive(t, c, null, null, "*0")
	if got := s.stats().WaitsMissed; got != 0 {
		t.Errorf("%d reads of the pipeline were held", got)
	}
	expect(t, c, "HGET lease:h c", null)

	expect(t, other, "GET lease:k", null)
	send(other, "GET lease:k", "SET lock 1 NX")
	receive(t, other, null, ok)
}

func TestHeldReadsAreAnsweredWhenTheirClientStopsSending(t *testing.T) {
	c := sharing(t, "GET lease:k")
	c.CloseWrite()
	receive(t, c, null, null)
	c.ExpectClosed()
}

func TestAPoolThatRunsOutWaitsNoLongerThanTheLease(t *testing.T) {
	s := start(t, single(t).server.Addr, `rules: [{match: k, lease: 300ms}]`, "k")
	only := s.Dial()
	expect(t, only, "GET k", null, "GET k", null, "SET k v", ok, "GET k", bulk("v"))
}
