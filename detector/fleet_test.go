package detector_test

import (
	"fmt"
	"testing"
	"time"

	"heatsink/detector"
)

func drained(d *detector.Detector, q detector.Quota, now time.Duration) string {
	var text string
	for _, c := range d.Drain(q, now) {
		text += fmt.Sprintf("%s=%d ", c.Key, c.Accesses)
	}
	return text
}

func TestDrainGivesOutEachAccessOnceBusiestFirst(t *testing.T) {
	const days = 24 * time.Hour
	for _, start := range []time.Duration{sec, 1<<31*ms - 150*ms, 400 * days} { // its times wrap
		d, q := detector.New(), detector.Quota{Keys: 2, LeastShare: 0.02}
		for key, n := range []int{1, 5, 20, 10} {
			burst(d, access(uint64(key)), standard(), n, start)
		}
		for i, want := range []string{"key:2=20 key:3=10 ", "key:1=5 ", ""} {
			if got := drained(d, q, start+time.Duration(i)*100*ms); got != want {
				t.Errorf("from %v, call %d: got %q, want %q", start, i, got, want)
			}
		}
		burst(d, access(2), standard(), 300, start+300*ms)
		burst(d, access(0), standard(), 1, start+300*ms)
		if got := drained(d, q, start+400*ms); got != "key:2=300 key:0=2 " {
			t.Errorf("from %v, after more: got %q", start, got)
		}
	}
}

func TestDrainForgetsWhatHasLeftTheWindow(t *testing.T) {
	d := detector.New()
	burst(d, access(1), standard(), 50, sec)
	burst(d, access(2), standard(), 50, sec)
	burst(d, access(2), standard(), 3, 5*sec)
	if got := drained(d, detector.Quota{Keys: 8}, 5*sec); got != "key:2=3 " {
		t.Errorf("got %q", got)
	}
}

func TestKeysKnownToBeHotLeaveRoomInADrain(t *testing.T) {
	d := detector.New()
	for key := range uint64(4) {
		a := access(key)
		d.Push(a.Key, a.Hash, 0, detector.Fleet, time.Hour, sec)
		burst(d, a, standard(), 50+int(key), sec)
	}
	burst(d, access(9), standard(), 2, sec)
	if got := drained(d, detector.Quota{Keys: 2}, sec); got != "key:9=2 key:3=53 " {
		t.Errorf("got %q", got)
	}
}

func TestAPushedKeyIsHotUntilItsLastCauseEnds(t *testing.T) {
	d, a := detector.New(), access(1)
	hotAt := func(now time.Duration) bool { return d.Observe(a, standard(), now).Hot() }
	d.Push(a.Key, a.Hash, 0, detector.Fleet, 10*sec, 0)
	d.Push(a.Key, a.Hash, 0, detector.Prewarmed, time.Hour, 0)
	if k := listed(t, d, a, sec); !hotAt(sec) || k.Pushed != detector.Prewarmed || !k.Fleet {
		t.Errorf("with both causes: %+v", k)
	}
	d.Push(a.Key, a.Hash, 0, detector.Prewarmed, 0, 2*sec)
	if !hotAt(9*sec) || listed(t, d, a, 9*sec).Pushed != detector.Fleet {
		t.Error("not hot for the fleet")
	}
	if hotAt(10 * sec) {
		t.Error("still hot")
	}
}

func TestPushesAreBoundedAndMakeRoomAsTheyEnd(t *testing.T) {
	d := detector.New()
	push := func(key uint64, now time.Duration) bool {
		a := access(key)
		return d.Push(a.Key, a.Hash, 0, detector.Fleet, sec, now)
	}
	for key := range uint64(detector.MaxPushed) {
		if !push(key, sec) {
			t.Fatalf("no room for key %d", key)
		}
	}
	if push(1<<20, sec) || d.Stats(sec).DetectorOverflows != 1 {
		t.Error("one more was taken, or not counted")
	}
	if !push(1<<20, 3*sec) {
		t.Error("no room after the others have ended")
	}
}

// BenchmarkDrain is the work of one report, with a full table whose keys all have news.
func BenchmarkDrain(b *testing.B) {
	d, q := detector.New(), detector.Quota{Keys: 32, LeastShare: 1.0 / 64}
	for now := sec; b.Loop(); now += 100 * ms {
		b.StopTimer()
		for key := range uint64(10_000) {
			burst(d, access(key), standard(), 2, now)
		}
		b.StartTimer()
		d.Drain(q, now)
	}
}
