package detector_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/detector"
)

func pin(t *testing.T, d *detector.Detector, a detector.Access, ttl, now time.Duration) {
	t.Helper()
	if err := d.Pin(a.Key, a.Hash, a.DB, ttl, now); err != nil {
		t.Fatalf("pin %s: %v", a.Key, err)
	}
}

func TestPinnedKeyIsHotUntilUnpinned(t *testing.T) {
	d, a, now := detector.New(), access(1), 100*time.Hour
	pin(t, d, a, 0, 0)
	if got, want := listed(t, d, a, now), (detector.KeyStats{Key: "key:1", Pinned: true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if burst(d, a, standard(), 2, now) != 1 {
		t.Error("not hot while pinned")
	}
	if d.Unpin(a.Key, a.Hash, 1) {
		t.Error("unpinned in another database")
	}
	if !d.Unpin(a.Key, a.Hash, 0) || d.Unpin(a.Key, a.Hash, 0) {
		t.Error("want the first Unpin alone to find a pin")
	}
	if got := burst(d, a, standard(), 100, now); got != 98 {
		t.Errorf("hot again on access %d, want 98", got)
	}
}

func TestPinEndsWithItsLatestTTL(t *testing.T) {
	d, a, b := detector.New(), access(1), access(2)
	b.DB = 4
	pin(t, d, a, 0, 0)
	pin(t, d, b, 0, 0)
	pin(t, d, a, 10*sec, sec)
	want := []detector.Pin{{Key: "key:1", Remaining: 7 * sec}, {Key: "key:2", DB: 4}}
	if got := d.Pins(4 * sec); !slices.Equal(got, want) {
		t.Errorf("pins = %+v, want %+v", got, want)
	}
	if !d.Observe(a, standard(), 11*sec-1).Hot() || d.Observe(a, standard(), 11*sec).Hot() {
		t.Error("want it hot until 11 s")
	}
	if got := d.Pins(11 * sec); !slices.Equal(got, want[1:]) || d.Stats(11*sec).PinnedKeys != 1 {
		t.Errorf("pins = %+v, stats = %+v", got, d.Stats(11*sec))
	}
}

func TestUnpinnedKeyStaysHotOnItsOwnTraffic(t *testing.T) {
	d, a := detector.New(), access(1)
	pin(t, d, a, 0, 0)
	burst(d, a, standard(), 100, sec)
	d.Unpin(a.Key, a.Hash, a.DB)
	if !d.Observe(a, standard(), 20*sec).Hot() {
		t.Error("not hot")
	}
}

func TestPinsAndHotKeysCompeteAndPinsWin(t *testing.T) {
	d, before, after := detector.New(), access(1<<30), access(1<<31)
	pin(t, d, before, 0, 0)
	overfill(d)
	pin(t, d, after, 0, 0)
	if !listed(t, d, before, 0).Pinned || !listed(t, d, after, 0).Pinned {
		t.Error("lost a pin")
	}
}

func TestPinsAreBounded(t *testing.T) {
	d, extra := detector.New(), access(detector.MaxPins)
	for key := range uint64(detector.MaxPins) {
		pin(t, d, access(key), time.Minute, 0)
	}
	err := d.Pin(extra.Key, extra.Hash, 0, 0, 0)
	if !errors.Is(err, detector.ErrTooManyPins) || !strings.Contains(err.Error(), fmt.Sprint(detector.MaxPins)) {
		t.Errorf("at the limit: %v", err)
	}
	pin(t, d, access(0), time.Hour, 0) // renewing takes no room
	pin(t, d, extra, 0, time.Minute)   // nor do pins that have run out
}

func TestBadPinIsRefused(t *testing.T) {
	d := detector.New()
	err := d.Pin(make([]byte, detector.MaxKeyLen+1), 1, 0, 0, 0)
	if !errors.Is(err, detector.ErrKeyTooLong) || !strings.Contains(err.Error(), fmt.Sprint(detector.MaxKeyLen)) {
		t.Errorf("long key: %v", err)
	}
	if err := d.Pin([]byte("k"), 1, 0, -sec, 0); !errors.Is(err, detector.ErrNegativeTTL) {
		t.Errorf("negative ttl: %v", err)
	}
}
