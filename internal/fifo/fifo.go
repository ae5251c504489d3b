// Package fifo is a first-in, first-out queue that allocates nothing once it
// has grown to its working size. Its owner bounds it and guards it.
package fifo

const (
	firstSize = 4
	// keptSize is the most room that an empty queue keeps after a burst.
	keptSize = 2048
)

// Queue is a ring of values. The zero Queue is empty.
type Queue[T any] struct {
	ring []T // its length is a power of two
	head int
	n    int
}

// Len returns the number of values in the queue.
func (q *Queue[T]) Len() int { return q.n }

// Push adds v at the back.
func (q *Queue[T]) Push(v T) { *q.Extend() = v }

// PushFront adds v at the front.
func (q *Queue[T]) PushFront(v T) {
	q.Extend()
	q.head = (q.head - 1) & (len(q.ring) - 1)
	q.ring[q.head] = v
}

// Extend adds a zero value at the back and returns it, as Front does. Filling
// that in is faster than a Push of a struct with many small fields.
func (q *Queue[T]) Extend() *T {
	if q.n == len(q.ring) {
		q.grow()
	}
	q.n++
	return q.At(q.n - 1)
}

// Front returns the oldest value, which is valid until the next Push or Pop.
// The queue must not be empty.
func (q *Queue[T]) Front() *T { return &q.ring[q.head] }

// At returns the i-th oldest value, as Front does.
func (q *Queue[T]) At(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

// Pop removes the oldest value. The queue must not be empty.
func (q *Queue[T]) Pop() {
	var zero T
	q.ring[q.head] = zero
	q.head = (q.head + 1) & (len(q.ring) - 1)
	if q.n--; q.n == 0 && len(q.ring) > keptSize {
		*q = Queue[T]{}
	}
}

func (q *Queue[T]) grow() {
	ring := make([]T, max(firstSize, 2*len(q.ring)))
	n := copy(ring, q.ring[q.head:])
	copy(ring[n:], q.ring[:q.head])
	q.ring, q.head = ring, 0
}
