package detector_test

import (
	"fmt"
	"testing"
	"time"

	"heatsink/detector"
	"heatsink/detector/exact"
)

// The benchmarks run on a made clock, at a million accesses a second.

func BenchmarkCold(b *testing.B) {
	for _, keys := range []uint64{100_000, 1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(keys, "_keys"), func(b *testing.B) {
			benchmark(b, func(i uint64) uint64 { return pick(i, keys) }, false)
		})
	}
}

func BenchmarkHot(b *testing.B) {
	for _, keys := range []uint64{1, 80, 800, 8000} {
		b.Run(fmt.Sprint(keys, "_keys"), func(b *testing.B) {
			benchmark(b, func(i uint64) uint64 { return pick(i, keys) }, false)
		})
	}
}

func BenchmarkHotWithReply(b *testing.B) {
	benchmark(b, func(uint64) uint64 { return 0 }, true)
}

func BenchmarkZipfWithReply(b *testing.B) {
	const n = 1 << 21
	trace := exact.Zipf(n, 1_000_000, 1.21, 1)
	benchmark(b, func(i uint64) uint64 { return uint64(trace[i%n]) }, true)
}

func BenchmarkHotFromAllCores(b *testing.B) {
	d := detector.New()
	b.RunParallel(func(pb *testing.PB) {
		a := access(0)
		for now := time.Duration(0); pb.Next(); now += time.Microsecond {
			d.Observe(a, standard(), now)
		}
	})
}

func BenchmarkSnapshot(b *testing.B) {
	d := detector.New()
	for key := range uint64(8192) {
		burst(d, access(key), standard(), 100, 0)
	}
	for b.Loop() {
		d.Snapshot(time.Second)
	}
}

// pick returns the i-th of a fixed random series of numbers below n.
func pick(i, n uint64) uint64 { return exact.Hash(i) >> 32 * n >> 32 }

func benchmark(b *testing.B, key func(i uint64) uint64, reply bool) {
	d, p := detector.New(), standard()
	a := detector.Access{Key: []byte("product:1234567"), Bytes: 35}
	play := func(from, to uint64) {
		for i := from; i < to; i++ {
			a.Hash = exact.Hash(key(i) + 1)
			if r := d.Observe(a, p, time.Duration(i)*time.Microsecond); reply {
				d.Replied(r, 256, hitIf(r.Hot()))
			}
		}
	}
	const warmUp = 2_000_000
	play(0, warmUp)
	b.ReportAllocs()
	b.ResetTimer()
	play(warmUp, warmUp+uint64(b.N))
}
