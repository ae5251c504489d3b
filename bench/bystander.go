package main

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A bystander is a well-behaved client that times its GETs while others misbehave.
type bystander struct {
	stopping atomic.Bool
	reads    atomic.Int64 // that have ended, well or not
	running  sync.WaitGroup

	// These may be read after stop.
	waits  []float64 // microseconds, of the failed GETs too
	errors int
}

// watch starts a bystander that reads key(0), key(1) and so on, at least once.
func watch(at address, key func(i int) string) *bystander {
	b := &bystander{}
	b.running.Go(func() {
		for b.more() {
			if err := b.readUntilError(at, key); err != nil {
				b.errors++
				time.Sleep(time.Millisecond)
			}
		}
	})
	return b
}

func (b *bystander) more() bool { return !b.stopping.Load() || len(b.waits)+b.errors == 0 }

func (b *bystander) readUntilError(at address, key func(i int) string) error {
	c, err := dial(at)
	if err != nil {
		return err
	}
	defer c.Close()
	for err == nil && b.more() {
		start := time.Now()
		_, err = c.do("GET", key(len(b.waits)))
		b.waits = append(b.waits, micros(time.Since(start)))
		b.reads.Add(1)
		time.Sleep(time.Millisecond)
	}
	return err
}

func (b *bystander) stop() {
	b.stopping.Store(true)
	b.running.Wait()
	slices.Sort(b.waits)
}

// wait returns a percentile in microseconds, or 0 if the bystander could never connect.
func (b *bystander) wait(p float64) float64 {
	if len(b.waits) == 0 {
		return 0
	}
	return percentile(b.waits, p)
}
