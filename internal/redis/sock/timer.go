package sock

import "time"

// Timer times waits of under a millisecond. An idle Go program sleeps for whole
// milliseconds, so on Linux the kernel is asked to wake it as well.
//
// The zero Timer is ready for one goroutine's use. Close it afterwards.
type Timer struct {
	timer *time.Timer
	alarm
}

// Wait returns after d, or when it has received from sooner.
func (t *Timer) Wait(d time.Duration, sooner <-chan struct{}) {
	if t.timer == nil {
		t.timer = time.NewTimer(d)
	} else {
		t.timer.Reset(d)
	}
	t.set(d)
	select {
	case <-t.timer.C:
	case <-sooner:
		t.timer.Stop()
	}
}
