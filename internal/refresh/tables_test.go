package refresh

import (
	"strconv"
	"testing"

	"go.uber.org/zap"

	"heatsink/internal/events"
	"heatsink/internal/rules"
)

func idle() *Refresher { return New(Config{Events: new(events.Log), Log: zap.NewNop()}) }

func numbered(n, limit int) rules.Key {
	return rules.Key{Name: []byte(strconv.Itoa(n)), Policy: &rules.Policy{RateLimit: limit}}
}

func TestEntriesAreBoundedAndForgottenUnlessBusy(t *testing.T) {
	r := idle()
	for n := range maxEntries {
		r.entryFor(numbered(n, 0), 0).extending = n == 7
	}
	if r.entryFor(numbered(-1, 0), 0) != nil || r.Stats().FallbacksFull != 1 {
		t.Error("an entry was added past the limit, or that was not counted")
	}
	if r.entries.sweep(entryLife); len(r.entries.byKey) != 1 || r.entries.find(numbered(7, 0)) == nil {
		t.Errorf("%d entries are kept, want the busy one", len(r.entries.byKey))
	}
}

func TestAConnectionRebuildsUntilItsLastLeaseEnds(t *testing.T) {
	b, x, y := &idle().rebuilders, new(entry), new(entry)
	b.add(1, x, 10)
	b.add(1, y, 20)
	b.add(1, y, 30)
	b.remove(1, y, 20) // of the lease before
	if !b.has(1, 25) || b.has(1, 30) || b.has(2, 0) {
		t.Errorf("got %v", b.byClient)
	}
	if b.sweep(30); len(b.byClient) != 0 {
		t.Errorf("%v is kept", b.byClient)
	}
}
