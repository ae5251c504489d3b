package isolation

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const busy = "-BUSY"

// runEndlessScript returns when the server of key says that it is busy.
func (w *world) runEndlessScript(c *redistest.Conn, key string) {
	w.Helper()
	server := w.redis.Owner(key)
	w.onEachServer("CONFIG SET lua-time-limit 10")
	direct := redistest.Dial(w, server.Addr)
	c.Send("EVAL", "while true do end", "1", key)
	direct.Await("PING", busy)
}

func expectKilled(w *world, runner *redistest.Conn) {
	w.Helper()
	rig.Contains(w, runner.Read(), "killed")
	runner.Expect("PING", rig.Pong)
}

func TestBystandersOfAnEndlessScriptGetBusyAndCanKillIt(t *testing.T) {
	on(t, []setup{single, pooled, cluster}, func(w *world) {
		s, key := w.start(), w.keyOn(0, "k")
		runner, reader, killer := s.Client("SET "+key+" v"), s.Client("GET "+key), s.Client()
		resp3 := s.Client("HELLO 3")
		w.runEndlessScript(runner, key)

		if !w.cluster { // where any node may answer it
			reader.Expect("PING", busy)
		}
		reader.Expect("GET "+key, busy)
		reader.ExpectPipeline("GET "+key, busy, "STRLEN "+key, busy)
		resp3.Expect("GET "+key, busy)
		s.Dial().Expect("GET "+key, busy)
		killer.Expect("SCRIPT KILL", rig.OK)
		expectKilled(w, runner)
		reader.Expect("GET "+key, rig.Bulk("v"))
	})
}

func TestAScriptIsKilledFromAnotherDatabase(t *testing.T) {
	on(t, oneServer, func(w *world) {
		s := w.start()
		runner, other := s.Client(), s.Client("CLIENT SETNAME admin", "SELECT 1", "SET k one")
		w.runEndlessScript(runner, "k")
		other.Expect("GET k", busy, "SET k two", busy, "SCRIPT KILL", rig.OK)
		expectKilled(w, runner)
		other.Expect("GET k", rig.Bulk("one"), "CLIENT GETNAME", rig.Bulk("admin"))
	})
}

func TestAClientThatHasOnlySelectedADatabaseGetsBusy(t *testing.T) {
	on(t, oneServer, func(w *world) {
		s := w.start()
		runner, other := s.Client(), s.Dial()
		other.Run("SELECT 1")
		w.runEndlessScript(runner, "k")
		other.Expect("GET k", busy, "SCRIPT KILL", rig.OK)
		expectKilled(w, runner)
		other.Expect("SET k one", rig.OK)
		runner.Expect("GET k", rig.Null)
	})
}

func TestAClientThatConnectsWhileRedisIsBusyCanKillTheScript(t *testing.T) {
	on(t, []setup{single, pooled, pooledCluster}, func(w *world) {
		w.onEachServer("ACL SETUSER admin on >secret ~* +@all")
		s := w.start()
		runner := s.Client()
		for _, login := range [][]string{nil, {"AUTH admin secret"}} {
			w.runEndlessScript(runner, w.keyOn(1, "k"))
			killer := s.Dial()
			killer.Run(login...)
			killer.Expect("SCRIPT KILL", rig.OK)
			expectKilled(w, runner)
		}
	})
}

func TestAScriptOnOneNodeHoldsUpNoOther(t *testing.T) {
	on(t, []setup{pooledCluster}, func(w *world) {
		s, stuck, free := w.start(), w.keyOn(1, "k"), w.keyOn(0, "k")
		runner, other := s.Client(), s.Client()
		w.runEndlessScript(runner, stuck)
		other.ExpectPipeline("GET "+free, rig.Null, "GET "+stuck, busy, "STRLEN "+free, rig.Integer(0))
		other.Expect("SET "+free+" v", rig.OK, "SCRIPT KILL", rig.OK)
		expectKilled(w, runner)
	})
}

// A client that carries many callers' commands writes while a read is outstanding. For a
// while its reads then take the write lane, where the script is.
func TestAMultiplexedBystanderOfAnEndlessScriptGetsBusy(t *testing.T) {
	on(t, oneServer, func(w *world) {
		relay := w.relay()
		s := w.start()
		runner, mixed := s.Client(), s.Client()
		release := relay.Hold(redistest.All, redistest.ToClient)
		sendAndAwaitTaken(s, mixed, "GET a")
		sendAndAwaitTaken(s, mixed, "SET a 1")
		release()
		mixed.ExpectNext(rig.Null, rig.OK)
		w.runEndlessScript(runner, "k")
		mixed.ExpectPipeline("GET a", busy, "PING", busy, "GET a", busy, "SCRIPT KILL", rig.OK)
		expectKilled(w, runner)
		mixed.Expect("GET a", rig.Bulk("1"))
	})
}

// It gets BUSY if the lane is known to be stalled by then, and otherwise waits on it.
func TestAWriteBehindAnEndlessScriptRunsOnceOrIsRefused(t *testing.T) {
	on(t, oneServer, func(w *world) {
		s := w.start()
		runner, writer, killer := s.Client(), s.Client("SET a 1"), s.Client()
		w.runEndlessScript(runner, "k")
		sendAndAwaitTaken(s, writer, "INCR a")
		killer.Expect("SCRIPT KILL", rig.OK)
		expectKilled(w, runner)
		if reply := writer.Read(); strings.HasPrefix(reply, busy) {
			writer.Expect("GET a", rig.Bulk("1"))
		} else {
			rig.Equal(w, reply, rig.Integer(2))
			writer.Expect("GET a", rig.Bulk("2"))
		}
	})
}

func TestReadsGoOnWhileAnotherClientsWriteIsPaused(t *testing.T) {
	on(t, []setup{single, pooled, cluster}, func(w *world) {
		s := w.start()
		writer, reader, mixed, admin := s.Client("SET k 1"), s.Client(), s.Client(), s.Client()
		mixed.RunPipeline("GET k", "SET other 1", "GET k")
		w.onEachServer("CLIENT PAUSE 60000 WRITE")
		writer.SendPipeline("INCR k", "GET k")
		rig.AwaitBlocked(w, 1, w.redis.Servers...)

		for _, c := range []*redistest.Conn{mixed, reader, s.Dial()} {
			c.ExpectPipeline("GET k", rig.Bulk("1"), "PING", rig.Pong, "MGET k other", rig.Array(rig.Bulk("1"), rig.Bulk("1")))
		}
		admin.Expect("CLIENT UNPAUSE", rig.OK)
		if w.cluster { // where that reaches one node
			w.onEachServer("CLIENT UNPAUSE")
		}
		writer.ExpectNext(rig.Integer(2), rig.Bulk("2"))
		mixed.Expect("GET k", rig.Bulk("2"))
	})
}

func TestAReadAheadOfItsOwnPausedWriteDoesNotSeeIt(t *testing.T) {
	on(t, oneServer, func(w *world) {
		s := w.start()
		first, second := s.Client("SET k 1"), s.Client()
		w.onEachServer("CLIENT PAUSE 60000 WRITE")
		first.Send("SET", "other", "1")
		rig.AwaitBlocked(w, 1, w.redis.Servers...)
		sendAndAwaitTaken(s, second, "GET k", "INCR k")
		s.Client().Expect("GET k", rig.Bulk("1"))
		w.onEachServer("CLIENT UNPAUSE")
		second.ExpectNext(rig.Bulk("1"), rig.Integer(2))
	})
}

func TestAnUnfinishedLongWriteLeavesOthersTheirHits(t *testing.T) {
	on(t, extremes, func(w *world) {
		s := w.start(rig.EasilyHot()...)
		reader, writer := s.Client("SET {t}b old", "SET other v"), s.Client()
		s.Heat(reader, "GET", "{t}b")
		s.Heat(reader, "GET", "other")
		mset := redistest.Encode("MSET", "{t}a", strings.Repeat("v", 3*mib), "{t}b", "new")
		writer.SendRaw(mset[:len(mset)-100])
		s.Eventually("the sidecar has read most of it", func() bool { return int(s.Traffic().Buffered)+w.bytesReceived() > 2*mib })

		expectHit(w, s, reader, "GET other", rig.Bulk("v"))
		expectHit(w, s, reader, "GET {t}b", rig.Bulk("old"))
		writer.SendRaw(mset[len(mset)-100:])
		writer.ExpectNext(rig.OK)
		reader.Expect("GET {t}b", rig.Bulk("new"))
	})
}

func TestAnOpenTransactionLeavesOthersTheirHits(t *testing.T) {
	on(t, extremes, func(w *world) {
		s := w.start(rig.EasilyHot()...)
		reader, writer := s.Client("SET hot old"), s.Client()
		for _, write := range []string{"SET hot new", "EVAL `return redis.call('SET', KEYS[1], 'new')` 1 hot"} {
			reader.Run("SET hot old")
			s.Heat(reader, "GET", "hot")
			writer.Run("WATCH hot", "MULTI", write)
			rig.Equal(w, s.Heat(reader, "GET", "hot"), rig.Bulk("old"))
			writer.Expect("EXEC", rig.Array(rig.OK))
			reader.Expect("GET hot", rig.Bulk("new"))
		}
	})
}

func TestABlockedClientLeavesOthersTheirHits(t *testing.T) {
	on(t, oneServer, func(w *world) {
		s := w.start(rig.EasilyHot()...)
		reader, blocked := s.Client("SET hot v"), s.Client()
		s.Heat(reader, "GET", "hot")
		blocked.Send("BLMOVE", "from", "to", "LEFT", "LEFT", "0")
		rig.AwaitBlocked(w, 1, w.redis.Servers...)
		expectHit(w, s, reader, "GET hot", rig.Bulk("v"))
	})
}

func expectHit(w *world, s *rig.Sidecar, c *redistest.Conn, read, want string) {
	w.Helper()
	if reply, hit := s.Hit(c, redistest.Words(read)...); reply != want || !hit {
		w.Fatalf("%s: got %q, from the cache: %t; want %q from the cache", read, reply, hit, want)
	}
}
