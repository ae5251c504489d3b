package detector

import "time"

// Rate is a key's accesses in the last second.
type Rate struct {
	Key    string
	DB     int
	PerSec int
}

// Busy returns the keys that have had at least so many accesses in the last second,
// hot or not, unordered. It visits every entry. A hot key's accesses are dated up to
// tallyLimit early, so its rate can be off by that share of a second.
func (d *Detector) Busy(least int, now time.Duration) []Rate {
	var rates []Rate
	for e := range d.entries() {
		if n := e.meter.lastSecond(now); n >= max(least, 1) {
			rates = append(rates, Rate{Key: string(e.name), DB: int(e.db), PerSec: n})
		}
	}
	return rates
}

// lastSecond returns the accesses in the second before now. Of the period in which
// that second begins, it takes the share that lies within it.
func (m *meter) lastSecond(now time.Duration) int {
	from := max(max(now, m.latest)-time.Second, 0)
	var sum float64
	for p := period(from); p <= period(m.latest); p++ {
		v := &m.periods[p%meterPeriods]
		within := min(time.Duration((p+1)<<periodBits)-from, 1<<periodBits)
		sum += float64(v.reads+v.writes) * float64(within) / (1 << periodBits)
	}
	return int(sum)
}
