package persist

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestItGoesOnWhileRedisIsFull(t *testing.T) {
	onEachDatabase(t, func(w *world) {
		w.Ask("SADD visitors:1 a b c")
		s := w.start(sizes)
		w.awaitColumn("visitors", 1, 3)
		w.Ask("CONFIG SET maxmemory 1")
		w.Ask("DEL " + w.stored("lock")[0])
		s.Dial().RunPipeline("SREM visitors:1 a")
		w.awaitColumn("visitors", 1, 2)
	})
}

// If Redis had room again by then, it would run with no guard in its step.
func TestAnIncrementThatAFullRedisRefusesIsNotSentAgain(t *testing.T) {
	w := onSQLite(t)
	c := w.start(added(never)).Dial()
	c.RunPipeline("INCRBYFLOAT views:1 1")
	w.Ask("CONFIG SET maxmemory 1")
	if got := c.Do("INCRBYFLOAT", "views:1", "1"); !strings.HasPrefix(got, "-OOM ") {
		t.Errorf("got %q", got)
	}
	if got := regexp.MustCompile(`incrbyfloat:.*`).FindString(w.Ask("INFO commandstats")); !strings.Contains(got, "rejected_calls=1,") {
		t.Errorf("Redis counts %s", got)
	}
	c.Expect("DEL views:1", ":1\r\n")
}

func TestWhatAFullRedisRunsOnOtherKeysItRunsOnPersistedOnes(t *testing.T) {
	w := onSQLite(t)
	c := w.start(newVisitors).Dial()
	keys := []string{"plain:1", "visitors:1"}
	for _, key := range keys {
		c.RunPipeline("XADD "+key+" 1-1 a b", "XGROUP CREATE "+key+" g 0", "SADD new:"+key+" a")
	}
	w.Ask("CONFIG SET maxmemory 1")
	for _, key := range keys {
		for _, command := range []string{"XREADGROUP GROUP g c STREAMS %s >", "XAUTOCLAIM %s g d 0 0", "XACK %s g 1-1", "RENAME new:%s %[1]s"} {
			c.RunPipeline(fmt.Sprintf(command, key))
		}
	}
}
