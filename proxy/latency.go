package proxy

import (
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// Path is the way that a command has taken.
type Path uint8

// The paths, as in Stats.
const (
	PathLane Path = iota
	PathCache
	PathOwn
	PathRule
	paths
)

func (p Path) String() string { return [paths]string{"lane", "cache", "own", "rule"}[p] }

const latencyBuckets = 15

// LatencyBounds returns the upper bounds of a Latency's buckets, in seconds.
func LatencyBounds() [latencyBuckets]float64 {
	return [...]float64{25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 10e-3, 25e-3, 50e-3, 0.1, 0.25, 1, 5}
}

// Latency is how long commands have taken from their arrival until their whole reply was ready.
// It is estimated from the sample of the commands, and leaves out those that may block.
type Latency struct {
	Buckets [latencyBuckets + 1]uint64 // each by itself; the last has no bound
	Seconds float64
}

type histogram struct {
	buckets [latencyBuckets + 1]atomic.Uint64
	nanos   atomic.Uint64
}

func (h *histogram) add(took time.Duration, weight float64) {
	bounds, commands := LatencyBounds(), uint64(math.Round(weight))
	i, _ := slices.BinarySearch(bounds[:], took.Seconds())
	h.buckets[i].Add(commands)
	h.nanos.Add(commands * uint64(took))
}

// Latencies returns the Latency of each Path.
func (s *Server) Latencies() (all []Latency) {
	for path := range paths {
		all = append(all, s.latency[path].read())
	}
	return all
}

func (h *histogram) read() (l Latency) {
	for i := range h.buckets {
		l.Buckets[i] = h.buckets[i].Load()
	}
	l.Seconds = float64(h.nanos.Load()) / float64(time.Second)
	return l
}
