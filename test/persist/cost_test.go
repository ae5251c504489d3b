package persist

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// A slow machine sends fewer, so this cannot fail for its speed.
func TestAnIdleRuleCostsRedisLittle(t *testing.T) {
	w := onSQLite(t)
	a := w.start(views("every: 1s"))
	w.start(views("every: 1s"))
	w.awaitWritten(a)
	time.Sleep(2 * time.Second) // until both have seen that
	began, before := time.Now(), w.CallsExcept("info", "ping")
	time.Sleep(6 * time.Second)
	rate := float64(w.CallsExcept("info", "ping")-before) / time.Since(began).Seconds()
	if t.Logf("%.1f commands a second for two sidecars", rate); rate >= 10 {
		t.Error("want under 10")
	}
}

func TestAHotCounterIsSummedAndMarkedRarely(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		for i, rule := range []string{views(never), added(never)} {
			s, key, began := w.start(rule), "views:"+strconv.Itoa(i+1), time.Now()
			c, sleeper := s.Dial(), redistest.Dial(w.T, w.Servers[0].Addr)
			c.RunPipeline("INCR " + key)
			w.Ask("CONFIG RESETSTAT")
			const sent = 4000
			for range sent / 200 {
				// Increments gather during a round trip, which on loopback can be shorter than reading them takes.
				sleeper.SendPipeline("DEBUG SLEEP 0.03")
				c.RunPipeline(slices.Repeat([]string{"INCRBY " + key + " 1"}, 200)...)
				sleeper.ExpectNext(rig.OK)
			}
			trips := w.Servers[0].Calls("incrby")
			if w.T.Logf("%d increments in %d round trips", sent, trips); trips > sent/10 {
				w.T.Error("want at least 10 in each")
			}
			if marked := w.Servers[0].Calls("zadd"); marked > 2+int(time.Since(began)/(100*time.Millisecond)) {
				w.T.Errorf("they were marked %d times", marked)
			}
			s.Stop()
			w.expectColumn("views", i+1, 201+sent)
		}
	})
}
