// Package batch lets concurrent callers share a round trip: while one batch of a
// queue runs, the next gathers. Any goroutine may call anything.
package batch

import (
	"slices"
	"sync"
	"time"
)

// maxRun is the most operations that are run at once.
const maxRun = 512

// Queues is a set of queues, each of which exists while it has work. They hold
// what their callers are waiting for, and are bounded as those are.
type Queues[ID comparable, Op any] struct {
	// Run carries out operations, in order. It is never called twice at once for one ID.
	Run func(ID, []Op)
	// Wait, which may be nil, says how long the operations that have gathered wait for more. It must not block.
	Wait func(ID, []Op) time.Duration
	// Workers owns the goroutine of each queue.
	Workers *sync.WaitGroup

	mu   sync.Mutex
	next map[ID]*round[Op] // nil for a queue that runs, and has nothing waiting
}

type round[Op any] struct {
	ops  []Op
	done chan struct{}
}

// Add queues op, and returns a channel that is closed when it has been run.
func (q *Queues[ID, Op]) Add(id ID, op Op) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	r, running := q.next[id]
	if r == nil {
		if q.next == nil {
			q.next = make(map[ID]*round[Op])
		}
		r = &round[Op]{done: make(chan struct{})}
		q.next[id] = r
	}
	r.ops = append(r.ops, op)
	if !running {
		q.Workers.Go(func() { q.drain(id) })
	}
	return r.done
}

func (q *Queues[ID, Op]) drain(id ID) {
	for r := q.take(id); r != nil; r = q.take(id) {
		for ops := range slices.Chunk(r.ops, maxRun) {
			q.Run(id, ops)
		}
		close(r.done)
	}
}

func (q *Queues[ID, Op]) take(id ID) *round[Op] {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.next[id]
	if r != nil && q.Wait != nil {
		if wait := q.Wait(id, r.ops); wait > 0 {
			q.mu.Unlock()
			time.Sleep(wait)
			q.mu.Lock()
		}
	}
	if q.next[id] = nil; r == nil {
		delete(q.next, id)
	}
	return r
}
