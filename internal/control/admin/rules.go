package admin

import (
	"fmt"
	"net/http"
	"time"

	"heatsink/internal/config/rules"
)

type ruleJSON struct {
	Match      string `json:"match,omitempty"`
	Threshold  int    `json:"threshold"`
	Window     string `json:"window"`
	Hold       string `json:"hold"`
	MaxAge     string `json:"max_age"`
	Cache      bool   `json:"cache"`
	Invalidate bool   `json:"invalidate"`
	Merge      bool   `json:"merge"`
	ReadFrom   string `json:"read_from"`
	Matches    uint64 `json:"matches"`

	Approximate  bool   `json:"merge_approximate,omitempty"`
	Linger       string `json:"linger,omitempty"`
	StaleOnError string `json:"stale_on_error,omitempty"`
	Split        int    `json:"split,omitempty"`
	Stock        int    `json:"stock,omitempty"`
	TakeScript   string `json:"take_script,omitempty"`
	Lease        string `json:"lease,omitempty"`
	Jitter       string `json:"jitter,omitempty"`
	RateLimit    int    `json:"rate_limit,omitempty"`

	DB         *int   `json:"db,omitempty"` // nil if the rule loads in every database
	KeyCodec   string `json:"key_codec,omitempty"`
	FieldCodec string `json:"field_codec,omitempty"`

	Refresh refreshJSON `json:"refresh,omitzero"`
	Load    sourceJSON  `json:"load,omitzero"`
	Known   sourceJSON  `json:"known,omitzero"`
	Prewarm sourceJSON  `json:"prewarm,omitzero"`
	Persist sourceJSON  `json:"persist,omitzero"`
}

type refreshJSON struct {
	Mode   rules.RefreshMode `json:"mode"`
	Before string            `json:"before"`
	TTL    string            `json:"ttl,omitempty"`
	Limit  string            `json:"limit,omitempty"`
}

// sourceJSON leaves out the query or path, which can hold a value or a secret.
type sourceJSON struct {
	Origin    string       `json:"origin"`
	As        rules.Format `json:"as,omitempty"`
	TTL       string       `json:"ttl,omitempty"`
	AbsentTTL string       `json:"absent_ttl,omitempty"`
	Every     string       `json:"every,omitempty"`
	OnError   string       `json:"on_error,omitempty"`
	Top       int          `json:"top,omitempty"`
	Args      []string     `json:"args,omitempty"`
	Overwrite bool         `json:"overwrite,omitempty"`
}

func unlessZero(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return d.String()
}

func (j *ruleJSON) addSources(p *rules.Policy) {
	if l := p.Load; l != nil {
		j.Load = sourceJSON{Origin: l.Origin, As: l.As, TTL: unlessZero(l.TTL), AbsentTTL: unlessZero(l.AbsentTTL), OnError: "error"}
		if l.MissOnError {
			j.Load.OnError = "miss"
		}
	}
	if p.Known != nil {
		j.Known = sourceJSON{Origin: p.Known.Origin, Every: p.Known.Every.String()}
	}
	if p.Prewarm != nil {
		j.Prewarm = sourceJSON{Origin: p.Prewarm.Origin, Top: p.Prewarm.Top}
	}
	if p.Persist != nil {
		j.Persist = sourceJSON{Origin: p.Persist.Origin, Every: p.Persist.Every.String(), Overwrite: p.Persist.Overwrite}
		for _, arg := range p.Persist.Args {
			j.Persist.Args = append(j.Persist.Args, arg.String())
		}
	}
}

// addBinding says which keys and fields stand for rows and columns.
func (j *ruleJSON) addBinding(p *rules.Policy) {
	if p.DBGiven || p.Persist != nil {
		j.DB = &p.DB
	}
	if p.CodecGiven {
		j.KeyCodec = p.Codec.String()
	}
	if p.HasFields() {
		j.FieldCodec = p.FieldCodec.String()
	}
}

func ruleToJSON(set *rules.Set, i int) ruleJSON {
	p := set.Rule(i)
	j := ruleJSON{
		Match: p.Match, Threshold: p.Threshold, Window: p.Window.String(), Hold: p.Hold.String(), MaxAge: p.MaxAge.String(),
		Cache: p.Cache, Invalidate: p.Invalidate, Merge: p.Merge, ReadFrom: "primary", Matches: set.Matches(i),
		StaleOnError: unlessZero(p.StaleOnError), Split: p.Split, Stock: p.Stock, TakeScript: p.TakeScript,
		Approximate: p.Approximate, Linger: unlessZero(p.Linger), Lease: unlessZero(p.Lease), RateLimit: p.RateLimit,
		Refresh: refreshJSON{p.Refresh.Mode, unlessZero(p.Refresh.Before), unlessZero(p.Refresh.TTL), unlessZero(p.Refresh.Limit)},
	}
	j.addSources(p)
	j.addBinding(p)
	if p.Jitter > 0 {
		j.Jitter = fmt.Sprintf("%.4g%%", 100*p.Jitter)
	}
	if p.ReadFromReplica {
		j.ReadFrom = "replica"
	}
	return j
}

type countedOverrideJSON struct {
	overrideJSON
	Matches uint64 `json:"matches"`
}

func (a api) rules(w http.ResponseWriter, _ *http.Request) *refusal {
	set := a.sidecar.Rules()
	overrides, listed := []countedOverrideJSON{}, []ruleJSON{}
	for i, o := range set.Overrides() {
		overrides = append(overrides, countedOverrideJSON{overrideToJSON(o), set.OverrideMatches(i)})
	}
	for i := range set.Len() {
		listed = append(listed, ruleToJSON(set, i))
	}
	return writeJSON(w, struct {
		Digest    string                `json:"digest"`
		Overrides []countedOverrideJSON `json:"overrides"`
		Rules     []ruleJSON            `json:"rules"`
		Default   ruleJSON              `json:"default"`
	}{set.Digest(), overrides, listed, ruleToJSON(set, set.Len())})
}

func (a api) config(w http.ResponseWriter, _ *http.Request) *refusal {
	return writeJSON(w, map[string]map[string]string{"settings": a.sidecar.Settings()})
}
