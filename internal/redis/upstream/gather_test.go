package upstream

import (
	"testing"
	"time"
)

func TestAPipeWaitsForHalfOfItsClientsAtMost(t *testing.T) {
	for clients, want := range map[int]int{1: 0, 9: 4, 50: 25, 1000: maxQuorum} {
		var p Pipe
		senders := make([]Sender, clients)
		for i := range 2 * crowdSends {
			p.crowd.count(&senders[i%clients])
		}
		for !p.gathered() {
			p.waiters.Push(waiter{})
		}
		if got := p.waiters.Len(); got != want {
			t.Errorf("of %d clients, it waits for %d; want %d", clients, got, want)
		}
	}
}

func TestTheSidecarsOwnRequestsEndTheWait(t *testing.T) {
	p := Pipe{crowd: crowd{quorum: maxQuorum}}
	if p.crowd.count(new(Sender)); p.gathered() {
		t.Fatal("one client made a quorum")
	}
	if p.crowd.count(nil); !p.gathered() {
		t.Fatal("a request that must not wait is kept")
	}
}

func TestAPipeStopsWaitingForAQuorumThatDoesNotCome(t *testing.T) {
	p := Pipe{node: &Node{Options: Options{MergeWait: time.Second}}, crowd: crowd{quorum: maxQuorum, busyUntil: time.Hour}}
	for _, step := range []struct{ at, want time.Duration }{
		{0, crowdWait}, {2 * crowdWait, 0}, {crowdWait + crowdPause, crowdWait}, {time.Hour, 0},
	} {
		if got := p.beginWait(step.at); got != step.want {
			t.Fatalf("at %v it waits %v, want %v", step.at, got, step.want)
		} else if got > 0 {
			p.endWait(step.at + got)
		}
	}
}
