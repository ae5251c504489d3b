package insight

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

// second returns the Summary of a second in which each key had so many reads.
func second(t testing.TB, at int64, reads map[string]int) *Summary {
	r, total := recorder(t), 0
	r.Take(at, 0, 0)
	for key, n := range reads {
		get(r, key, "web")
		r.Record(&Command{Name: "get", Client: Client{Name: "web"}, Weight: float64(n - 1), Keys: []Access{{Key: []byte(key), Reply: 10}}})
		total += n
	}
	_, s := r.Take(at+1, float64(total), 0)
	return s
}

func read(h *History, since, now int64) *Findings {
	f := &Findings{Since: since, Until: now}
	h.Read(f, now)
	return f
}

func TestARangeIsReadFromTheFinestTierThatHasIt(t *testing.T) {
	const day = 24 * 3600
	h := NewHistory(false)
	h.Add(epoch+7, second(t, epoch+7, map[string]int{"k": 600}))
	for _, c := range []struct{ ago, step int64 }{{30, 5}, {600, 60}, {day - 60, 60}, {2 * day, 3600}, {7*day - 1, 3600}, {8 * day, 0}} {
		now := epoch + 7 + c.ago
		h.Add(now, new(Summary))
		points := read(h, epoch+7, now).Timeline(rules.Plain)
		if c.step == 0 && len(points)+h.bytes == 0 {
			continue
		}
		if len(points) != 1 || points[0].Seconds != c.step || points[0].PeakOpsPerSec != 600 || points[0].Busiest.PeakAt.Unix() != epoch+7 {
			t.Errorf("after %d s: got %+v", c.ago, points)
		}
		if later := read(h, epoch+3600, max(now, epoch+3600)); !later.Empty() {
			t.Errorf("after %d s, a later range has %+v", c.ago, later.Commands)
		}
	}
}

func TestAFullHistoryKeepsTheWorstAndNotTheNewest(t *testing.T) {
	h := NewHistory(false)
	h.room = 100 << 10
	for minute := range int64(60) {
		reads := map[string]int{}
		for i := range 200 {
			reads[fmt.Sprintf("k:%x", hashOf(fmt.Append(nil, minute, i)))] = 100 + i
		}
		if minute == 3 {
			reads["spike"] = 30_000
		}
		at := epoch + 60*minute
		if h.Add(at, second(t, at, reads)); h.bytes > h.room {
			t.Fatalf("%d bytes", h.bytes)
		}
	}
	all := read(h, epoch, epoch+3600)
	if all.Busiest()[0].Name != "spike" || len(all.points) != 60 || all.Keys[dbkey.Key{Name: "spike"}].Peak.Accesses != 30_000 {
		t.Errorf("%v is first, in %d minutes", all.Busiest()[0], len(all.points))
	}
	if worst, calm := h.closed[Tiers()[0].PeriodAt(epoch+180)], h.closed[Tiers()[0].PeriodAt(epoch+58*60)]; worst.size != closedSize || calm.size >= closedSize {
		t.Errorf("the worst minute has the size %d, and the latest %d", worst.size, calm.size)
	}
}

func TestASavedHistoryGoesOnAfterARestart(t *testing.T) {
	files := map[Period][]byte{}
	save := func(s Stored) error {
		files[s.Period] = s.Bytes
		maps.DeleteFunc(files, func(_ Period, stored []byte) bool { return stored == nil })
		return nil
	}
	h := NewHistory(true)
	h.Add(epoch, second(t, epoch, map[string]int{"k": 100}))
	if h.Save(func(Stored) error { return errors.New("full") }) == nil || h.Save(save) != nil || len(files) != 2 {
		t.Fatalf("%d files after a failure and a success", len(files))
	}

	h = NewHistory(true)
	for p, stored := range files {
		if err := h.Restore(Stored{p, stored}); err != nil {
			t.Fatal(err)
		}
	}
	h.Add(epoch+9, second(t, epoch+9, map[string]int{"k": 50}))
	if k := read(h, epoch-50, epoch+10).Keys[dbkey.Key{Name: "k"}]; k.Total.Accesses != 150 || k.Peak.Accesses != 100 {
		t.Errorf("the last minute has %+v", k.Load)
	}
	if h.Add(epoch+8*24*3600, new(Summary)); h.Save(save) != nil || len(files) > 0 {
		t.Errorf("%d files after a week", len(files))
	}
}

func TestAPeakIsASumOverSidecarsAndAMaximumOverTime(t *testing.T) {
	var fleet Summary
	for _, part := range []struct{ interval, at, reads int64 }{{0, 0, 100}, {0, 1, 200}, {2, 2, 250}, {2, 3, 20}} {
		s := second(t, epoch+part.at, map[string]int{"k": int(part.reads)})
		s.AsOfMoment(epoch + part.interval)
		fleet.Add(s)
	}
	if k := fleet.Keys[dbkey.Key{Name: "k"}]; k.Total.Accesses != 570 || k.Peak.Accesses != 300 || k.Peak.At != epoch || fleet.Commands.Peak.Accesses != 300 {
		t.Errorf("got %+v", k.Load)
	}
}

// The file has every field set.
func TestVersion1IsRead(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.cbor.gz")
	if err != nil {
		t.Fatal(err)
	}
	s, err := new(Codec).Decode(stored)
	if err != nil {
		t.Fatal(err)
	}
	key := dbkey.Key{DB: 3, Name: "k\xff"}
	const load = "{{10 2 3000 5} 100 {101 {6 1 2000 3}} {102 {4 1 1000 2}}}"
	const usage = "{" + load + " [{get {web app host 7} 10 6}]}"
	want := load + " " + usage + " {" + usage + " k* 2500 400 2 true 1 2 3} {" + usage + " {[1 2] 3} true true} {20000 set {web app host 7} 101}"
	if got := fmt.Sprint(s.Commands, s.All, *s.Keys[key], *s.Families["k*"], *s.Big[key]); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func FuzzWhatDecodesCanBeReported(f *testing.F) {
	whole := new(Codec).Encode(second(f, epoch, map[string]int{"k": 5}))
	f.Add(whole)
	f.Add(whole[:len(whole)-1])
	f.Fuzz(func(t *testing.T, stored []byte) {
		s, err := new(Codec).Decode(stored)
		if err != nil {
			return
		}
		if slices.Equal(stored, whole[:len(whole)-1]) {
			t.Error("a file that is cut short was read")
		}
		findings := Findings{Until: epoch}
		findings.Add(Recent().PeriodAt(epoch), s)
		findings.FamilyReports(1)
		findings.Timeline(rules.Plain)
	})
}
