package admin

import (
	"net/http"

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
	for _, f := range new(Stats).figures() {
		out <- f.desc()
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for _, f := range c.sidecar.Stats().figures() {
		desc := f.desc()
		for _, s := range f.samples {
			out <- prometheus.MustNewConstMetric(desc, f.kind, float64(s.value), zeroOrOne(s.label)...)
		}
	}
}

func (f figure) desc() *prometheus.Desc {
	return prometheus.NewDesc(f.metricName(), f.help, zeroOrOne(f.label), nil)
}

func zeroOrOne(label string) []string {
	if label == "" {
		return nil
	}
	return []string{label}
}
