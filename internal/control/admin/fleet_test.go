package admin

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/insight"
	"heatsink/internal/control/prewarm"
	"heatsink/internal/redis/dbkey"
)

// fleet is the part of a fake that answers for the fleet and keeps what it is given.
type fleet struct {
	unread    error // of every question
	peers     []Peer
	summed    []KeyReport
	scope     Scope
	since     time.Duration
	overrides []rules.Override
	job       prewarm.Job
}

func (f *fake) Peers(context.Context) ([]Peer, error) { return slices.Clone(f.peers), f.unread }

func (f *fake) FleetKeys(context.Context) ([]KeyReport, error) {
	return slices.Clone(f.summed), f.unread
}

func (f *fake) PastKeys(ctx context.Context, scope Scope, since, until time.Time) ([]KeyReport, error) {
	f.scope, f.since = scope, until.Sub(since)
	return f.FleetKeys(ctx)
}

func (f *fake) Findings(ctx context.Context, scope Scope, into *insight.Findings) error {
	_, err := f.PastKeys(ctx, scope, time.Unix(into.Since, 0), time.Unix(into.Until, 0))
	return err
}

func (f *fake) Settings() map[string]string { return map[string]string{"hold": "30s"} }

func (f *fake) Rules() *rules.Set {
	set, _ := rules.NewSet(rules.Policy{Threshold: 100}, []rules.Policy{{Match: "likes:*", Split: 8}})
	set, _ = set.WithOverrides(f.overrides)
	return set
}

func (f *fake) SetOverrides(_ context.Context, list []rules.Override, expected func([]rules.Override) bool) error {
	if !expected(f.overrides) {
		return ErrChanged
	}
	f.overrides = list
	return f.failure
}

func (f *fake) Prewarm(_ context.Context, job prewarm.Job) (prewarm.Progress, error) {
	f.job = job
	progress, _ := f.Prewarmed()
	return progress, f.failure
}

func (f *fake) Prewarmed() (prewarm.Progress, int) {
	return prewarm.Progress{Keys: len(f.job.Keys)}, len(f.job.Keys)
}

func (f *fake) EndPrewarm(context.Context) (int, error) { return len(f.job.Keys), f.failure }

func TestScopeAndSinceChooseTheKeys(t *testing.T) {
	f := &fake{fleet: fleet{summed: []KeyReport{{Key: dbkey.Key{Name: "k"}, Hot: true, Fleet: true}}}}
	h := Handler(f, fixed(""))
	expect(t, call(h, "GET /api/v1/hotkeys?scope=local"), 200, `{"keys":[]}`)
	expect(t, call(h, "GET /api/v1/hotkeys?scope=fleet"), 200, `"source":"fleet"`)
	expect(t, call(h, "GET /api/v1/hotkeys?since=7d&scope=fleet"), 200, `"key":"k"`)
	if f.scope != ScopeFleet || f.since != 7*24*time.Hour {
		t.Errorf("asked for %q since %v", f.scope, f.since)
	}
	expect(t, call(h, "GET /api/v1/hotkeys?scope=all"), 400, "scope: want")
	for _, since := range []string{"", "24", "-1h", "0s", "d", "1h1d"} {
		expect(t, call(h, "GET /api/v1/hotkeys?since="+since), 400, "since: want")
	}
	f.unread = ErrNoFleet
	expect(t, call(h, "GET /api/v1/hotkeys?scope=fleet"), 400, "--fleet NAME")
	f.unread = errors.New("no answer")
	expect(t, call(h, "GET /api/v1/hotkeys?since=1h"), 503, "scope=local")
	expect(t, call(h, "GET /api/v1/peers"), 503, "no answer")
}

func TestBadOverridesAreNamedAndChangeNothing(t *testing.T) {
	f := &fake{}
	h := Handler(f, fixed(""))
	for entry, part := range map[string]string{
		`{}`:                             "override 2: match",
		`{"match":"[a"}`:                 "override 2: match",
		`{"match":"a","threshold":0}`:    "override 2: threshold",
		`{"match":"a","window":"2"}`:     "override 2: window",
		`{"match":"a","window":"1ms"}`:   "override 2: window",
		`{"match":"a","hold":"-1s"}`:     "override 2: hold",
		`{"match":"a","cache":true}`:     "only turn caching off",
		`{"match":"a","max_age":"1h"}`:   "max_age",
		`{"match":"a","threshold":"10"}`: "threshold: want a whole number",
	} {
		expect(t, call(h, `PUT /api/v1/overrides {"overrides":[{"match":"ok"},`+entry+`]}`), 400, part)
	}
	expect(t, call(h, `PUT /api/v1/overrides {}`), 400, "want a list")
	if f.overrides != nil {
		t.Errorf("set %v", f.overrides)
	}
}

func TestIfMatchGuardsTheOverrides(t *testing.T) {
	h := Handler(&fake{}, fixed(""))
	const put = `PUT /api/v1/overrides {"overrides":[{"match":"a","hold":"0s","cache":false}]}`
	empty := call(h, "GET /api/v1/overrides").Header().Get("ETag")
	w := call(h, put, "If-Match: "+empty)
	expect(t, w, 200, `{"match":"a","hold":"0s","cache":false}`)
	expect(t, call(h, put, "If-Match: "+empty), 412, "GET them again")
	tag := w.Header().Get("ETag")
	for _, header := range []string{tag, tag[1 : len(tag)-1], empty + ", " + tag, "*"} {
		expect(t, call(h, put, "If-Match: "+header), 200, `"match":"a"`)
	}
}

func TestPrewarmTakesEachKeyOnce(t *testing.T) {
	f := &fake{}
	h := Handler(f, fixed(""))
	expect(t, call(h, `POST /api/v1/prewarm {"keys":["a","b","a"],"keys_base64":["/w=="],"db":2}`), 200, `"keys":3`)
	if !slices.Equal(f.job.Keys, []string{"a", "b", "\xff"}) || f.job.DB != 2 || f.job.TTL != time.Hour {
		t.Errorf("got %+v", f.job)
	}
	expect(t, call(h, `POST /api/v1/prewarm {"keys":[]}`), 400, "no keys")
	expect(t, call(h, `POST /api/v1/prewarm {"keys":["a"],"ttl":"0s"}`), 400, "ttl: want")
	f.failure = ErrUnshared
	expect(t, call(h, `POST /api/v1/prewarm {"keys":["a"]}`), 202, `"warning":"done at this sidecar only"`)
}

func TestRulesShowTheirFeatures(t *testing.T) {
	expect(t, call(Handler(&fake{}, fixed("")), "GET /api/v1/rules"), 200, `"split":8`)
}
