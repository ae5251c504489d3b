package detector_test

import (
	"testing"
	"time"

	"heatsink/detector"
)

func TestSteadyTrafficReadsAsItsRate(t *testing.T) {
	for name, p := range map[string]detector.Policy{
		"hot":          standard(),
		"short window": {Threshold: 10, Window: 10 * ms, Hold: sec},
		"long window":  {Threshold: 100, Window: time.Hour, Hold: 2 * time.Hour},
		"not hot":      {Threshold: 1e6, Window: sec},
	} {
		d, a := detector.New(), access(1)
		a.Bytes = 40
		for i := 1; i <= 30_000; i++ {
			now := time.Minute + time.Duration(i)*sec/6000
			a.Write = i%6 == 0
			d.Replied(d.Observe(a, p, now), 960, hitIf(i%6 > 1))
			if i >= 6000 && i%3000 == 0 {
				k := listed(t, d, a, now)
				wantAbout(t, name+": reads", k.ReadsPerSec, 5000, 0.05)
				wantAbout(t, name+": writes", k.WritesPerSec, 1000, 0.05)
				wantAbout(t, name+": bytes", k.BytesPerSec, 6e6, 0.05)
				wantAbout(t, name+": hit ratio", k.HitRatio, 0.8, 0.01)
			}
		}
	}
}

func TestIdleHotKeyLosesItsRatesButKeepsItsHitRatio(t *testing.T) {
	d, a := detector.New(), access(1)
	for i := range time.Duration(50_000) {
		r := d.Observe(a, standard(), i*10*time.Microsecond)
		d.Replied(r, 100, hitIf(r.Hot()))
	}
	k := listed(t, d, a, 25*sec)
	if !k.Hot || k.ReadsPerSec != 0 || k.BytesPerSec != 0 {
		t.Errorf("got %+v, want it hot with no traffic", k)
	}
	wantAbout(t, "hit ratio", k.HitRatio, 0.998, 0.001)
	if k, ok := lookUp(d, a, 32*sec); ok {
		t.Errorf("still listed after its hold: %+v", k)
	}
}

func TestHitRatioFollowsRecentReads(t *testing.T) {
	d, a := detector.New(), access(1)
	for now := time.Duration(0); now < 15*sec; now += ms {
		d.Replied(d.Observe(a, standard(), now), 100, hitIf(now < 10*sec))
	}
	if k := listed(t, d, a, 15*sec); k.HitRatio > 0.01 {
		t.Errorf("hit ratio = %g after 5 s of misses", k.HitRatio)
	}
}

func TestBusyKeyIsListedThoughNotHot(t *testing.T) {
	for _, p := range []detector.Policy{standard(), {Threshold: 1e6, Window: 10 * ms}} {
		for _, reads := range []time.Duration{5, 20} {
			d, a := detector.New(), access(1)
			for i := range reads {
				d.Observe(a, p, i*30*ms)
			}
			want := detector.KeyStats{Key: "key:1", ReadsPerSec: float64(reads)}
			if got := listed(t, d, a, sec); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			listed(t, d, a, 8*sec)
			if k, ok := lookUp(d, a, time.Minute); ok {
				t.Errorf("still listed a minute later: %+v", k)
			}
		}
	}
}

func TestKeyWithLargeRepliesIsListedAmidColdTraffic(t *testing.T) {
	d, a, p := detector.New(), access(1<<30), standard()
	var cold scan
	// More keys than there are entries are busier than it by count.
	crowd := func(now time.Duration) {
		for key := range uint64(15_000) {
			burst(d, access(key), p, 3, now)
		}
		cold.run(d, p, 20_000, now, sec/3)
	}
	crowd(0)
	for i := time.Duration(1); i <= 7; i++ {
		r := d.Observe(a, p, i*sec/3)
		crowd(i * sec / 3)
		d.Replied(r, 1<<20, detector.FromRedis)
	}
	k := listed(t, d, a, 8*sec/3)
	wantAbout(t, "bytes", k.BytesPerSec, 3<<20, 0.25)
	wantAbout(t, "reads", k.ReadsPerSec, 3, 0.25)
}

func TestHugeReplyIsCountedInFull(t *testing.T) {
	d, a := detector.New(), access(1)
	for range 3 {
		d.Replied(d.Observe(a, standard(), 0), 512<<20, detector.FromRedis)
		d.Replied(d.Observe(a, standard(), 0), 20<<20, detector.FromRedis)
	}
	wantAbout(t, "bytes", listed(t, d, a, 0).BytesPerSec, 3*532<<20, 0)
}

func TestLateReplyIsNotCountedForAnotherKey(t *testing.T) {
	d, p := detector.New(), standard()
	var late []detector.Ref
	for key := range uint64(1000) {
		late = append(late, d.Observe(access(key), p, 0))
	}
	for key := range uint64(30_000) {
		burst(d, access(1000+key), p, 3, time.Minute)
	}
	for _, r := range late {
		d.Replied(r, 500, detector.FromCache)
	}
	for _, k := range d.Snapshot(time.Minute) {
		if k.BytesPerSec != 0 || k.HitRatio != 0 {
			t.Fatalf("got another key's reply: %+v", k)
		}
	}
}

func TestNameIsCopiedNotBorrowed(t *testing.T) {
	d, a := detector.New(), access(1)
	burst(d, a, standard(), 5, 0)
	clear(a.Key)
	listed(t, d, access(1), 0)
}

func hitIf(hit bool) detector.Source {
	if hit {
		return detector.FromCache
	}
	return detector.FromRedis
}
