package admin

import (
	"cmp"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"heatsink/proxy"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

func metrics(sidecar Sidecar) handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{sidecar},
		newNodeCollector(sidecar),
		newOriginCollector(sidecar),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	// A gzip writer takes about a megabyte, to shrink a page of a few kilobytes.
	page := promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
	return func(w http.ResponseWriter, r *http.Request) *refusal {
		page.ServeHTTP(w, r)
		return nil
	}
}

// collector reads Stats once per scrape, so the request path keeps plain
// counters and knows nothing of Prometheus.
type collector struct{ sidecar Sidecar }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, f := range figures {
		out <- f.desc
	}
	out <- latencyDesc
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	stats := c.sidecar.Stats()
	for _, f := range figures {
		out <- prometheus.MustNewConstMetric(f.desc, f.kind, float64(f.read(&stats)), f.labelValues...)
	}
	for path, latency := range c.sidecar.Latencies() {
		buckets, count := map[float64]uint64{}, uint64(0)
		for i, bound := range proxy.LatencyBounds() {
			count += latency.Buckets[i]
			buckets[bound] = count
		}
		count += latency.Buckets[len(latency.Buckets)-1]
		out <- prometheus.MustNewConstHistogram(latencyDesc, count, latency.Seconds, buckets, proxy.Path(path).String())
	}
}

// latencyDesc is never changed.
var latencyDesc = prometheus.NewDesc("heatsink_command_duration_seconds",
	"Time from a command's arrival until its reply is ready, by path, from a sample. Blocking commands are left out.", []string{"path"}, nil)

// figure is one tagged field of Stats: a sample in /metrics, and a number in the status.
type figure struct {
	index                  []int // of the field
	metricName, statusName string
	labelValues            []string // one or none
	kind                   prometheus.ValueType
	desc                   *prometheus.Desc
}

// figures is never changed.
var figures = figuresOf(reflect.TypeFor[Stats]())

func figuresOf(stats reflect.Type) (all []figure) {
	for _, field := range leaves(stats, nil) {
		gauge, counter := field.Tag.Get("gauge"), field.Tag.Get("counter")
		f := figure{index: field.Index, statusName: cmp.Or(gauge, counter)}
		switch {
		case gauge != "":
			f.kind, f.metricName = prometheus.GaugeValue, "heatsink_"+gauge
		case counter != "":
			f.kind, f.metricName = prometheus.CounterValue, "heatsink_"+counter+"_total"
		default:
			continue
		}
		var labels []string
		if label, value, ok := strings.Cut(field.Tag.Get("label"), "="); ok {
			labels, f.labelValues = []string{label}, []string{value}
			f.statusName += "_" + value
		}
		if n := len(all); n > 0 && all[n-1].metricName == f.metricName {
			f.desc = all[n-1].desc
		} else {
			f.desc = prometheus.NewDesc(f.metricName, field.Tag.Get("help"), labels, nil)
		}
		all = append(all, f)
	}
	return all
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

func (f figure) read(stats *Stats) uint64 {
	switch v := reflect.ValueOf(stats).Elem().FieldByIndex(f.index); {
	case v.CanUint():
		return v.Uint()
	case v.CanInt():
		return uint64(max(v.Int(), 0))
	default:
		return oneIf(v.Bool())
	}
}

func oneIf(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}
