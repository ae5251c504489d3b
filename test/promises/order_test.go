package promises

import (
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// pipelineBehindHeldLane sends two commands in one write, and returns once the
// first is held on its way to Redis. Keep-alives must be off, or one could pass for it.
func (r *relayed) pipelineBehindHeldLane(c *redistest.Conn, first, second string) (release func()) {
	r.T.Helper()
	release = r.relay.Hold(lane, redistest.ToServer)
	c.SendPipeline(first, second)
	r.awaitHeld(lane)
	return release
}

// 1. A client pipelines STRLEN, which goes to Redis, and GET, which is cached.
// 2. Another client's SET is acknowledged.
// 3. Redis runs the STRLEN, which sees the new value. So must the GET.
func TestPipelinedReadNeverGoesBackInTime(t *testing.T) {
	t.Parallel()
	r := start(t, "--keepalive", "0")
	reader, writer := r.Client("SET k old"), r.Client("HELLO 3")
	r.Heat(reader, "GET", "k")
	writer.Run("WATCH other")

	release := r.pipelineBehindHeldLane(reader, "STRLEN k", "GET k")
	writer.Run("SET k longer")
	release()
	if length, value := reader.Read(), reader.Read(); length == rig.Integer(6) && value != rig.Bulk("longer") {
		t.Fatalf("STRLEN saw the new value, and the GET behind it gave %q", value)
	}
}

func TestReadBehindASlowCommandDoesNotOutliveTheTTL(t *testing.T) {
	t.Parallel()
	r := start(t, "--keepalive", "0")
	c := r.Client()
	expired := r.heatExpiring(c)
	release := r.pipelineBehindHeldLane(c, "PTTL k", "GET k")
	time.Sleep(time.Until(expired))
	release()
	c.ExpectNext(rig.Integer(-2), rig.Null)
}

func TestReadBehindASlowCommandDoesNotOutliveMaxAge(t *testing.T) {
	t.Parallel()
	r := start(t, "--max-age", shortAge.String(), "--keepalive", "0")
	c := r.Client("SET k old")
	r.Heat(c, "GET", "k")
	release := r.pipelineBehindHeldLane(c, "GET cold", "GET k")
	r.direct.Run("SET k new")
	time.Sleep(shortAge)
	release()
	c.ExpectNext(rig.Null, rig.Bulk("new"))
}
