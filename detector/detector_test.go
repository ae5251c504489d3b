package detector_test

import (
	"math"
	"testing"
	"time"

	"heatsink/detector"
)

func TestKeyTurnsHotOnTheCrossingAccess(t *testing.T) {
	for _, window := range []time.Duration{10 * ms, sec, time.Hour} {
		for _, threshold := range []int{1, 2, 5, 100, 120, 121, 1000, 10_000} {
			d, a := detector.New(), access(1)
			p := detector.Policy{Threshold: threshold, Window: window}
			start, step := 400*24*time.Hour, window*9/10/time.Duration(threshold)
			for i := 1; i <= threshold; i++ {
				a.Write = i%3 == 0
				if hot := d.Observe(a, p, start+time.Duration(i)*step).Hot(); hot != (i == threshold) {
					t.Fatalf("%+v: access %d: hot = %v", p, i, hot)
				}
			}
		}
	}
}

func TestKeyTurnsHotOnTheCrossingAccessDuringAScan(t *testing.T) {
	d, p := detector.New(), standard()
	var cold scan
	cold.run(d, p, 30_000, 0, sec)
	for i := 1; i <= p.Threshold; i++ {
		now := sec + time.Duration(i)*5*ms
		for key := range uint64(200) {
			if hot := d.Observe(access(key), p, now).Hot(); hot != (i == p.Threshold) {
				t.Fatalf("key %d, access %d: hot = %v", key, i, hot)
			}
		}
		cold.run(d, p, 500, now, 5*ms)
	}
}

func TestBurstAcrossAWindowEdgeIsCaught(t *testing.T) {
	d, p := detector.New(), standard()
	// Wherever fixed windows had their edges, some of these would straddle one.
	for key := range uint64(200) {
		start := time.Duration(key) * 2010 * ms
		burst(d, access(key), p, 1, start)
		burst(d, access(key), p, 50, start+900*ms)
		if got := burst(d, access(key), p, 50, start+1899*ms); got != 50 {
			t.Fatalf("key %d: hot on access %d of the second half, want 50", key, got)
		}
	}
}

func TestKeyJustUnderTheThresholdNeverTurnsHot(t *testing.T) {
	d, a, p := detector.New(), access(1), standard()
	for i := range time.Duration(20) {
		if burst(d, a, p, p.Threshold-1, i*p.Window) != 0 {
			t.Fatalf("hot in window %d", i)
		}
	}
}

func TestKeyCoolsAHoldAfterItWasLastOver(t *testing.T) {
	d, a, p := detector.New(), access(1), standard()
	burst(d, a, p, 100, 0) // over until 1 s, so hot until 31 s
	for _, step := range []struct {
		at       time.Duration
		accesses int
		hot      bool
	}{
		{20 * sec, 99, true}, // too few to renew the hold
		{30_999 * ms, 1, true},
		{31_000 * ms, 1, false},
		{40 * sec, 100, true},
		{60 * sec, 100, true}, // renews it
		{90_999 * ms, 0, true},
		{91_000 * ms, 0, false},
	} {
		burst(d, a, p, step.accesses, step.at)
		if got := isHot(d, a, step.at); got != step.hot {
			t.Errorf("at %v: hot = %v", step.at, got)
		}
	}
	if got, want := d.Stats(91*sec), (detector.Stats{Promotions: 2}); got != want {
		t.Errorf("stats = %+v, want %+v", got, want)
	}
}

func TestSteadyTrafficKeepsAKeyHot(t *testing.T) {
	for _, hold := range []time.Duration{0, 500 * ms, 3 * sec, math.MaxInt64} {
		d, a := detector.New(), access(1)
		p := detector.Policy{Threshold: 100, Window: sec, Hold: hold}
		for i := 1; i < 2000; i++ {
			if hot := d.Observe(a, p, time.Duration(i)*sec/102).Hot(); hot != (i >= 100) {
				t.Fatalf("hold %v, access %d: hot = %v", hold, i, hot)
			}
		}
	}
}

func TestDatabasesAreCountedApart(t *testing.T) {
	d, a, p := detector.New(), access(1), standard()
	for a.DB = range 16 {
		if burst(d, a, p, 99, 0) != 0 {
			t.Fatalf("hot in database %d", a.DB)
		}
	}
	a.DB = 3
	burst(d, a, p, 1, 0)
	if !isHot(d, a, 0) || d.Stats(0).HotKeys != 1 {
		t.Errorf("want it hot in database 3 alone, got %+v", d.Snapshot(0))
	}
}

func TestSlowKeyUnderALongWindowOutlastsFasterKeys(t *testing.T) {
	d, a := detector.New(), access(1<<30)
	slow := detector.Policy{Threshold: 4, Window: time.Hour}
	for i := 1; i <= slow.Threshold; i++ {
		now := time.Duration(i) * 5 * time.Minute
		if hot := d.Observe(a, slow, now).Hot(); hot != (i == slow.Threshold) {
			t.Fatalf("access %d: hot = %v", i, hot)
		}
		for key := range uint64(15_000) {
			burst(d, access(key), standard(), 3, now)
		}
	}
}

func TestNewPolicyAppliesToEarlierAccesses(t *testing.T) {
	for _, tc := range []struct {
		name          string
		before, after detector.Policy
		want          int // which access turns it hot, half a second after 60 others
	}{
		{"lower threshold", standard(), detector.Policy{Threshold: 70, Window: sec}, 10},
		{"threshold already passed", standard(), detector.Policy{Threshold: 5, Window: sec}, 1},
		{"higher threshold", standard(), detector.Policy{Threshold: 1000, Window: sec}, 940},
		{"down from a million", detector.Policy{Threshold: 1e6, Window: sec}, standard(), 40},
		{"shorter window", standard(), detector.Policy{Threshold: 100, Window: 100 * ms}, 100},
		{"longer window", standard(), detector.Policy{Threshold: 100, Window: time.Hour}, 40},
	} {
		d := detector.New()
		burst(d, access(1), tc.before, 60, 5*sec)
		if got := burst(d, access(1), tc.after, 1000, 5500*ms); got != tc.want {
			t.Errorf("%s: hot on access %d, want %d", tc.name, got, tc.want)
		}
	}
}

func TestHotKeyServesItsNewHold(t *testing.T) {
	d, a := detector.New(), access(1)
	burst(d, a, standard(), 100, 0)
	d.Observe(a, detector.Policy{Threshold: 1000, Window: sec, Hold: 2 * sec}, 500*ms)
	if !isHot(d, a, 2499*ms) || isHot(d, a, 2500*ms) {
		t.Error("want it hot until 2.5 s")
	}
}

func TestTimeSlightlyOutOfOrderLosesNoAccess(t *testing.T) {
	d, a, p := detector.New(), access(1), standard()
	for i := 1; i <= p.Threshold; i++ {
		now := sec + time.Duration(i-i%2*5)*ms
		if hot := d.Observe(a, p, now).Hot(); hot != (i == p.Threshold) {
			t.Fatalf("access %d: hot = %v", i, hot)
		}
	}
	wantAbout(t, "reads", listed(t, d, a, 0).ReadsPerSec, 100, 0)
}

func TestZeroRefRefersToNothing(t *testing.T) {
	d := detector.New()
	var r detector.Ref
	d.Replied(r, 1<<20, detector.FromCache)
	if r.Hot() || len(d.Snapshot(0)) != 0 {
		t.Errorf("hot = %v, snapshot = %+v", r.Hot(), d.Snapshot(0))
	}
}

func TestKeyWithoutAnEntryIsNotCountedPastItsWindow(t *testing.T) {
	d, a := detector.New(), access(1<<30)
	overfill(d)
	overflows := d.Stats(0).DetectorOverflows
	for now := time.Duration(0); now < 20*sec; now += sec {
		if burst(d, a, sensitive(), 3, now) != 0 {
			t.Fatalf("hot at %v", now)
		}
	}
	if got := d.Stats(20 * sec).DetectorOverflows; got != overflows {
		t.Errorf("%d more overflows", got-overflows)
	}
}
