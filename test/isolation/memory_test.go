package isolation

import (
	"strings"
	"sync"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	totalBuffer = 4 * mib
	smallBuffer = "--total-buffer=4MiB"
	neverHot    = "--threshold=1000000"
)

func awaitWithinBuffer(s *rig.Sidecar) {
	s.T.Helper()
	s.Eventually("what is held is within total-buffer", func() bool { return s.Traffic().Buffered <= totalBuffer })
}

func awaitNothingHeld(s *rig.Sidecar) {
	s.T.Helper()
	s.Eventually("nothing is held", func() bool { return s.Traffic().Buffered == 0 })
}

// readAll reads n equal replies, and reports whether all came.
func readAll(w *world, c *redistest.Conn, n int, want string) bool {
	w.Helper()
	for range n {
		if got, err := c.TryRead(); err != nil {
			return false
		} else if got != want {
			w.Fatalf("got %.60q of %d bytes, want %.60q of %d", got, len(got), want, len(want))
		}
	}
	return true
}

func TestUnreadRepliesStayWithinTheTotalBuffer(t *testing.T) {
	const clients, reads = 3, 30 // each is owed more than its sockets hold
	on(t, extremes, func(w *world) {
		s, want := w.start(smallBuffer, neverHot), w.store("big", 512*kib)
		bystander, slow := s.Client(), s.Clients(clients)
		for _, c := range slow {
			c.SendRaw(strings.Repeat("GET big\r\n", reads))
		}
		s.Eventually("Redis has run them all", func() bool {
			bystander.Expect("INCR n", ":")
			return w.redis.Calls("get") >= clients*reads
		})
		awaitWithinBuffer(s)
		bystander.Expect("GET big", want)

		// Redis keeps what the sidecar does not, so nobody need be disconnected.
		for _, c := range slow {
			rig.Expect(w, "all replies came", readAll(w, c, reads, want), true)
		}
		awaitNothingHeld(s)
	})
}

func TestUnreadHitsStayWithinTheTotalBuffer(t *testing.T) {
	const clients, reads = 2, 50
	on(t, []setup{single}, func(w *world) {
		s, want := w.start(rig.EasilyHot(smallBuffer)...), w.store("big", 256*kib)
		bystander, slow := s.Client(), s.Clients(clients)
		s.Heat(bystander, "GET", "big")
		before := taken(s)
		for _, c := range slow {
			c.SendRaw(strings.Repeat("GET big\r\n", reads))
		}
		s.Eventually("all are taken", func() bool { return taken(s) >= before+clients*reads })
		awaitWithinBuffer(s)
		expectHit(w, s, bystander, "GET big", want)

		rig.Expect(w, "all replies came", readAll(w, slow[0], reads, want), true)
		for _, c := range slow {
			c.Close()
		}
		awaitNothingHeld(s)
	})
}

func TestUnreadMessagesStayWithinTheTotalBuffer(t *testing.T) {
	const messages = 40
	on(t, []setup{pooled}, func(w *world) {
		s, message := w.start(smallBuffer), strings.Repeat("m", 256*kib)
		publisher, slow := s.Client(), s.Client()
		slow.Run("SUBSCRIBE news")
		publisher.SendRaw(strings.Repeat(redistest.Encode("PUBLISH", "news", message), messages))
		rig.Expect(w, "all were published", readAll(w, publisher, messages, rig.Integer(1)), true)
		awaitWithinBuffer(s)
		rig.Expect(w, "all messages came", readAll(w, slow, messages, redistest.Encode("message", "news", message)), true)
	}, "--client-output-buffer-limit", "pubsub", "0", "0", "0")
}

func TestUnfinishedCommandsStayWithinTheTotalBuffer(t *testing.T) {
	t.Parallel()
	const clients, rest = 10, 100
	value := strings.Repeat("v", 900*kib)
	for name, command := range map[string]string{
		"a long value":        redistest.Encode("SET", "k", value),
		"a key after a value": redistest.Encode("MSET", "{k}1", value, "{k}2", strings.Repeat("v", rest)),
	} {
		t.Run(name, func(t *testing.T) {
			on(t, extremes, func(w *world) {
				s := w.start(smallBuffer)
				bystander, stalled := s.Client(), s.Clients(clients)
				var sending sync.WaitGroup
				for _, c := range stalled {
					sending.Go(func() { _ = c.TrySendRaw(command[:len(command)-rest]) }) // it may be disconnected
				}
				sending.Wait()
				// Each must end up in the budget, in Redis or disconnected.
				s.Eventually("all are accounted for", func() bool {
					bystander.Expect("INCR n", ":")
					now := s.Traffic()
					return now.Buffered <= totalBuffer && (int(now.Buffered)+w.bytesReceived())/(800*kib)+int(now.SlowClients) >= clients
				})

				finished := 0
				for _, c := range stalled {
					_ = c.TrySendRaw(command[len(command)-rest:]) // the read tells
					if readAll(w, c, 1, rig.OK) {
						finished++
					}
				}
				rig.Expect(w, "clients that finished", finished, clients-int(s.Traffic().SlowClients))
				rig.Between(w, finished, 1, clients)
				bystander.Expect("PING", rig.Pong)
				for _, c := range stalled {
					c.Close()
				}
				awaitNothingHeld(s)
			})
		})
	}
}

func TestPastTheTotalBufferTheClientThatHoldsTheMostIsDisconnected(t *testing.T) {
	on(t, []setup{single}, func(w *world) {
		s := w.start(smallBuffer)
		modest, greedy := s.Client(), s.Client()
		// Redis takes nothing, so the sidecar has to keep what follows a blocked command.
		w.redis.Servers[0].Freeze()
		set := redistest.Encode("SET", "k", strings.Repeat("v", 10*kib))
		modest.SendRaw("BLPOP q 0\r\nSELECT 0\r\n" + strings.Repeat(set, 20))
		var sending sync.WaitGroup
		sending.Go(func() { _ = greedy.TrySendRaw("BLPOP other 0\r\nSELECT 0\r\n" + strings.Repeat(set, 1500)) })
		s.Eventually("one is disconnected", func() bool { return s.Traffic().SlowClients == 1 })
		sending.Wait()
		w.redis.Servers[0].Thaw()

		greedy.ExpectClosed()
		s.Client("RPUSH q job")
		modest.ExpectNext(redistest.Encode("q", "job"))
		rig.Expect(w, "all replies came", readAll(w, modest, 21, rig.OK), true)
		awaitNothingHeld(s)
	})
}

// The replies come to several times the buffer, so a sidecar that gathered them would drop the client.
func TestLargeRepliesStreamThroughASmallBuffer(t *testing.T) {
	t.Parallel()
	const size, reads = 512 * kib, 30
	read := func(w *world, s *rig.Sidecar) {
		first, second := w.keyOn(0, "big"), w.keyOn(1, "big")
		wants, c := []string{w.store(first, size), w.store(second, size)}, s.Client()
		if w.redis.Servers[0].Info("replication", "connected_slaves") > 0 {
			redistest.Dial(w, w.redis.Addr).Expect("SET synced 1", rig.OK, "WAIT 1 0", rig.Integer(1))
		}
		c.SendRaw(strings.Repeat(redistest.Pipeline("GET "+first, "GET "+second), reads/2))
		for i := range reads {
			if !readAll(w, c, 1, wants[i%2]) {
				w.Fatalf("disconnected at reply %d: %+v", i+1, s.Traffic())
			}
			awaitWithinBuffer(s)
		}
		awaitNothingHeld(s)
	}
	t.Run("routed", func(t *testing.T) {
		on(t, []setup{pooled, cluster}, func(w *world) { read(w, w.start(smallBuffer)) })
	})
	t.Run("with a replica rule", func(t *testing.T) {
		on(t, []setup{single}, func(w *world) {
			replica := redistest.StartReplica(w, w.redis.Servers[0])
			s := w.start(smallBuffer, rig.Rules(w, `{match: "*", read_from: replica, cache: false}`))
			c := s.Client()
			s.Eventually("the replica is read", func() bool { return c.Ask("GET k") == rig.Null && replica.Calls("get") > 0 })
			read(w, s)
		})
	})
}

func TestAReplyLargerThanTheClientBufferArrivesUnderALoadRule(t *testing.T) {
	on(t, oneServer, func(w *world) {
		s, want := w.start(w.origin().flag, "--client-buffer=1MiB"), w.store("views:7", 3*mib)
		c := s.Client()
		c.Expect("GET views:7", want, "MGET views:7 views:8", rig.Array(want, rig.Bulk("1000")))
		c.ExpectPipeline("GET views:9", rig.Bulk("1000"), "GET views:7", want, "PING", rig.Pong)
		rig.Expect(w, "slow clients", s.Traffic().SlowClients, 0)
	})
}

// Writes share a lane, so those that are on it behind such a reply are lost with it. Reads never are.
func TestAClientThatRedisDropsForAHugeReplyTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		request   []string
		bystander string
	}{
		"a read":                 {[]string{"LINDEX huge 0"}, "INCR n"},
		"a read among writes":    {[]string{"SET mine 1", "LINDEX huge 0"}, "EXISTS k"},
		"a write that gives one": {[]string{"LPOP huge 1"}, "EXISTS k"},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, oneServer, func(w *world) {
				w.needsRedis7()
				w.redis.Do("RPUSH", "huge", strings.Repeat("v", 12*mib)) // Redis 8.8 does not count a string's reply
				w.onEachServer("CONFIG SET maxmemory-clients 4mb")
				relay := w.relay()
				s := w.start(noKeepAlive)
				greedy, reader, other, idle := s.Client(), s.Client("SET k v"), s.Client("GET k"), s.Client("SET mine 0")

				// The bystanders' commands are sent while the greedy one is outstanding.
				release := relay.Hold(redistest.All, redistest.ToServer)
				sendAndAwaitTaken(s, greedy, c.request...)
				sendAndAwaitTaken(s, reader, "GET k")
				sendAndAwaitTaken(s, other, c.bystander)
				release()
				reader.ExpectNext(rig.Bulk("v"))
				other.ExpectNext(rig.Integer(1))

				// How much it gets of its replies is up to Redis.
				for range c.request {
					if _, answered := greedy.ReadWithin(greedy.Timeout); !answered {
						w.Fatal("the greedy client is left waiting")
					}
				}
				rig.Expect(w, "Redis has dropped a connection", w.redis.Servers[0].Info("stats", "evicted_clients") > 0, true)
				for _, bystander := range []*redistest.Conn{reader, other, idle} {
					bystander.Expect("SET k v", rig.OK, "GET k", rig.Bulk("v"))
				}
			})
		})
	}
}
