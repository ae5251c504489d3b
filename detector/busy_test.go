package detector_test

import (
	"testing"
	"time"

	"heatsink/detector"
)

func TestBusyFollowsASpikeWithinASecondWhateverThePolicy(t *testing.T) {
	for name, p := range map[string]detector.Policy{
		"hot":           standard(),
		"never hot":     {Threshold: 1 << 30, Window: time.Hour},
		"a tiny window": {Threshold: 1000, Window: 10 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			d, a, now := detector.New(), access(1), time.Duration(0)
			play := func(perSec int, length time.Duration) {
				for end := now + length; now < end; now += ms {
					burst(d, a, p, perSec/1000, now)
				}
			}
			play(1000, 3*sec)
			if busy := d.Busy(1100, now); len(busy) > 0 {
				t.Fatalf("before the spike: %v", busy)
			}
			play(6000, sec)
			if busy := d.Busy(5000, now); len(busy) != 1 || busy[0].Key != "key:1" {
				t.Fatalf("a second into the spike: %v", busy)
			}
			for range 5 {
				play(6000, 600*ms)
				wantAbout(t, "the steady rate", float64(d.Busy(1, now)[0].PerSec), 6000, 0.07)
			}
			if busy := d.Busy(0, now+1600*ms); len(busy) > 0 {
				t.Fatalf("after the spike: %v", busy)
			}
		})
	}
}

func TestBusyDoesNotScaleUpAShortBurst(t *testing.T) {
	d := detector.New()
	burst(d, access(1), standard(), 4000, 5*sec)
	if busy := d.Busy(4000, 5*sec+ms); len(busy) != 1 || busy[0].PerSec != 4000 {
		t.Fatalf("got %v", busy)
	}
}
