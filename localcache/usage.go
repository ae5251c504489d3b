package localcache

import (
	"sync/atomic"
	"time"
)

// Redis evicts the keys that it sees used least, and it does not see hits. So they
// are counted here, and reported.
const (
	// maxUnreported is the most hits of one entry in one report, and maxReported about
	// the most in all that are sent together. Redis's LFU counter is logarithmic, so
	// more would add little.
	maxUnreported = 128
	maxReported   = 2048
	// maxUsed bounds the entries with unreported hits. Further ones are not counted.
	maxUsed = maxKeys
	// A report waits for reportWait, unless it has worthReporting hits and there are
	// no more than fewReports.
	reportWait     = 500 * time.Millisecond
	worthReporting = 32
	fewReports     = 16
)

// usage is apart from its Entry, so that a reply is not kept for a report's sake.
type usage struct {
	name string
	key  *keyState
	hits atomic.Int32 // not reported yet; it is in View.unreported while there are any

	waitingSince time.Duration // Reports only
}

func (v *View) count(u *usage) {
	if u.hits.Load() < maxUnreported && u.hits.Add(1) == 1 {
		v.list(u)
	}
}

func (v *View) list(u *usage) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.unreported) < maxUsed {
		v.unreported = append(v.unreported, u)
	} else {
		u.hits.Store(0)
	}
}

// Reports gives up the hits that are due to be reported, as lists with a key's name
// for each hit. Keys share a list if group gives them the same number. Each list is
// taken to cost Redis one command. One goroutine calls it, several times a second.
func (v *View) Reports(group func(name string) int, now time.Duration) (reports [][]string) {
	v.mu.Lock()
	all := v.unreported
	v.unreported = nil
	v.mu.Unlock()

	groups := map[int][]*usage{} // each oldest first
	for _, u := range all {
		if u.waitingSince == 0 {
			u.waitingSince = now
		}
		n := group(u.name)
		groups[n] = append(groups[n], u)
	}
	var waiting []*usage
	for _, members := range groups {
		if now-members[0].waitingSince >= reportWait || len(groups) <= fewReports && hitsOf(members) >= worthReporting {
			reports = append(reports, takeHits(members, int32(max(maxReported/len(all), 1))))
		} else {
			waiting = append(waiting, members...)
		}
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	v.unreported = append(waiting, v.unreported...)
	return reports
}

func hitsOf(group []*usage) (hits int32) {
	for _, u := range group {
		hits += u.hits.Load()
	}
	return hits
}

func takeHits(group []*usage, mostEach int32) (names []string) {
	group[0].key.credit.spend(1)
	for _, u := range group {
		u.waitingSince = 0
		for range min(u.hits.Swap(0), mostEach) {
			names = append(names, u.name)
		}
	}
	return names
}
