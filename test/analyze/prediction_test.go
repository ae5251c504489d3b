package analyze_test

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"heatsink/internal/cli/analyze"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const commands = 2000

// sendMix sends the same commands each time, one at a time, from clients that take turns.
func sendMix(clients []*redistest.Conn) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range commands {
		conn, hot := clients[i%len(clients)], fmt.Sprint("product:", random.IntN(10))
		switch n := random.IntN(100); {
		case n < 4:
			conn.Do("SET", hot, "new", "EX", "3600")
		case n < 6:
			conn.Do("EVAL", "return redis.call('set', KEYS[1], 'scripted')", "1", hot)
		case n < 26:
			conn.Do("GET", fmt.Sprint("session:", i))
		default:
			conn.Do("GET", hot)
		}
	}
}

// Keys stay hot and cached for longer than the test, so its speed hardly matters.
func TestPredictionIsWithinFivePointsOfARealSidecar(t *testing.T) {
	t.Parallel()
	redis := rig.Single(t)
	monitor := redistest.Dial(t, redis.Addr)
	monitor.Run("MONITOR")
	direct := []*redistest.Conn{redistest.Dial(t, redis.Addr), redistest.Dial(t, redis.Addr)}
	sendMix(direct)
	direct[0].Run("ECHO end")
	var log strings.Builder
	for line := monitor.Read(); !strings.Contains(line, `"ECHO"`); line = monitor.Read() {
		log.WriteString(line)
	}
	monitor.Close()
	report, err := analyze.Log(t.Context(), settings(t, rig.EasilyHot()...), "the log", strings.NewReader(log.String()), analyze.Progress{Writer: io.Discard})
	rig.Must(t, err)
	rig.Equal(t, report.Commands, commands)

	clients := redis.Start(rig.EasilyHot()...).Clients(2)
	redis.CommandsDuring(func() { sendMix(clients) })
	ran := int64(redis.CallsExcept("info", "config", "ping")) - report.ScriptCommands // the sidecar's watch grows with time
	kept := 1 - float64(ran)/commands
	t.Logf("predicted %.3f, and Redis was spared %.3f", report.KeptOffRedis, kept)
	if kept < 0.4 || math.Abs(report.KeptOffRedis-kept) > 0.05 {
		t.Fail()
	}
}
