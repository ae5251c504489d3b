package admin

import (
	"context"
	"errors"
	"testing"
	"time"

	"heatsink/internal/feature/load"
	"heatsink/internal/feature/origin"
)

func (f *fake) PrewarmAgain(context.Context) error { return f.failure }

func (f *fake) Origins() Origins {
	return Origins{
		Origins:  []origin.Stats{{Name: "shop", Address: "mysql://db/shop", Up: true, Requests: 9, Failures: 2, Rejected: 1}},
		Filters:  []load.FilterStatus{{Match: "p:<id>"}},
		Prewarms: []load.Progress{{Match: "p:*", State: load.Running, Keys: 9, Tally: load.Tally{Loaded: 4, Present: 1}, Elapsed: time.Second / 2}},
	}
}

func TestOriginsAreReportedAndPrewarmedAgain(t *testing.T) {
	f := &fake{}
	h := Handler(f, fixed(""))
	expect(t, call(h, "GET /api/v1/origins"), 200,
		`{"origins":[{"name":"shop","address":"mysql://db/shop","up":true,"busy":0,"requests":9,"failures":2,"rejected":1}],"known":[{`)
	expect(t, call(h, "POST /api/v1/origins/prewarm"), 200,
		`"prewarm":[{"match":"p:*","state":"running","keys":9,"loaded":4,"present":1,"absent":0,"failed":0,"seconds":0.5,"problem":""}]}`)
	expect(t, call(h, "GET /metrics"), 200, `heatsink_origin_errors_total{kind="rejected",origin="shop"} 1`)

	f.failure = errors.New("no Redis")
	expect(t, call(h, "POST /api/v1/origins/prewarm"), 503, "no Redis")
}
