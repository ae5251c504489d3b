package promises

import (
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
)

// pipelineBehindHeldLane sends two commands in one write, and returns once the
// first is held on its way to Redis. Keep-alives must be off, or one could pass for it.
func (r *rig) pipelineBehindHeldLane(c *redistest.Conn, first, second string) (release func()) {
	r.t.Helper()
	release = r.relay.Hold(lane, redistest.ToServer)
	send(c, first, second)
	r.awaitHeld(lane)
	return release
}

// 1. A client pipelines STRLEN, which goes to Redis, and GET, which is cached.
// 2. Another client's SET is acknowledged.
// 3. Redis runs the STRLEN, which sees the new value. So must the GET.
func TestPipelinedReadNeverGoesBackInTime(t *testing.T) {
	t.Parallel()
	r := start(t, "--keepalive", "0")
	reader, writer := r.client("SET k old"), r.client("HELLO 3")
	r.heat(reader, "GET k")
	r.run(writer, "WATCH other")

	release := r.pipelineBehindHeldLane(reader, "STRLEN k", "GET k")
	r.run(writer, "SET k longer")
	release()
	if length, value := reader.Read(), reader.Read(); length == integer(6) && value != bulk("longer") {
		t.Fatalf("STRLEN saw the new value, and the GET behind it gave %q", value)
	}
}

func TestReadBehindASlowCommandDoesNotOutliveTheTTL(t *testing.T) {
	t.Parallel()
	r := start(t, "--keepalive", "0")
	c := r.client()
	expired := r.heatExpiring(c)
	release := r.pipelineBehindHeldLane(c, "PTTL k", "GET k")
	time.Sleep(time.Until(expired))
	release()
	r.expectNext(c, integer(-2), null)
}

func TestReadBehindASlowCommandDoesNotOutliveMaxAge(t *testing.T) {
	t.Parallel()
	r := start(t, "--max-age", shortAge.String(), "--keepalive", "0")
	c := r.client("SET k old")
	r.heat(c, "GET k")
	release := r.pipelineBehindHeldLane(c, "GET cold", "GET k")
	r.run(r.direct, "SET k new")
	time.Sleep(shortAge)
	release()
	r.expectNext(c, null, bulk("new"))
}
