package ratelimit

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
)

func emptyLimiter() *Limiter { return New(feature.Env{Events: new(events.Log)}) }

func limitedKey(name string, limit int) feature.Key {
	return feature.Key{Name: []byte(name), Policy: &rules.Policy{RateLimit: limit}}
}

// allowedOf returns how many of n commands at one moment may run.
func allowedOf(n int, l *Limiter, k feature.Key, now time.Duration) (allowed int) {
	for range n {
		if l.allow(k, now) {
			allowed++
		}
	}
	return allowed
}

func TestABucketHoldsOneSecondOfCommands(t *testing.T) {
	l := emptyLimiter()
	for _, step := range []struct {
		at          time.Duration
		limit, want int
	}{{0, 100, 100}, {100 * time.Millisecond, 100, 10}, {time.Hour, 100, 100}, {time.Hour, 5, 5}, {time.Hour, 3, 3}, {time.Hour, 1 << 30, 1000}} {
		if got := allowedOf(1000, l, limitedKey("k", step.limit), step.at); got != step.want {
			t.Errorf("%+v: got %d", step, got)
		}
	}
}

func TestEachNameAndDatabaseHasItsOwnBucket(t *testing.T) {
	l, long := emptyLimiter(), strings.Repeat("k", 4<<10)
	for _, name := range []string{"", "k", long + "a", long + "b"} {
		for db := range 2 {
			k := limitedKey(name, 3)
			if k.DB = db; allowedOf(10, l, k, 0) != 3 {
				t.Errorf("a name of %d bytes in database %d did not get 3 commands", len(name), db)
			}
		}
	}
}

func TestAFullTableStillLimitsAndRefusesNoKeyUnderItsLimit(t *testing.T) {
	const steps, scanned = 1000, 2 * bucketGroups * bucketsPerGroup
	l, scan := emptyLimiter(), limitedKey("", 1)
	flow := []struct {
		key                   feature.Key
		from, each, most, ran int
	}{
		{key: limitedKey("low", 1), each: 1, most: 1},
		{key: limitedKey("high", 5000), each: 20, most: 10000},
		{key: limitedKey("low, when the table is full", 2), from: 750, each: 2, most: 2},
		{key: limitedKey("high, when the table is full", 1000), from: 750, each: 20, most: 1250},
	}
	for step := range steps { // one second
		now := time.Duration(step) * time.Millisecond
		for n := range scanned / steps {
			if scan.Name = strconv.AppendInt(scan.Name[:0], int64(n*steps+step), 10); !l.allow(scan, now) {
				t.Fatalf("the first command on %s was refused", scan.Name)
			}
		}
		for i := range flow {
			if f := &flow[i]; step >= f.from {
				f.ran += allowedOf(f.each, l, f.key, now)
			}
		}
	}
	for _, f := range flow {
		if f.ran > f.most || f.ran < f.most*99/100 {
			t.Errorf("%s: %d commands ran, want about %d", f.key.Name, f.ran, f.most)
		}
	}
	if l.full.Load() == 0 {
		t.Error("the table was never full, or that was not counted")
	}
}
