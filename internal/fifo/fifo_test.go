package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestKeepsOrderWhileGrowingAndWrapping(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q Queue[int]
	pushed, popped := 0, 0
	for range 50_000 {
		if q.Len() == 0 || random.IntN(100) < 52 {
			q.Push(pushed)
			pushed++
			continue
		}
		if got := *q.Front(); got != popped {
			t.Fatalf("front is %d, want %d", got, popped)
		}
		q.Pop()
		popped++
	}
	if q.Len() != pushed-popped {
		t.Fatalf("length is %d, want %d", q.Len(), pushed-popped)
	}
}

func TestGivesBackTheRoomOfABurst(t *testing.T) {
	var q Queue[int]
	for i := range 10 * keptSize {
		q.Push(i)
	}
	for q.Len() > 0 {
		q.Pop()
	}
	if len(q.ring) > keptSize {
		t.Fatalf("an empty queue keeps room for %d", len(q.ring))
	}
}

func TestPushFrontGoesAheadWhileGrowingAndWrapping(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 100 { // a new queue each time, since it is growth that moves the head
		var q Queue[int]
		var want []int
		for v := 1; v <= 60; v++ {
			switch choice := random.IntN(4); {
			case choice == 0 && len(want) > 0:
				q.Pop()
				want = want[1:]
			case choice == 1:
				if got := *q.Extend(); got != 0 {
					t.Fatalf("Extend gave %d, want a zero value", got)
				}
				want = append(want, 0)
			default:
				q.PushFront(v)
				want = slices.Insert(want, 0, v)
			}
			got := make([]int, q.Len())
			for i := range got {
				got[i] = *q.At(i)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("the queue has %v, want %v", got, want)
			}
		}
	}
}
