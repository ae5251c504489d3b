package upstream

import "testing"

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
