package pusher

import "time"

// A fleet shares a budget, so that its cost to Redis grows far slower than it does.
const (
	reportsPerSecond = 400
	countsPerSecond  = 8000
	beatsPerSecond   = 200
)

// Quota bounds a report.
type Quota struct {
	Keys int
	// LeastShare is how much of its threshold a key must have had in its window.
	// What all sidecars hold back by it comes to under a quarter of the threshold.
	LeastShare float64
}

// Pace is how often each sidecar speaks, and how much it says.
type Pace struct {
	Report, Beat time.Duration
	Quota
}

// PaceFor returns the pace in a fleet of so many sidecars.
func PaceFor(peers int) Pace {
	// Taking a small fleet for a larger one allows for peers that have just joined.
	const fewest = 16
	n := time.Duration(min(max(peers, 1), maxPeers))
	report := clamp(n*time.Second/reportsPerSecond, 100*time.Millisecond, time.Second)
	return Pace{
		Report: report,
		Beat:   clamp(n*time.Second/beatsPerSecond, time.Second, 30*time.Second),
		Quota: Quota{
			Keys:       int(clamp(countsPerSecond*report/(n*time.Second), 4, 32)),
			LeastShare: 1 / float64(4*max(peers, fewest)),
		},
	}
}

func clamp(n, least, most time.Duration) time.Duration { return min(max(n, least), most) }

func (p *Pusher) pace() Pace { return PaceFor(int(p.peers.Load())) }
