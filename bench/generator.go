package main

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A generator plays traffic that redis-benchmark cannot make. Everything is
// encoded beforehand, so that a run spends its time on the sockets.
type generator struct {
	depth     int           // commands in a pipeline
	pipelines [][][]byte    // for each client
	pause     time.Duration // between the starts of a client's pipelines, at the least
	turns     []int         // how many each client has sent in runFor
}

// newGenerator is seeded, so every server gets the same traffic.
func newGenerator(w workload) *generator {
	g := &generator{depth: w.depth(), pipelines: make([][][]byte, w.clientCount()), turns: make([]int, w.clientCount())}
	if w.perSecond > 0 {
		g.pause = time.Duration(w.clientCount()*g.depth) * time.Second / time.Duration(w.perSecond)
	}
	for i := range g.pipelines {
		script := w.script(rand.New(rand.NewPCG(1, uint64(i))))
		for start := 0; start < len(script); start += g.depth {
			var pipeline []byte
			for next := range g.depth {
				pipeline = appendCommand(pipeline, script[(start+next)%len(script)]...)
			}
			g.pipelines[i] = append(g.pipelines[i], pipeline)
		}
	}
	return g
}

// run sends n commands, a multiple of the depth. A latency is a whole pipeline's.
func (g *generator) run(to address, n int) (timing, error) {
	clients, err := dialMany(to, len(g.pipelines))
	if err != nil {
		return timing{}, err
	}
	defer closeAll(clients)

	latencies := make([]float64, n/g.depth)
	var claimed atomic.Int64 // of the places in latencies
	var group errgroup.Group
	start := time.Now()
	for i, c := range clients {
		group.Go(func() error {
			for turn := 0; ; turn++ {
				place := int(claimed.Add(1)) - 1
				if place >= len(latencies) {
					return nil
				}
				sent := time.Now()
				if err := g.play(c, i, turn); err != nil {
					return err
				}
				latencies[place] = micros(time.Since(sent))
			}
		})
	}
	if err := group.Wait(); err != nil {
		return timing{}, err
	}
	rate := float64(n) / time.Since(start).Seconds()
	slices.Sort(latencies)
	return timing{rate: rate, p50: percentile(latencies, 50), p99: percentile(latencies, 99)}, nil
}

// runFor has the clients go on from where they last stopped, and returns how many commands they sent.
func (g *generator) runFor(clients []*client, length time.Duration) (int, error) {
	var sent atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for i, c := range clients {
		group.Go(func() error {
			for due := g.pause * time.Duration(i) / time.Duration(len(clients)); max(due, time.Since(start)) < length; due += g.pause {
				time.Sleep(due - time.Since(start))
				if err := g.play(c, i, g.turns[i]); err != nil {
					return err
				}
				g.turns[i]++
				sent.Add(int64(g.depth))
			}
			return nil
		})
	}
	err := group.Wait()
	return int(sent.Load()), err
}

func (g *generator) play(c *client, number, turn int) error {
	if err := c.send(g.pipelines[number][turn%len(g.pipelines[number])]); err != nil {
		return err
	}
	_, err := c.discard(g.depth)
	return err
}
