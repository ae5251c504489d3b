package stampede

import (
	"testing"

	"heatsink/internal/testutil/rig"
)

var herdKeys = []string{"plain", "early:k", "lease:k", "extend:k"}

// rebuilds is how many each expiry caused, by rule. A turn outlasts the test, so
// early-miss has only one expiry.
type rebuilds struct {
	noRule, lease, extend [2]int
	earlyMiss             int
}

func stringHerd(key string) *herd {
	return &herd{key: key, read: "GET " + key, miss: rig.Null, write: []string{"SET " + key + " v EX 3600"}}
}

func hashHerd(key string) *herd {
	return &herd{key: key, read: "HGETALL " + key, miss: "%0\r\n", write: []string{"HSET " + key + " f v", "EXPIRE " + key + " 3600"}}
}

// herdSidecars gives the herds' keys their values, and then starts two sidecars. One that came
// first could warm its cache with a nil, and give that until Redis has told it of the write.
func (r *redis) herdSidecars(newHerd func(string) *herd) (sidecars []*sidecar) {
	for _, key := range herdKeys {
		for _, command := range newHerd(key).write {
			r.Ask(command)
		}
	}
	for range 2 {
		sidecars = append(sidecars, r.sidecar(herdKeys...))
	}
	return sidecars
}

// stampede runs a herd under no rule, and then one under each.
func stampede(r *redis, sidecars []*sidecar, newHerd func(string) *herd, connect func(caller int) exchange, want rebuilds) {
	r.T.Helper()
	var connections [callers]exchange
	for caller := range callers {
		connections[caller] = connect(caller)
	}
	gather := func(key string) *herd {
		h := newHerd(key)
		h.redis, h.sidecars, h.callers = r, sidecars, connections
		return h
	}
	plain, early, lease, extend := gather("plain"), gather("early:k"), gather("lease:k"), gather("extend:k")
	got := rebuilds{
		noRule:    [2]int{plain.expire(), plain.expire()},
		lease:     [2]int{lease.expire(), lease.expire()},
		extend:    [2]int{extend.age(), extend.age()},
		earlyMiss: early.age(),
	}
	if r.T.Logf("rebuilds per expiry: %+v", got); got != want {
		r.T.Errorf("want %+v", want)
		for _, s := range sidecars {
			r.T.Logf("%+v", s.stats())
		}
	}
	chosen := 0
	for _, s := range sidecars {
		chosen += int(s.stats().EarlyMisses)
	}
	if chosen != 1 {
		r.T.Errorf("early-miss: %d callers were chosen", chosen)
	}
}

var oneRebuildPerExpiry = rebuilds{noRule: [2]int{callers, callers}, lease: [2]int{1, 1}, earlyMiss: 1}

func TestFortyClientsOnTwoSidecarsRebuildOnce(t *testing.T) {
	r := single(t)
	sidecars := r.herdSidecars(stringHerd)
	stampede(r, sidecars, stringHerd, func(caller int) exchange { return multiplex(sidecars[caller%2].Dial()) }, oneRebuildPerExpiry)
}

func TestTheSameHoldsForHashesInRESP3OnACluster(t *testing.T) {
	r := threeNodes(t)
	sidecars := r.herdSidecars(hashHerd)
	stampede(r, sidecars, hashHerd, func(caller int) exchange {
		c := sidecars[caller%2].Dial()
		c.Expect("HELLO 3", "%")
		return multiplex(c)
	}, oneRebuildPerExpiry)
}

func TestFortyCallersOnPoolsRebuildOnce(t *testing.T) {
	r := threeNodes(t)
	sidecars := r.herdSidecars(stringHerd)
	pools := []exchange{pool(sidecars[0]), pool(sidecars[1])}
	stampede(r, sidecars, stringHerd, func(caller int) exchange { return pools[caller%2] }, oneRebuildPerExpiry)
}

func TestFortyCallersOnOneConnectionForEachSidecarRebuildOnce(t *testing.T) {
	r := single(t)
	sidecars := r.herdSidecars(stringHerd)
	shared := []exchange{multiplex(sidecars[0].Dial()), multiplex(sidecars[1].Dial())}
	stampede(r, sidecars, stringHerd, func(caller int) exchange { return shared[caller%2] }, oneRebuildPerExpiry)
}

func TestFortyCallersThatCheckTwiceSoonStopWaitingOutLeases(t *testing.T) {
	for name, newLock := range map[string]func() lock{"mutex": processMutex, "SET NX": func() lock { return redisLock }} {
		t.Run(name, func(t *testing.T) {
			h := stringHerd("lease:k")
			h.redis, h.lock = single(t), newLock()
			h.sidecars = h.redis.herdSidecars(stringHerd)
			pools := []exchange{pool(h.sidecars[0]), pool(h.sidecars[1])}
			for caller := range callers {
				h.callers[caller] = pools[caller%2]
			}
			for expiry := range 4 {
				if rebuilds := h.expire(); rebuilds > 2 {
					t.Errorf("expiry %d: %d rebuilds", expiry+1, rebuilds)
				}
			}
			if h.leasesEnded > 2 {
				t.Errorf("%d leases ran out", h.leasesEnded)
			}
		})
	}
}
