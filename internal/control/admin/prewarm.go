package admin

import (
	"cmp"
	"net/http"
	"time"

	"heatsink/internal/control/prewarm"
)

const defaultPrewarmTTL = "1h"

type progressJSON struct {
	Running     bool     `json:"running"`
	Keys        int      `json:"keys"`
	Done        int      `json:"done"`
	Hot         int      `json:"hot"`
	Missing     int      `json:"missing"`
	Loaded      int      `json:"loaded"`
	Unchecked   int      `json:"unchecked"`
	Problem     string   `json:"problem"`
	MissingKeys []string `json:"missing_keys"`
	warningJSON
}

func (a api) progressToJSON(p prewarm.Progress, warning warningJSON) progressJSON {
	missing := make([]string, len(p.MissingKeys))
	for i, key := range p.MissingKeys {
		missing[i] = a.codec().TextOf(key)
	}
	return progressJSON{
		p.Running, p.Keys, p.Done, p.Hot, p.Missing, p.Loaded, p.Unchecked, p.Problem, missing, warning,
	}
}

func (a api) prewarm(w http.ResponseWriter, r *http.Request) *refusal {
	var request struct {
		keysRequest
		TTL string `json:"ttl"`
	}
	if refused := readJSON(r, &request); refused != nil {
		return refused
	}
	keys, refused := request.distinct(a.sidecar.Rules())
	if refused != nil {
		return refused
	}
	ttl, err := time.ParseDuration(cmp.Or(request.TTL, defaultPrewarmTTL))
	if err != nil || ttl <= 0 || ttl > maxPinTTL {
		return badRequest(`ttl: want a duration such as "2h", above 0 and up to a year`)
	}
	job := prewarm.Job{DB: request.DB, TTL: ttl}
	for _, key := range keys {
		job.Keys = append(job.Keys, key.Name)
	}
	progress, err := a.sidecar.Prewarm(r.Context(), job)
	warning, refused := a.lasting(w, err, http.StatusServiceUnavailable)
	if refused != nil {
		return refused
	}
	return writeJSON(w, a.progressToJSON(progress, warning))
}

func (a api) prewarmProgress(w http.ResponseWriter, _ *http.Request) *refusal {
	latest, held := a.sidecar.Prewarmed()
	return writeJSON(w, struct {
		progressJSON
		Held int `json:"held"`
	}{a.progressToJSON(latest, warningJSON{}), held})
}

func (a api) endPrewarm(w http.ResponseWriter, r *http.Request) *refusal {
	released, err := a.sidecar.EndPrewarm(r.Context())
	warning, refused := a.lasting(w, err, http.StatusServiceUnavailable)
	if refused != nil {
		return refused
	}
	return writeJSON(w, struct {
		Released int `json:"released"`
		warningJSON
	}{released, warning})
}
