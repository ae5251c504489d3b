package admin

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestARangeIsTwoDurationsOrTimes(t *testing.T) {
	f := &fake{}
	h := Handler(f, fixed(""))
	for query, want := range map[string]time.Duration{
		"":                   time.Minute,
		"since=2d&until=24h": 24 * time.Hour,
		"until=10m":          time.Hour,
		"since=2020-01-01T13:00:00+01:00&until=2020-01-01T12:30:00Z": 30 * time.Minute,
	} {
		if expect(t, call(h, "GET /api/v1/families?"+query), 200, `{"families":[]}`); f.since != want {
			t.Errorf("%s: got %v", query, f.since)
		}
	}
	for request, cause := range map[string]string{
		"bigkeys?since=1h&until=2h": "before until", "timeline?until=noon": "until: want", "advice?since=-1h": "since: want",
		"families?limit=0": "limit", "key?db=1": "name", "key?name=k&db=x": "db: want", "key?name_base64=!": "base64", "key?name=k&scope=all": "scope",
	} {
		expect(t, call(h, "GET /api/v1/"+request), 400, cause)
	}
}

// counted is a Sidecar that counts the lists that it has given out.
type counted struct {
	fake
	lists atomic.Int32
}

func (c *counted) Keys() []KeyReport {
	c.lists.Add(1)
	return []KeyReport{{Hot: true}}
}

// stalled is a caller that takes nothing until it is told to.
type stalled struct {
	http.ResponseWriter
	reads chan struct{}
}

func (s stalled) Write(p []byte) (int, error) {
	<-s.reads
	return s.ResponseWriter.Write(p)
}

func TestOnlyAFewListsAreHeldHoweverManyAsk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sidecar, reads := &counted{}, make(chan struct{})
		h := Handler(sidecar, fixed(""))
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() {
				h.ServeHTTP(stalled{httptest.NewRecorder(), reads}, httptest.NewRequest(http.MethodGet, "http://localhost/api/v1/hotkeys", nil))
			})
		}
		synctest.Wait()
		held := sidecar.lists.Load()
		close(reads)
		if callers.Wait(); held != maxListing || sidecar.lists.Load() != 16 {
			t.Errorf("%d lists at once, and %d in all", held, sidecar.lists.Load())
		}
	})
}
