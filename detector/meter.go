package detector

import "time"

const (
	periodBits   = 29 // a period is 0.54 s
	meterPeriods = 4
)

// A meter measures a key's traffic over the last two seconds or so, whatever
// its policy. It serves reports and ranking, and never decides what is hot.
type meter struct {
	since   time.Duration // when traffic began, or resumed after a silence
	latest  time.Duration
	periods [meterPeriods]volume

	// The parts of the ratios. They fade as new accesses come, not as time
	// passes, so the ratios of a burst can still be read after it.
	reads, writes, hits, kept float32
}

// volume is traffic in a period, or per second.
type volume struct{ reads, writes, bytes float32 }

func period(t time.Duration) int64 { return int64(t >> periodBits) }

// add counts traffic at the given time, which must not be before latest.
func (m *meter) add(t traffic, at time.Duration) {
	last, current := period(m.latest), period(at)
	if current-last >= meterPeriods {
		m.since, last = at, current-meterPeriods
	}
	for p := last + 1; p <= current; p++ {
		m.periods[p%meterPeriods] = volume{}
	}
	m.latest = at

	v := &m.periods[current%meterPeriods]
	if v.reads+v.writes == 0 && t.accesses() > 0 {
		m.reads, m.writes, m.hits, m.kept = m.reads/2, m.writes/2, m.hits/2, m.kept/2
	}
	m.reads += float32(t.reads)
	m.writes += float32(t.writes)
	m.hits += float32(t.hits)
	m.kept += float32(t.hits + t.spared)
	v.reads += float32(t.reads)
	v.writes += float32(t.writes)
	v.bytes += float32(t.bytes)
}

// total returns the recent traffic, and the time it is spread over.
func (m *meter) total(now time.Duration) (volume, time.Duration) {
	now = max(now, m.latest)
	first := max(period(now)-meterPeriods+1, 0)
	var sum volume
	for p := first; p <= period(m.latest); p++ {
		v := &m.periods[p%meterPeriods]
		sum.reads += v.reads
		sum.writes += v.writes
		sum.bytes += v.bytes
	}
	return sum, now - max(m.since, time.Duration(first<<periodBits))
}

func (m *meter) hitRatio() float64 { return ratio(m.hits, m.reads) }

func ratio(part, whole float32) float64 {
	if part <= 0 || whole == 0 {
		return 0
	}
	return float64(min(part/whole, 1))
}

// perSecond spreads an amount over at least a second: two reads a microsecond
// apart are not two million a second.
func perSecond(amount float32, over time.Duration) float32 {
	if over <= time.Second {
		return amount
	}
	return amount * float32(time.Second) / float32(over)
}
