package change

import (
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/script"
)

var deltaValue = rules.Arg{Kind: rules.ArgValue, Delta: true}

// letPass makes the batches older.
func (r recorded) letPass(d time.Duration) {
	r.c.Do("EVAL", `local r, ms = cjson.decode(redis.call('GET', KEYS[1])), ARGV[1]
		for _, b in ipairs(r.batches) do
			b.id, b.began, b.first, b.changed = b.id - ms, b.began - ms, b.first - ms, b.changed - ms
		end
		redis.call('SET', KEYS[1], cjson.encode(r))`, "1", r.Take(Ask{}).Keys[1], itoa(d.Milliseconds()))
}

func TestABusyKeyKeepsWhatCameBeforeAPauseApartHoweverLongItsWriterTakes(t *testing.T) {
	r := newRecorded(t, deltaValue, nil)
	r.Policy.Persist.Every = time.Millisecond
	for _, pause := range []time.Duration{time.Hour, 0} {
		for range 20 {
			r.share("rise INCR k")
			r.letPass(time.Millisecond)
		}
		r.letPass(pause)
	}
	if got := r.take(Ask{Void: time.Now().Add(-time.Hour / 2).UnixMilli()}).Steps[Value].By; got != "20" {
		t.Errorf("it has changed by %q since", got)
	}
}

func TestChangesWithPausesBetweenThemAreDueTogetherAndCanBeToldApart(t *testing.T) {
	r := newRecorded(t, deltaValue, nil)
	r.Policy.Persist.Every = 100 * time.Hour
	for range 20 {
		r.share("rise INCR k")
		r.letPass(time.Hour)
	}
	void := time.Now().Add(-210 * time.Minute).UnixMilli()
	if wait := r.take(Ask{Void: void}).Wait; wait.Round(time.Hour) != 80*time.Hour {
		t.Errorf("they are due in %s", wait)
	}
	r.expectChange("3")
}

func TestAKeyThatRarelyChangesKeepsWhatCameAfterTheLongestPause(t *testing.T) {
	r := newRecorded(t, deltaValue, nil)
	r.share("rise INCR k")
	r.letPass(time.Minute)
	r.share("rise INCRBY k 100")
	r.letPass(100 * time.Hour)
	for range 10 {
		r.share("rise INCR k")
		r.letPass(time.Minute)
	}
	if got := r.take(Ask{All: true, Void: time.Now().Add(-50 * time.Hour).UnixMilli()}).Steps[Value].By; got != "10" {
		t.Errorf("it has changed by %q since", got)
	}
}

// Each increment is a bit of its own, so the sum shows which were given.
func TestNothingIsGivenAgainWhereverTheWrittenChangesEnd(t *testing.T) {
	r := newRecorded(t, deltaValue, nil)
	rapid.Check(t, func(t *rapid.T) {
		r.c.Do("FLUSHALL")
		r.Policy.Persist.Every = rapid.SampledFrom([]time.Duration{100 * time.Millisecond, time.Hour}).Draw(t, "every")
		pauses := rapid.SliceOfN(rapid.IntRange(1, 3000), 1, 12).Draw(t, "pauses")
		written, void := rapid.IntRange(1, len(pauses)).Draw(t, "written"), int64(0)
		for i, pause := range pauses {
			r.share("rise INCRBY k " + strconv.Itoa(1<<i))
			if i == written-1 {
				void = time.Now().UnixMilli()
			}
			r.letPass(time.Duration(pause) * time.Millisecond)
			void -= int64(pause)
		}
		given, _ := strconv.Atoi(r.take(Ask{All: true, Void: void}).Steps[Value].By)
		if twice := given % (1 << written); twice != 0 {
			t.Fatalf("the increments %b are given again", twice)
		}
	})
}

// The sub-keys of a restored Redis still have what the lost one had folded and written.
func TestNorIsWhatAFoldBringsFromJustBeforeTheLoss(t *testing.T) {
	r := newRecorded(t, deltaValue, nil)
	lastFold := time.Now().UnixMilli()
	fold := NewFold(script.New("return {0, redis.call('INCRBY', KEYS[1], 5), tonumber(ARGV[1])}"))
	if got := r.c.Do(fold.Call(r.Key, []string{"k"}, []string{itoa(lastFold)}).Eval()...); got[0] != '*' {
		t.Fatal(got)
	}
	if got := r.take(Ask{All: true, Void: lastFold}); got.Finding != Same {
		t.Errorf("got %+v", got)
	}
}
