package history

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"heatsink/internal/redis/dbkey"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

func TestARecordHasTheSpanThePeakAndTheTimesHot(t *testing.T) {
	h, key := New(nil), dbkey.Key{Name: "k"}
	for second, step := range []struct {
		reads             float64 // 0 if it is not hot
		promoted, demoted int
	}{{10, 1, 0}, {30, 0, 0}, {0, 0, 1}, {0, 0, 0}, {20, 1, 0}} {
		var hot []Sighting
		if step.reads > 0 {
			hot = []Sighting{{Key: key, Rates: Rates{Reads: step.reads}}}
		}
		if promoted, demoted := h.Update(hot, at(second)); len(promoted) != step.promoted || len(demoted) != step.demoted {
			t.Errorf("second %d: promoted %v, demoted %v", second, promoted, demoted)
		}
	}
	if r := h.Since(at(4))[0]; !r.First.Equal(at(0)) || !r.Last.Equal(at(4)) || r.Times != 2 || r.Peak.Reads != 30 {
		t.Errorf("got %+v", r)
	}
	if later := h.Since(at(5)); len(later) > 0 {
		t.Errorf("later: %v", later)
	}
}

func TestAFullHistoryForgetsTheOldest(t *testing.T) {
	h := New(nil)
	for i := range 2 * Capacity {
		h.Update([]Sighting{{Key: dbkey.Key{Name: strconv.Itoa(i)}}}, at(i))
	}
	all := h.Since(time.Time{})
	tooOld := slices.ContainsFunc(all, func(r Record) bool { return r.Last.Before(at(2*Capacity - len(all))) })
	if len(all) > Capacity || len(all) < Capacity/2 || tooOld {
		t.Errorf("%d records; some older than those forgotten: %v", len(all), tooOld)
	}
}

func TestTheWorstKeyOutlastsNewerOnesForAWeek(t *testing.T) {
	h, next := New(nil), 0
	promote := func(second int) {
		for range 10 {
			var hot []Sighting
			for range Capacity / 4 {
				hot, next = append(hot, Sighting{Key: dbkey.Key{Name: strconv.Itoa(next)}, Rates: Rates{Reads: 150}}), next+1
			}
			second++
			h.Update(hot, at(second))
		}
	}
	remembered := func() bool {
		return slices.ContainsFunc(h.Since(time.Time{}), func(r Record) bool { return string(r.Name) == "spike" && r.PeakAt.Equal(at(0)) })
	}
	h.Update([]Sighting{{Key: dbkey.Key{Name: "spike"}, Rates: Rates{Reads: 30_000}}}, at(0))
	if promote(0); !remembered() {
		t.Error("it is forgotten within seconds")
	}
	if promote(8 * 24 * 3600); remembered() {
		t.Error("it holds its place after a week")
	}
}
