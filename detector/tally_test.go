package detector

import "testing"

// This is the schedule in the comment of assign, with add taken apart.
func TestAddUnderWayCannotCountForTheNextOwner(t *testing.T) {
	const a, b = 1, 2
	var c tally
	c.assign(a)
	seen := c.word.Load()
	c.assign(b)
	if c.word.CompareAndSwap(seen, seen+1) || c.add(a, traffic{reads: 1}) {
		t.Errorf("the new owner got %+v", c.take())
	}
}

func TestFullTallyRefusesRatherThanWraps(t *testing.T) {
	for _, one := range []traffic{{reads: 1}, {writes: 1}, {hits: 1}, {spared: 1}, {bytes: 1 << 20}, {bytes: 1 << 40}} {
		var c tally
		c.assign(1)
		var n uint64
		for c.add(1, one) {
			n++
		}
		want := traffic{n * one.reads, n * one.writes, n * one.hits, n * one.spared, n * one.bytes}
		if got := c.take(); got != want || c.take() != (traffic{}) {
			t.Errorf("took %+v, want %+v once", got, want)
		}
	}
}
