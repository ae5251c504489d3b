package insight

import "cmp"

// bytesPerAccess is how many bytes weigh as much as one access, as they do for the detector.
const bytesPerAccess = 4 << 10

// Amount is some traffic. An access is one command's use of one key.
type Amount struct {
	Accesses, Writes, Bytes float64
	Kept                    float64 // the accesses that Redis was spared, less the sidecar's own commands
}

// Moment is the traffic of one second.
type Moment struct {
	At int64
	Amount
}

// Load is traffic over time.
type Load struct {
	Total      Amount
	First      int64 // the first second that had any
	Peak, Last Moment
}

func (a *Amount) add(other Amount) {
	*a = Amount{a.Accesses + other.Accesses, a.Writes + other.Writes, a.Bytes + other.Bytes, a.Kept + other.Kept}
}

func (a Amount) per(seconds float64) Amount {
	return Amount{a.Accesses / seconds, a.Writes / seconds, a.Bytes / seconds, a.Kept / seconds}
}

func (a Amount) load() float64 { return a.Accesses + a.Bytes/bytesPerAccess }

// KeptShare returns the share of the accesses that was kept off Redis, from 0 to 1.
func (a Amount) KeptShare() float64 { return shareOf(a.Kept, a.Accesses) }

func shareOf(part, whole float64) float64 {
	if !(part > 0 && whole > 0) {
		return 0
	}
	return min(part/whole, 1)
}

// loadAt returns the Load of one second.
func loadAt(second int64, a Amount) Load {
	if a == (Amount{}) {
		return Load{}
	}
	return Load{a, second, Moment{second, a}, Moment{second, a}}
}

// add takes traffic of the same second as simultaneous, so that a peak is a sum
// over sidecars, and a maximum over time.
func (l *Load) add(other Load) {
	if other.Total == (Amount{}) {
		return
	}
	if l.Total == (Amount{}) {
		*l = other
		return
	}
	l.Total.add(other.Total)
	l.First = min(l.First, other.First)
	if other.Last.At == l.Last.At {
		l.Last.add(other.Last.Amount)
	} else if other.Last.At > l.Last.At {
		l.Last = other.Last
	}
	for _, m := range [...]Moment{other.Peak, l.Last} {
		if m.load() > l.Peak.load() {
			l.Peak = m
		}
	}
}

// LatestKept is the KeptShare of the last second, unless that had too few accesses to tell.
func (l *Load) LatestKept() float64 {
	if l.Last.Accesses < 50 {
		return l.Total.KeptShare()
	}
	return l.Last.KeptShare()
}

func (l *Load) compare(other *Load) int {
	return cmp.Or(cmp.Compare(l.Peak.load(), other.Peak.load()), cmp.Compare(l.Total.load(), other.Total.load()))
}
