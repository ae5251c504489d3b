package detector_test

import (
	"bytes"
	"runtime"
	"sync"
	"testing"
	"time"
	"unsafe"

	"heatsink/detector"
	"heatsink/detector/exact"
)

// sensitive makes keys hot cheaply.
func sensitive() detector.Policy { return detector.Policy{Threshold: 4, Window: sec, Hold: 30 * sec} }

const (
	capacity = 10_240
	tooMany  = 16_000
)

// overfill makes too many keys hot at time zero.
func overfill(d *detector.Detector) {
	for key := range uint64(tooMany) {
		burst(d, access(key), sensitive(), 4, 0)
	}
}

func TestThousandsOfKeysCanBeHotAtOnce(t *testing.T) {
	d := detector.New()
	overfill(d) // these have cooled by then, and must make way
	var cold scan
	cold.run(d, sensitive(), 2000, time.Minute, 0)
	for key := range uint64(8192) {
		if got := burst(d, access(tooMany+key), sensitive(), 4, time.Minute); got != 4 {
			t.Fatalf("key %d: hot on access %d", key, got)
		}
	}
	cold.run(d, sensitive(), 30_000, time.Minute, 10*sec)
	if stats, keys := d.Stats(70*sec), d.Snapshot(70*sec); stats.HotKeys != 8192 || len(keys) != 8192 {
		t.Errorf("%d keys listed, stats %+v", len(keys), stats)
	}
}

func TestPastCapacityOnlyAMuchBusierKeyGetsIn(t *testing.T) {
	d, p := detector.New(), sensitive()
	overfill(d)
	if s := d.Stats(0); s.HotKeys != capacity || s.DetectorOverflows != tooMany-capacity {
		t.Fatalf("stats = %+v", s)
	}
	for key := range uint64(100) {
		burst(d, access(key), p, 100, 0)
	}

	if burst(d, access(1<<30), p, 6, 0) != 0 {
		t.Error("a slightly busier key displaced a hot one")
	}
	for key := range uint64(2000) {
		if burst(d, access(tooMany+key), p, 12, 0) == 0 {
			t.Fatalf("key %d is three times as busy and found no room", key)
		}
	}
	for key := range uint64(100) {
		if !d.Observe(access(key), p, 0).Hot() {
			t.Fatalf("key %d is among the busiest and was displaced", key)
		}
	}
}

func TestKeyLengthIsLimited(t *testing.T) {
	d := detector.New()
	for _, length := range []int{0, 64, 65, detector.MaxKeyLen, detector.MaxKeyLen + 1} {
		a := detector.Access{Key: bytes.Repeat([]byte{0xff}, length), Hash: exact.Hash(uint64(length))}
		hot := burst(d, a, standard(), 100, 0) != 0
		_, shown := lookUp(d, a, 0)
		if want := length <= detector.MaxKeyLen; hot != want || shown != want {
			t.Errorf("%d bytes: hot = %v, listed = %v", length, hot, shown)
		}
	}
}

func TestMemoryIsSmall(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	d := detector.New()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(d)
	size := float64(after.TotalAlloc-before.TotalAlloc) / (1 << 20)
	t.Logf("%.2f MiB", size)
	if size > 8.5 {
		t.Errorf("New takes %.2f MiB", size)
	}
	if size := unsafe.Sizeof(detector.Ref{}); size > 16 {
		t.Errorf("a Ref takes %d bytes", size)
	}
}

func TestConcurrentAccessesAreAllCountedOnce(t *testing.T) {
	const workers, each = 4, 10_000
	d, shared, pinned := detector.New(), access(1<<30), access(1<<31)
	burst(d, shared, standard(), 100, 0)

	var wg sync.WaitGroup
	for w := range uint64(workers) {
		wg.Go(func() {
			for i := range uint64(each) {
				now := time.Duration(i) * 50 * time.Microsecond
				r := d.Observe(shared, standard(), now)
				if !r.Hot() {
					t.Error("the shared key cooled")
					return
				}
				d.Replied(r, 10, detector.FromCache)

				// These keep taking each other's entries.
				a, n := access(w*each+i), 1+int(i/1000)
				for range n {
					d.Replied(d.Observe(a, sensitive(), now), 0, detector.FromRedis)
				}
			}
		})
	}
	wg.Go(func() {
		for i := range time.Duration(10) {
			if err := d.Pin(pinned.Key, pinned.Hash, 0, sec, i*50*ms); err != nil {
				t.Error(err)
			}
			d.Snapshot(i * 50 * ms)
			d.Stats(i * 50 * ms)
			d.Unpin(pinned.Key, pinned.Hash, 0)
		}
	})
	wg.Wait()

	k := listed(t, d, shared, 500*ms)
	wantAbout(t, "reads", k.ReadsPerSec, 100+workers*each, 0)
	wantAbout(t, "bytes", k.BytesPerSec, 10*workers*each, 0)
	for _, other := range d.Snapshot(500 * ms) {
		if other.Key != k.Key && (other.ReadsPerSec > 10 || other.BytesPerSec > 0) {
			t.Fatalf("got another key's traffic: %+v", other)
		}
	}
}
