package cluster

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestPushes(t *testing.T) {
	runAll(t, 0, []behaviour{
		{"a message from any node arrives once", messageArrivesOnce},
		{"a large message arrives whole, before the next PING", largeMessageArrivesWhole},
		{"keyspace events come from all primaries", keyspaceEventsComeFromAll},
		{"events of hash fields come from all primaries", fieldEventsComeFromAll},
		{"no event comes before its confirmation", noEventBeforeItsConfirmation},
		{"shard channels work within a slot", shardChannelsWorkWithinASlot},
		{"the sidecar sets no limit to subscriptions", subscriptionsHaveNoLimit},
		{"MONITOR shows all primaries", monitorShowsAll},
		{"tracking covers all primaries", trackingCoversAll},
		{"Redis's idle timeout ends only idle clients", idleTimeoutEndsOnlyIdleClients},
		{"a shard subscriber is told when its slot moves", shardSubscriberIsToldOfAMove},
		{"a new primary disconnects a subscriber to events", newPrimaryDisconnects},
	}, "--notify-keyspace-events", "KEA")
}

func (r *routed) confirmation(kind, name string, count int) string {
	return rig.Array(rig.Bulk(kind), rig.Bulk(r.name(name)), rig.Integer(count))
}

// untilPong returns what a RESP2 subscriber gets before the reply to a PING.
func (r *routed) untilPong(c *redistest.Conn) (heard []string) {
	r.T.Helper()
	for reply := c.Do("PING"); reply != redistest.Encode("pong", ""); reply = c.Read() {
		heard = append(heard, reply)
	}
	return heard
}

func messageArrivesOnce(r *routed) {
	// A pattern that matches keyspace events is subscribed on every primary.
	c := r.client("PSUBSCRIBE *")
	for _, channel := range []string{"news", "__keys"} {
		for i, node := range r.primaries {
			r.run(node, "PUBLISH "+channel+" "+strconv.Itoa(i))
			c.ExpectNext(redistest.Encode("pmessage", "*", channel, strconv.Itoa(i)))
		}
	}
	r.expect(r.client(), "PUBLISH news last", rig.Integer(1))
	r.expectSet("messages", r.untilPong(c), []string{redistest.Encode("pmessage", "*", "news", "last")})
}

func largeMessageArrivesWhole(r *routed) {
	text := strings.Repeat("0123456789_", 100_000)
	for protocol, kind := range map[string]string{"2": "*", "3": ">"} {
		c := r.client("HELLO "+protocol, "SUBSCRIBE news")
		r.client().Do("PUBLISH", "news", text)
		r.expect(c, "PING", kind+redistest.Encode("message", "news", text)[1:])
	}
}

func keyspaceEventsComeFromAll(r *routed) {
	const channel, pattern = "__keyevent@0__:set", "__keyspace@*"
	c, writer := r.client("SUBSCRIBE "+channel), r.client()
	r.expect(c, "PSUBSCRIBE "+pattern, r.confirmation("psubscribe", pattern, 2))
	r.run(writer, "MSET @a 1 @b 2 @c 3")
	var want []string
	for _, key := range r.args("@a @b @c") {
		want = append(want, redistest.Encode("message", channel, key), redistest.Encode("pmessage", pattern, "__keyspace@0__:"+key, "set"))
	}
	r.expectSet("events", r.untilPong(c), want)

	r.send(c, "UNSUBSCRIBE", "PUNSUBSCRIBE")
	c.ExpectNext(r.confirmation("unsubscribe", channel, 1), r.confirmation("punsubscribe", pattern, 0))
	r.run(writer, "MSET @a 1 @b 2 @c 4")
	r.expect(c, "GET @c", rig.Bulk("4"))
	r.expectEverywhere("PUBSUB NUMPAT", rig.Integer(0))
}

// A server without these events has none to miss.
func fieldEventsComeFromAll(r *routed) {
	const channel = "__subkeyevent@0__:hset"
	direct := redistest.Dial(r.T, r.primaries[2].Addr)
	r.do(direct, "CONFIG SET notify-keyspace-events KEAT")
	defer r.run(r.primaries[2], "CONFIG SET notify-keyspace-events KEA")
	r.run(direct, "SUBSCRIBE "+channel)
	c := r.client("SUBSCRIBE " + channel)
	r.run(r.primaries[2], "HSET @c field 1")
	r.expectSet("events", r.untilPong(c), r.untilPong(direct))
}

// The primaries are subscribed in turn, and the last is frozen while the second has an event.
func noEventBeforeItsConfirmation(r *routed) {
	const pattern = "__keyevent@*"
	c := r.client("PING")
	r.freeze(r.primaries[2])
	r.send(c, "PSUBSCRIBE "+pattern)
	r.Eventually("the second primary to have it", func() bool { return r.do(r.primaries[1], "PUBSUB NUMPAT") == rig.Integer(1) })
	r.run(r.primaries[1], "SET @b 1")
	r.primaries[2].Thaw()
	c.ExpectNext(r.confirmation("psubscribe", pattern, 1))
}

func shardChannelsWorkWithinASlot(r *routed) {
	c, publisher := r.client(), r.client()
	if !r.atLeast7() {
		r.expect(c, "SSUBSCRIBE @c", "-ERR unknown command")
		return
	}
	r.expect(c, "SSUBSCRIBE @b @c", crossSlot)
	r.send(c, "SSUBSCRIBE @b", "SSUBSCRIBE @c @c:2")
	c.ExpectNext(r.confirmation("ssubscribe", "@b", 1), r.confirmation("ssubscribe", "@c", 2), r.confirmation("ssubscribe", "@c:2", 3))
	for _, channel := range r.args("@b @c @c:2") {
		r.expect(publisher, "SPUBLISH "+channel+" m", rig.Integer(1))
		c.ExpectNext(redistest.Encode("smessage", channel, "m"))
	}
	r.expectSet("channels", redistest.Bulks(r.do(publisher, "PUBSUB SHARDCHANNELS")), r.args("@b @c @c:2"))
	r.expect(publisher, "PUBSUB SHARDNUMSUB @a @b @c",
		rig.Array(rig.Bulk(r.name("@a")), rig.Integer(0), rig.Bulk(r.name("@b")), rig.Integer(1), rig.Bulk(r.name("@c")), rig.Integer(1)))

	r.expect(c, "SUNSUBSCRIBE @c:2", r.confirmation("sunsubscribe", "@c:2", 2))
	r.send(c, "SUNSUBSCRIBE", "GET @c")
	if first, last := c.Read(), c.Read(); !strings.HasSuffix(first, rig.Integer(1)) || !strings.HasSuffix(last, rig.Integer(0)) {
		r.T.Fatalf("SUNSUBSCRIBE: got %q and %q", first, last)
	}
	c.ExpectNext(rig.Null)
}

func subscriptionsHaveNoLimit(r *routed) {
	const count = 1<<16 + 1
	channels := map[string]string{"subscribe": "__keyspace@0__:x"}
	if r.atLeast7() {
		channels["ssubscribe"] = "x"
	}
	for command, channel := range channels {
		c := r.client()
		r.send(c, command+strings.Repeat(" "+channel, count))
		c.ExpectNext(slices.Repeat([]string{r.confirmation(command, channel, 1)}, count)...)
		r.expectSet("what else comes", r.untilPong(c), nil)
	}
}

func shardSubscriberIsToldOfAMove(r *routed) {
	c := r.client()
	if !r.atLeast7() {
		r.expect(c, "SSUBSCRIBE @c", "-ERR unknown command")
		return
	}
	r.run(c, "SSUBSCRIBE @c")
	r.moveSlot("@c", r.primaries[1])
	c.ExpectNext(r.confirmation("sunsubscribe", "@c", 0))
	r.expect(c, "SSUBSCRIBE @c", r.confirmation("ssubscribe", "@c", 1))
	r.expect(r.client(), "SPUBLISH @c m", rig.Integer(1))
	c.ExpectNext(redistest.Encode("smessage", r.name("@c"), "m"))
}

func monitorShowsAll(r *routed) {
	c := r.client("MONITOR")
	await := func(text string) {
		for line := ""; !strings.Contains(line, text); {
			line = c.Read()
		}
	}
	for i, key := range []string{"@a", "@b", "@c"} {
		r.run(r.primaries[i], "SET "+key+" 1")
		await(r.name(key))
	}
	r.send(c, "MONITOR", "NOSUCH") // Redis ignores the second MONITOR
	await("unknown command")
}

func trackingCoversAll(r *routed) {
	r.expect(r.client(), "CLIENT TRACKING on REDIRECT 1", "-ERR tracking cannot be redirected")
	for _, mode := range []string{"", "OPTIN", "OPTOUT", "BCAST"} {
		c := r.client("HELLO 3", "GET @b:before", "CLIENT TRACKING on "+mode)
		for i, key := range r.args("@a @b @c") {
			if mode != "BCAST" {
				r.run(c, "GET "+key)
			}
			r.run(r.primaries[i], "INCR "+key)
			c.ExpectNext(">2\r\n" + rig.Bulk("invalidate") + redistest.Encode(key))
			if mode != "BCAST" { // which Redis announces a little later
				r.run(c, "GET "+key)
				r.run(r.primaries[i], "INCR "+key)
				r.send(c, "PING")
				c.ExpectNext(">2\r\n"+rig.Bulk("invalidate")+redistest.Encode(key), rig.Pong)
			}
		}
		c.Close()
	}
}

// None of the clients that last has anything to say to the first primary.
func idleTimeoutEndsOnlyIdleClients(r *routed) {
	r.start(r.T, "--keepalive=100ms")
	subscriber, worker, busy := r.client("SUBSCRIBE news"), r.client(), r.client("WATCH @b")
	r.send(worker, "BLPOP @c 0")
	rig.AwaitBlocked(r.T, 1, r.primaries[2])
	r.configure("timeout", "1", "0")
	for range 2 {
		idle := r.client("GET @c:other")
		gone := make(chan struct{})
		go func() {
			defer close(gone)
			_, _ = idle.TryRead()
		}()
		r.Eventually("an idle client to be closed", func() bool {
			r.run(busy, "GET @b")
			select {
			case <-gone:
				return true
			default:
				return false
			}
		})
		idle.ExpectClosed()
	}
	r.runEverywhere("CONFIG SET timeout 0") // Redis may take a client that it has just woken for idle
	r.run(r.client(), "RPUSH @c job", "PUBLISH news m")
	worker.ExpectNext(redistest.Encode(r.name("@c"), "job"))
	subscriber.ExpectNext(redistest.Encode("message", "news", "m"))
}

// This changes the cluster for good, so it runs last.
func newPrimaryDisconnects(r *routed) {
	events, plain := r.client("SUBSCRIBE __keyevent@0__:expired"), r.client("SUBSCRIBE news")
	r.cluster.MoveSlot(r.cluster.Slot(r.name("@c")), r.cluster.AddPrimary())
	c := r.client("GET @c")
	events.ExpectClosed()
	r.run(c, "PUBLISH news m")
	plain.ExpectNext(redistest.Encode("message", "news", "m"))
}
