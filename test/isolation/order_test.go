package isolation

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// 1. A client pipelines GET cold, GET hot, SET flag new. Redis's replies are held.
// 2. If the SET has run by then, another client copies flag to hot.
// 3. GET hot came before the SET, so it must not give what the SET caused.
func TestAReadNeverSeesTheEffectOfTheWriteBehindIt(t *testing.T) {
	on(t, oneServer, func(w *world) {
		relay := w.relay()
		s := w.start(rig.EasilyHot(noKeepAlive)...)
		c, copier := s.Client("SET hot old", "SET flag old"), s.Client("HELLO 3") // on other lanes
		s.Heat(c, "GET", "hot")

		const lane = "$1\r\n2\r\n$7\r\nSETNAME\r\n$13\r\nheatsink-lane"
		release := relay.Hold(lane, redistest.ToClient)
		c.SendPipeline("GET cold", "GET hot", "SET flag new")
		s.Eventually("a reply is held", func() bool { return relay.Held(lane) > 0 })
		copier.Expect("COPY flag hot REPLACE", rig.Integer(1))
		release()
		c.ExpectNext(rig.Null, rig.Bulk("old"), rig.OK)
	})
}

func TestCommandsBehindALoadKeepTheirOrder(t *testing.T) {
	on(t, extremes, func(w *world) {
		o := w.origin()
		s := w.start(o.flag)
		c := s.Client("SET views:8 old", "SET plain old")
		release := o.hold(w)
		c.SendPipeline("INCR views:7", "GET views:8", "GET plain", "SET flag 1")
		s.Eventually("the origin is asked", func() bool { return o.queries.Load() == 1 })

		// The INCR has yet to run, so nothing behind it has.
		c.ExpectSilence()
		rig.Equal(w, w.redis.Ask("GET flag"), rig.Null)
		w.redis.Ask("SET views:8 new")
		w.redis.Ask("SET plain new")
		release()
		c.ExpectNext(rig.Integer(1001), rig.Bulk("new"), rig.Bulk("new"), rig.OK)
	})
}

func TestAReadThatLoadsDoesNotSeeTheWriteBehindIt(t *testing.T) {
	on(t, oneServer, func(w *world) {
		o := w.origin()
		s := w.start(o.flag)
		c := s.Client()
		release := o.hold(w)
		c.SendPipeline("GET views:7", "SET views:7 5", "GET views:7")
		s.Eventually("the origin is asked", func() bool { return o.queries.Load() == 1 })
		release()
		c.ExpectNext(rig.Bulk("1000"), rig.OK, rig.Bulk("5"))
	})
}

// PFCOUNT rewrites a HyperLogLog that has changed, which fails a WATCH on it.
func TestTheSidecarCountsNoHyperLogLogOnItsOwn(t *testing.T) {
	const rounds = 20
	on(t, oneServer, func(w *world) {
		s := w.start(rig.EasilyHot()...)
		c := s.Client("PFADD seen first")
		s.Heat(c, "PFCOUNT", "seen")
		counted, hits := w.redis.Calls("pfcount"), s.Traffic().CommandsCache
		for i := range rounds {
			c.Expect("PFCOUNT seen", ":", "PFCOUNT seen", ":")
			c.ExpectPipeline("PFCOUNT seen", ":", fmt.Sprint("PFADD seen ", i), ":", "WATCH seen", rig.OK)
			c.ExpectPipeline("MULTI", rig.OK, "EXISTS seen", rig.Queued, "EXEC", rig.Array(rig.Integer(1)))
		}
		rig.Expect(w, "PFCOUNTs in Redis", w.redis.Calls("pfcount")-counted, 3*rounds-int(s.Traffic().CommandsCache-hits))
	})
}

// WAIT cannot block in a transaction. It counts the replicas that have confirmed the client's writes by then.
func TestWaitInATransactionCountsTheReplicasThatHaveTheWrites(t *testing.T) {
	on(t, oneServer, func(w *world) {
		replica := redistest.StartReplica(w, w.redis.Servers[0])
		s, direct := w.start(), redistest.Dial(w, w.redis.Addr)
		count := func(c *redistest.Conn) string { return c.RunPipeline("MULTI", "WAIT 1 100", "EXEC") }
		c := s.Client("SET k 1")
		direct.Expect("SET other 1", rig.OK, "WAIT 1 0", rig.Integer(1))
		s.Eventually("the replica is counted", func() bool { return count(c) == rig.Array(rig.Integer(1)) })

		replica.Freeze()
		rig.Equal(w, count(s.Client("SET k 2")), rig.Array(rig.Integer(0)))
		c.Run("SET k 3")
		rig.Equal(w, count(c), rig.Array(rig.Integer(0)))
	})
}

func TestManyShardSubscriptionsAreCountedAcrossNodes(t *testing.T) {
	const channels = 200
	on(t, []setup{cluster}, func(w *world) {
		w.needsRedis7()
		s := w.start()
		c, publisher := s.Client(), s.Client()
		name := func(i int) string { return fmt.Sprint("channel", i) }
		confirm := func(kind string, i, count int) string {
			return rig.Array(rig.Bulk(kind), rig.Bulk(name(i)), rig.Integer(count))
		}
		var all strings.Builder
		for i := range channels {
			all.WriteString(redistest.Encode("SSUBSCRIBE", name(i)))
		}
		c.SendRaw(all.String())
		for i := range channels {
			c.ExpectNext(confirm("ssubscribe", i, i+1))
		}
		c.Expect("SSUBSCRIBE "+name(0), confirm("ssubscribe", 0, channels))
		for i := range 10 {
			publisher.Expect("SPUBLISH "+name(i)+" hello", rig.Integer(1))
			c.ExpectNext(redistest.Encode("smessage", name(i), "hello"))
			c.Expect("SUNSUBSCRIBE "+name(i), confirm("sunsubscribe", i, channels-1-i))
		}

		c.Send("SUNSUBSCRIBE")
		for left := channels - 11; left >= 0; left-- {
			if got := c.Read(); !strings.HasSuffix(got, rig.Integer(left)) {
				w.Fatalf("got %q, want %d left", got, left)
			}
		}
		c.Expect("GET k", rig.Null)
	})
}
