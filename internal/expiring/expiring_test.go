package expiring

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAValueGoesWithItsTimeOrAsTheOldestOfTooMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New[int, bool](2, time.Second)
		for key := range 3 {
			m.Put(key, true)
			time.Sleep(400 * time.Millisecond)
		}
		has := func(key int) bool { value, ok := m.Get(key); return value && ok }
		if has(0) || !has(1) || !has(2) || m.entries.Len() != 2 {
			t.Errorf("it has %v", m.entries.Keys())
		}
		if time.Sleep(200 * time.Millisecond); has(1) || !has(2) {
			t.Error("the wrong value has expired")
		}
	})
}

func TestOnlyOneCallerMissesASharedValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New[int, string](1, time.Second)
		m.Put(0, "old")
		time.Sleep(time.Second)
		_, first := m.GetShared(0)
		if value, second := m.GetShared(0); first || !second || value != "old" {
			t.Errorf("got %v, and then %q, %v", first, value, second)
		}
	})
}
