package events

import (
	"strings"
	"sync"
	"testing"
)

func TestTheOldestEventsMakeRoom(t *testing.T) {
	var log Log
	var writers sync.WaitGroup
	for range 3 {
		writers.Go(func() {
			for range Capacity {
				log.Record(Promoted, 1, "k", "")
			}
		})
	}
	writers.Wait()
	held, _ := log.After(0)
	if len(held) != Capacity {
		t.Fatalf("%d events are held", len(held))
	}
	for i, e := range held {
		if want := uint64(2*Capacity + 1 + i); e.ID != want {
			t.Fatalf("event %d has id %d, want %d", i, e.ID, want)
		}
	}
}

func TestAReaderGoesOnFromItsPlace(t *testing.T) {
	var log Log
	log.Note(Mode, "observe")
	none, more := log.After(1)
	select {
	case <-more:
		t.Fatal("woken with no event")
	default:
	}
	log.Record(Pinned, 2, "", "by hand")
	<-more
	next, _ := log.After(1)
	if len(none) != 0 || len(next) != 1 || !next[0].HasKey || next[0].DB != 2 {
		t.Errorf("got %v, then %v", none, next)
	}
	if all, _ := log.After(99); len(all) != 2 || all[0].HasKey {
		t.Errorf("an id from an earlier process gave %v", all)
	}
}

func TestLongTextIsCut(t *testing.T) {
	var log Log
	long := strings.Repeat("x", 2*maxText)
	log.Record(Evicted, 0, long, long)
	if held, _ := log.After(0); len(held[0].Key) != maxText || len(held[0].Detail) != maxText {
		t.Errorf("kept %d and %d bytes", len(held[0].Key), len(held[0].Detail))
	}
}
