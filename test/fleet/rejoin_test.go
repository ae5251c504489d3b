package fleet

import (
	"testing"

	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// What a sidecar sends to read the fleet's mode, and to store it.
var (
	readsMode  = redistest.Bulk("mode") + redistest.Bulk("mode")
	storesMode = redistest.Bulk(`"observe"`)
)

const idleListeners = 1000

// observingFleet is one sidecar that has learnt to observe, and the relay by which it
// reaches the fleet's Redis. Idle listeners make the fleet seem large, so that a new
// sidecar waits ten seconds for it, and not two.
func observingFleet(t *testing.T) (*redistest.Server, *redistest.Relay) {
	t.Parallel()
	redis := redistest.Start(t)
	relay := redistest.StartRelay(t, redis.Addr)
	first := join(t, redis.Addr)
	command(t, first, "mode observe")
	join(t, redis.Addr, "--fleet-url", relay.Addr)
	first.Stop()
	awaitListeners(t, 1, redis)
	for range idleListeners {
		redistest.Dial(t, redis.Addr).Do("SUBSCRIBE", channel)
	}
	return redis, relay
}

func expectNeverActive(t *testing.T, fleet ...*sidecar) {
	t.Helper()
	rig.Fleet(fleet).Everywhere("it has the mode", recorded(events.Mode, "", "observe"))
	for _, s := range fleet {
		rig.Expect(t, "it was active", recorded(events.Mode, "", "active")(s), false)
	}
}

func TestSidecarsThatJoinAnObservingFleetAfterAFlushNeverAct(t *testing.T) {
	for name, mark := range map[string]string{"before its beat": redistest.All, "between its beat and its write": storesMode} {
		t.Run("the old one is held "+name, func(t *testing.T) {
			redis, relay := observingFleet(t)
			release := relay.Hold(mark, redistest.ToServer)
			redis.Do("FLUSHALL")
			redistest.Eventually(t, "it is held", func() bool { return relay.Held(mark) > 0 })
			joiners := rig.Fleet{start(t, redis.Addr, "--fleet", "shop"), start(t, redis.Addr, "--fleet", "shop")}
			joiners.Everywhere("it has read the empty store", inTouch)
			awaitListeners(t, idleListeners+1, redis)
			release()
			expectNeverActive(t, joiners...)
			awaitListeners(t, idleListeners+1+len(joiners), redis)
		})
	}
}

func TestAFlushBetweenAJoinersBeatAndItsReadDoesNotMakeItAct(t *testing.T) {
	redis, old := observingFleet(t)
	relay := redistest.StartRelay(t, redis.Addr)
	read := relay.Hold(readsMode, redistest.ToServer)
	s := start(t, redis.Addr, "--fleet", "shop", "--fleet-url", relay.Addr)
	redistest.Eventually(t, "its read is held", func() bool { return relay.Held(readsMode) > 0 })
	putBack := old.Hold(storesMode, redistest.ToServer)
	redis.Do("FLUSHALL")
	read()
	rig.Fleet{s}.Everywhere("it has read the empty store", inTouch)
	putBack()
	expectNeverActive(t, s)
}
