package admin

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
)

// KeyReport is a key's recent traffic and what is done about it.
type KeyReport struct {
	Key    dbkey.Key
	Node   string // the address of the primary that holds it; "" if that is not known
	Hot    bool
	Pinned bool  // or prewarmed; implies Hot
	Fleet  bool  // the fleet's sum, and not this sidecar's count, is what speaks for it
	Past   *Past // only from the history, where the rates are its peak

	ReadsPerSec  float64
	WritesPerSec float64
	BytesPerSec  float64
	HitRatio     float64 // the share of its reads answered from the cache
	Kept         float64 // the share of its accesses that Redis was spared, less the sidecar's own commands for it
	KeptUnknown  bool    // as in a record of an earlier release

	Action Action
	Reason string // why a hot key is not cached
}

// Action is what the sidecar does for a key. The zero value reads as ActionNone.
type Action string

// The actions.
const (
	ActionCached Action = "cached"
	ActionMerged Action = "merged"
	ActionSplit  Action = "split"
	ActionNone   Action = "none"
)

// defaultOthers is how many keys that are not hot are listed when no limit is given.
const defaultOthers = 20

type keyReportJSON struct {
	insight.Name
	Node         string   `json:"node"`
	Hot          bool     `json:"hot"`
	Source       string   `json:"source"`
	ReadsPerSec  float64  `json:"reads_per_sec"`
	WritesPerSec float64  `json:"writes_per_sec"`
	BytesPerSec  float64  `json:"bytes_per_sec"`
	HitRatio     float64  `json:"hit_ratio"`
	KeptOffRedis *float64 `json:"kept_off_redis,omitempty"`
	Action       Action   `json:"action"`
	Reason       string   `json:"reason"`
	*Past
}

func (k KeyReport) isHot() bool { return k.Hot || k.Pinned }

func (k KeyReport) toJSON(codec rules.Codec) keyReportJSON {
	source := "local"
	if k.Pinned {
		source = "pin"
	} else if k.Fleet {
		source = "fleet"
	}
	if p := k.Past; p != nil {
		short := func(t time.Time) time.Time { return t.UTC().Round(time.Millisecond) }
		k.Past = &Past{short(p.First), short(p.Last), short(p.PeakAt), p.Times}
	}
	var kept *float64
	if !k.KeptUnknown {
		kept = new(round(k.Kept))
	}
	return keyReportJSON{
		Name:         insight.NameOf(k.Key, codec),
		Node:         k.Node,
		Hot:          k.isHot(),
		Source:       source,
		ReadsPerSec:  round(k.ReadsPerSec),
		WritesPerSec: round(k.WritesPerSec),
		BytesPerSec:  round(k.BytesPerSec),
		HitRatio:     round(k.HitRatio),
		KeptOffRedis: kept,
		Action:       cmp.Or(k.Action, ActionNone),
		Reason:       k.Reason,
		Past:         k.Past,
	}
}

// measure returns the figure that ?by= names, or nil.
func measure(by string) func(KeyReport) float64 {
	switch by {
	case "", "ops":
		return func(k KeyReport) float64 { return k.ReadsPerSec + k.WritesPerSec }
	case "reads":
		return func(k KeyReport) float64 { return k.ReadsPerSec }
	case "writes":
		return func(k KeyReport) float64 { return k.WritesPerSec }
	case "bytes":
		return func(k KeyReport) float64 { return k.BytesPerSec }
	}
	return nil
}

func (a api) hotKeys(w http.ResponseWriter, r *http.Request) *refusal {
	query := r.URL.Query()
	load := measure(query.Get("by"))
	if load == nil {
		return badRequest("by: want ops, reads, writes or bytes")
	}
	limit, refused := parseLimit(query)
	if refused != nil {
		return refused
	}

	keys, refused := a.keysFor(r, query)
	if refused != nil {
		return refused
	}
	slices.SortFunc(keys, func(x, y KeyReport) int {
		return cmp.Or(cmp.Compare(load(y), load(x)), compareKeys(x.Key, y.Key))
	})
	others := defaultOthers
	if limit > 0 {
		keys, others = keys[:min(limit, len(keys))], limit
	}
	keys = slices.DeleteFunc(keys, func(k KeyReport) bool {
		if k.isHot() || k.Past != nil {
			return false
		}
		others--
		return others < 0
	})
	codec := a.codec()
	return writeList(w, "keys", len(keys), func(i int) keyReportJSON { return keys[i].toJSON(codec) })
}

func (a api) evict(w http.ResponseWriter, r *http.Request) *refusal {
	var request keysRequest
	if refused := readJSON(r, &request); refused != nil {
		return refused
	}
	keys, refused := request.distinct(a.sidecar.Rules())
	if refused != nil {
		return refused
	}
	warning, refused := outcome(w, a.sidecar.Evict(keys), http.StatusServiceUnavailable)
	if refused != nil {
		return refused
	}
	return writeJSON(w, struct {
		Evicted int `json:"evicted"`
		warningJSON
	}{len(keys), warning})
}
