package admin

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
)

func TestStatusJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := call(Handler(&fake{
			status: Status{
				Version: "1.0", Started: time.Now().Add(-time.Minute), Mode: ModeActive, Listen: []string{":6380"},
				Upstream: UpstreamStatus{Address: "db:6379", Reachable: true, ServerVersion: "7.0.15"},
				Tracking: TrackingStatus{TrackingOff, "NOPERM"},
				Rules:    2,
			},
			stats: Stats{CommandsCache: 60, CommandsLane: 30, CommandsOwn: 10, MergeSaved: 21, Fills: 2},
		}, fixed("")), "GET /api/v1/status")
		expect(t, w, 200, `{"version":"1.0","mode":"active","listen":[":6380"],`+
			`"upstream":{"address":"db:6379","reachable":true,"error":"","server_version":"7.0.15"},`+
			`"topology":"unknown","tracking":{"state":"off","reason":"NOPERM"},"rules":2,"nodes":[],`+
			`"uptime_seconds":60,"kept_off_redis":0.75,"stats":{`)
		expect(t, w, 200, `"commands_lane":30`)
	})
}

func TestNothingIsKeptOffRedisBeforeTheFirstCommand(t *testing.T) {
	if got := new(Stats).KeptOffRedis(); got != 0 {
		t.Errorf("got %v", got)
	}
}

func TestMetricsAreReadAtEachScrape(t *testing.T) {
	f := &fake{}
	h := Handler(f, fixed(""))
	expect(t, call(h, "GET /metrics"), 200, "\nheatsink_upstream_up 0\n")
	f.stats = Stats{UpstreamUp: true, CommandsCache: 7}
	for _, line := range []string{"heatsink_upstream_up 1\n", `heatsink_commands_total{path="cache"} 7`, "go_goroutines "} {
		expect(t, call(h, "GET /metrics"), 200, "\n"+line)
	}
}

func TestMetricsPassPromlint(t *testing.T) {
	problems, err := promlint.New(call(Handler(threeNodes(), fixed("")), "GET /metrics").Body).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("got %v, %v", problems, err)
	}
}

// leaves returns the fields of a struct, with those of the structs in it in their place.
func leaves(of reflect.Type, path []int) (fields []reflect.StructField) {
	for field := range of.Fields() {
		if field.Index = slices.Concat(path, field.Index); field.Type.Kind() == reflect.Struct {
			fields = append(fields, leaves(field.Type, field.Index)...)
		} else {
			fields = append(fields, field)
		}
	}
	return fields
}

func TestEachFieldOfStatsIsExactlyOneSample(t *testing.T) {
	for _, field := range leaves(reflect.TypeFor[Stats](), nil) {
		var stats Stats
		switch v := reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index); {
		case v.CanInt():
			v.SetInt(1)
		case v.CanUint():
			v.SetUint(1)
		default:
			v.SetBool(true)
		}
		var sum uint64
		for _, f := range stats.figures() {
			for _, s := range f.samples {
				sum += s.value
			}
		}
		if sum != 1 {
			t.Errorf("%s is in %d samples", field.Name, sum)
		}
	}
}

func TestManualListsEveryRouteAndMetric(t *testing.T) {
	page, err := os.ReadFile("../../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	names := []string{nodeCommandsMetric, nodeSlotsMetric, originUpMetric, originRequestsMetric, originErrorsMetric}
	for _, r := range routes(&fake{}) {
		names = append(names, r.method()+" "+r.path())
	}
	for _, f := range new(Stats).figures() {
		names = append(names, f.metricName())
		for _, s := range f.samples {
			names = append(names, s.label)
		}
	}
	missing := slices.DeleteFunc(names, func(name string) bool {
		return name == "" || strings.Contains(string(page), "`"+name+"`")
	})
	if len(missing) > 0 {
		t.Errorf("missing: %q", missing)
	}
}
