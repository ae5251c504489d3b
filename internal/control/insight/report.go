package insight

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

// This file has Findings as the API and heatsink analyze give them. No list is nil, and each is largest first.

// UsageReport is the part that keys and families have in common.
type UsageReport struct {
	Accesses      float64   `json:"accesses"`
	Share         float64   `json:"share"` // of the accesses to all keys
	OpsPerSec     float64   `json:"ops_per_sec"`
	BytesPerSec   float64   `json:"bytes_per_sec"`
	PeakOpsPerSec float64   `json:"peak_ops_per_sec"`
	PeakAt        time.Time `json:"peak_at,omitzero"`
	KeptOffRedis  float64   `json:"kept_off_redis"`

	Commands []CommandReport `json:"commands"`
	Clients  []ClientReport  `json:"clients"`
}

// KeyReport is one key.
type KeyReport struct {
	Name
	Family string `json:"family"`
	UsageReport
	ReplyBytes struct {
		Mean float64 `json:"mean"`
		Max  int     `json:"max"`
	} `json:"reply_bytes"`
	Timeline []PointReport `json:"timeline,omitzero"` // only of the Focus
	Advice   []Advice      `json:"advice"`            // for the caller to fill
}

// Advice is something that the reader could do, and why.
type Advice struct {
	*Name        // nil unless it is about one key
	Text  string `json:"text"`
	Rule  string `json:"rule"` // YAML, or ""
}

// FamilyReport is one family.
type FamilyReport struct {
	Pattern string  `json:"pattern"`
	ByRule  bool    `json:"by_rule"`
	Keys    float64 `json:"keys"`
	UsageReport
}

// BigReport is one big key.
type BigReport struct {
	Name
	MaxBytes int        `json:"max_bytes"`
	Command  string     `json:"command"`
	Client   ClientName `json:"client"`
	SeenAt   time.Time  `json:"seen_at"`
}

// PointReport is one period of a timeline. Its rates are means, but for the peak.
type PointReport struct {
	Time          time.Time `json:"time"` // its start
	Seconds       int64     `json:"seconds"`
	OpsPerSec     float64   `json:"ops_per_sec"`
	SentPerSec    float64   `json:"sent_per_sec"`
	PeakOpsPerSec float64   `json:"peak_ops_per_sec"`
	Busiest       *Spike    `json:"busiest,omitempty"`
}

// Spike is the busiest second of a key.
type Spike struct {
	Name
	PeakOpsPerSec float64   `json:"peak_ops_per_sec"`
	PeakAt        time.Time `json:"peak_at"`
}

// Round keeps four decimals. What JSON cannot hold, such as the hit ratio of no reads, becomes 0.
func Round(x float64) float64 {
	if x = math.Round(x*1e4) / 1e4; math.IsNaN(x) || math.IsInf(x, 0) {
		return 0
	}
	return x
}

// Time returns the zero time for the second 0.
func Time(second int64) time.Time {
	if second == 0 {
		return time.Time{}
	}
	return time.Unix(second, 0).UTC()
}

// Report describes a Usage, such as f.All.
func (f *Findings) Report(u *Usage) UsageReport {
	rate := f.Rate(&u.Load)
	return UsageReport{
		Accesses: Round(math.Round(u.Total.Accesses)), Share: Round(shareOf(u.Total.Accesses, f.All.Total.Accesses)),
		OpsPerSec: Round(rate.Accesses), BytesPerSec: Round(rate.Bytes),
		PeakOpsPerSec: Round(u.Peak.Accesses), PeakAt: Time(u.Peak.At), KeptOffRedis: Round(u.Total.KeptShare()),
		Commands: u.Commands(), Clients: u.Clients(),
	}
}

// KeyReport describes a key, whose traffic is k.
func (f *Findings) KeyReport(key dbkey.Key, k *Key, codec rules.Codec) KeyReport {
	r := KeyReport{Name: NameOf(key, codec), Family: k.Family, UsageReport: f.Report(&k.Usage), Advice: []Advice{}}
	r.ReplyBytes.Mean, r.ReplyBytes.Max = Round(k.ReplyBytes/k.Total.Accesses), k.MaxReply
	if f.Focus != nil {
		r.Timeline = f.Timeline(codec)
	}
	return r
}

// FamilyReports describes at most so many families, by their accesses.
func (f *Findings) FamilyReports(limit int) []FamilyReport {
	reports := []FamilyReport{}
	for _, pattern := range slices.SortedFunc(maps.Keys(f.Families), func(a, b string) int {
		return cmp.Or(cmp.Compare(f.Families[b].Total.Accesses, f.Families[a].Total.Accesses), cmp.Compare(a, b))
	}) {
		if family := f.Families[pattern]; family.Total.Accesses > 0 && len(reports) < limit {
			keys := Round(math.Round(min(family.Keys.Count(), family.Total.Accesses)))
			reports = append(reports, FamilyReport{pattern, family.ByRule, keys, f.Report(&family.Usage)})
		}
	}
	return reports
}

// BigReports describes at most so many big keys.
func (f *Findings) BigReports(limit int, codec rules.Codec) []BigReport {
	reports := []BigReport{}
	keys := slices.SortedFunc(maps.Keys(f.Big), func(a, b dbkey.Key) int {
		return cmp.Or(compareBig(f.Big[b], f.Big[a]), compareKeys(a, b))
	})
	for _, key := range keys[:min(limit, len(keys))] {
		b := f.Big[key]
		reports = append(reports, BigReport{NameOf(key, codec), b.Bytes, CommandName(b.Command), b.Client.name(), Time(b.At)})
	}
	return reports
}

// Timeline returns the periods that had traffic, oldest first: of the Focus, or else of all commands.
func (f *Findings) Timeline(codec rules.Codec) []PointReport {
	reports := []PointReport{}
	slices.SortFunc(f.points, func(a, b point) int { return cmp.Compare(a.Start, b.Start) })
	for _, p := range f.points {
		seconds := min(p.Step, max(f.Until, p.Last.At+1)-p.Start) // the last may not be over
		mean := p.Total.per(float64(max(seconds, 1)))
		r := PointReport{Time(p.Start), p.Step, Round(mean.Accesses), Round(max(mean.Accesses-mean.Kept, 0)), Round(p.Peak.Accesses), nil}
		if p.busiest != nil {
			r.Busiest = &Spike{NameOf(*p.busiest, codec), Round(p.its.Peak.Accesses), Time(p.its.Peak.At)}
		}
		reports = append(reports, r)
	}
	return reports
}
