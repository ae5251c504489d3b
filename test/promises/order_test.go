package promises

import (
	"fmt"
	"strconv"
	"strings"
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

// A writer raises data and then flag. So whoever reads flag first can never find data behind it.
func TestAPipelineSeesWritesInTheirOrder(t *testing.T) {
	t.Parallel()
	for name, around := range map[string][]string{"on the lane": {"PING", "PING"}, "in transactions": {"MULTI", "EXEC"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, rig.Rules(t, `{match: "flag", threshold: 1000000}`))
			writer, readers, n := r.Client("MSET data 0 flag 0"), r.Clients(5), 0
			r.repeatUntil("hits and shared reads", func() bool {
				for range 40 {
					n++
					for i, reader := range readers {
						if i == n%len(readers) {
							writer.SendPipeline(around[0], fmt.Sprint("SET data ", n), fmt.Sprint("SET flag ", n), around[1])
						}
						reader.SendPipeline("SET mine 1", "GET data", "GET flag", "GET data", "GET flag", "GET data", "STRLEN flag")
					}
					for _, reader := range readers {
						expectRising(t, reader)
					}
					for range 4 {
						writer.Read()
					}
					readers[0].Run("GET data", "GET data", "GET data") // earns the next fill
				}
				s := r.Stats()
				return n >= 200 && s.MergeSaved+s.CommandsCache >= 100
			})
		})
	}
}

func expectRising(t *testing.T, reader *redistest.Conn) {
	t.Helper()
	reader.ExpectNext(rig.OK)
	var seen [5]int
	for i := range seen {
		seen[i], _ = strconv.Atoi(strings.Fields(reader.Read())[1])
	}
	if reader.Read(); seen[2] < max(seen[0], seen[1]) || seen[4] < max(seen[2], seen[3]) {
		t.Fatalf("data, flag, data, flag, data were %v", seen)
	}
}
