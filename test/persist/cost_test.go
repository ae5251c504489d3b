package persist

import (
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"
)

// commands counts all that Redis has run, those inside scripts too, less the test's own asking.
func (w *world) commands() (total int) {
	for _, found := range regexp.MustCompile(`cmdstat_(\S+):calls=(\d+)`).FindAllStringSubmatch(w.nodes[0].Do("INFO", "commandstats"), -1) {
		if calls, _ := strconv.Atoi(found[2]); found[1] != "info" && found[1] != "ping" {
			total += calls
		}
	}
	return total
}

// A slow machine sends fewer, so this cannot fail for its speed.
func TestAnIdleRuleCostsRedisLittle(t *testing.T) {
	w := onSQLite(t)
	a := w.start(views("every: 1s"))
	w.start(views("every: 1s"))
	w.awaitWritten(a)
	time.Sleep(2 * time.Second) // until both have seen that
	began, before := time.Now(), w.commands()
	time.Sleep(6 * time.Second)
	rate := float64(w.commands()-before) / time.Since(began).Seconds()
	if t.Logf("%.1f commands a second for two sidecars", rate); rate >= 10 {
		t.Error("want under 10")
	}
}

func TestAHotCounterIsSummedAndMarkedRarely(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		for i, rule := range []string{views(never), added(never)} {
			s, key, began := w.start(rule), "views:"+strconv.Itoa(i+1), time.Now()
			c := s.Dial()
			send(w.t, c, "INCR "+key)
			w.direct("CONFIG RESETSTAT")
			const sent = 4000
			for range sent / 200 {
				send(w.t, c, slices.Repeat([]string{"INCRBY " + key + " 1"}, 200)...)
			}
			trips := w.nodes[0].Calls("incrby")
			if w.t.Logf("%d increments in %d round trips", sent, trips); trips > sent/10 {
				w.t.Error("want at least 10 in each")
			}
			if marked := w.nodes[0].Calls("zadd"); marked > 2+int(time.Since(began)/(100*time.Millisecond)) {
				w.t.Errorf("they were marked %d times", marked)
			}
			s.Stop()
			w.expectColumn("views", i+1, 201+sent)
		}
	})
}
