package login

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

// watchOf runs a Watch until the test ends.
func watchOf(t *testing.T, presumed bool, ask func(context.Context) Answer) *Watch {
	w := NewWatch(ask, presumed, zap.NewNop())
	go w.Run(t.Context())
	synctest.Wait()
	return w
}

func TestTheLastAnswerStandsWhileRedisIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := make(chan Answer, 1)
		w := watchOf(t, true, func(context.Context) Answer {
			select {
			case answer := <-answers:
				return answer
			default:
				return NoAnswer
			}
		})
		for i, step := range []struct {
			answer Answer
			needed bool
		}{
			{NoAnswer, true}, {OpenInPart, false}, {NoAnswer, false}, {Needed, true},
			{NoAnswer, true}, {OpenInPart, true}, {OpenToAll, false},
		} {
			answers <- step.answer
			time.Sleep(answerLife)
			synctest.Wait()
			if got := w.Needed(); got != step.needed {
				t.Errorf("step %d: a login is needed: %t", i, got)
			}
		}
	})
}

func TestAfterItsFirstAnswerRedisIsAskedOnlyForARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := make(chan struct{}, 100)
		w := watchOf(t, false, func(context.Context) Answer {
			if asked <- struct{}{}; len(asked) < 3 {
				return NoAnswer
			}
			return OpenToAll
		})
		if time.Sleep(time.Minute); len(asked) != 3 {
			t.Errorf("unwatched, it asked %d times, want 3", len(asked))
		}
		for range 10 {
			w.Needed()
		}
		if time.Sleep(time.Minute); len(asked) != 4 {
			t.Errorf("after a burst of requests it has asked %d times, want 4", len(asked))
		}
	})
}

func TestASlowAnswerHoldsNoRequestUpAndStillCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := make(chan Answer)
		w, began := watchOf(t, false, func(context.Context) Answer { return <-late }), time.Now()
		if needed, waited := w.Needed(), time.Since(began); needed || waited != patience {
			t.Errorf("after %v, a login is needed: %t", waited, needed)
		}
		late <- Needed
		if synctest.Wait(); !w.Needed() {
			t.Error("the answer was dropped")
		}
	})
}
