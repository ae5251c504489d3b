package answers

import (
	"flag"
	"log"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// TestMain makes the random test short and repeatable. The command line overrides
// it, as in -rapid.seed=0 -rapid.checks=5000 for a long run with a new seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

// twin is one client, connected to the bare Redis and to two sidecars, each with its own Redis.
type twin struct {
	name                    string
	direct, proxied, pooled *redistest.Conn
	adapt                   func(args []string) []string // may be nil
}

func (c twin) close() {
	c.direct.Close()
	c.proxied.Close()
	c.pooled.Close()
}

// compare writes the pipeline on all connections, and compares each reply.
func (c twin) compare(t *rapid.T, pipeline ...[]string) {
	if c.adapt != nil {
		pipeline = slices.Clone(pipeline)
		for i, args := range pipeline {
			pipeline[i] = c.adapt(args)
		}
	}
	data := encodeAll(pipeline)
	for _, conn := range []*redistest.Conn{c.direct, c.proxied, c.pooled} {
		if err := conn.TrySendRaw(data); err != nil {
			t.Fatalf("client %s: %v", c.name, err)
		}
	}
	for i, args := range pipeline {
		want, got := read(c.direct, 1, "")[0], read(c.proxied, 1, "")[0]
		if got != want || want == silence || want == closed {
			t.Fatalf("client %s, command %d, %q: %s", c.name, i, args, difference(want, got))
		}
		if got = read(c.pooled, 1, "")[0]; got != want {
			t.Fatalf("pooled client %s, command %d, %q: %s", c.name, i, args, difference(want, got))
		}
	}
}

func TestRandomPipelinesGetTheAnswersOfRedis(t *testing.T) {
	t.Parallel()
	bare := redistest.Start(t)
	sidecar := rig.Single(t).Start(longMaxAge, "--threshold=1")
	pooling := rig.Single(t).Start(longMaxAge, "--threshold=1", rig.Pool)
	connect := func(name string) twin {
		return twin{name: name, direct: redistest.Dial(t, bare.Addr), proxied: sidecar.Dial(), pooled: pooling.Dial()}
	}
	compareRandom(t, rig.Fleet{sidecar, pooling}, connect, func(t *rapid.T, admin twin) {
		admin.compare(t, countHLL, []string{"SELECT", "1"}, countHLL, []string{"DEBUG", "DIGEST"})
	})
}

// PFCOUNT notes its result in the value, and a fill runs it at a time of its own. A
// last count brings that note up to date on both servers.
var countHLL = []string{"PFCOUNT", "hll"}

// compareRandom holds random conversations, each of which ends in compareData.
func compareRandom(t *testing.T, sidecars rig.Fleet, connect func(name string) twin, compareData func(*rapid.T, twin)) {
	rapid.Check(t, func(t *rapid.T) {
		admin := connect("admin")
		defer admin.close()
		admin.compare(t, []string{"FLUSHALL"},
			[]string{"ACL", "SETUSER", "noincr", "on", ">pw", "~*", "+@all", "-incr", "-decr"},
			[]string{"ACL", "SETUSER", "noincrby", "on", ">pw", "~*", "+@all", "-incrby"})

		var clients []twin
		for i := range rapid.IntRange(1, 3).Draw(t, "clients") {
			c := connect(strconv.Itoa(i))
			defer c.close()
			c.compare(t, logins.Draw(t, "login"))
			clients = append(clients, c)
		}
		favorites := rapid.SliceOfN(reads, 2, 4).Draw(t, "favorites")
		for range rapid.IntRange(8, 24).Draw(t, "turns") {
			c := clients[rapid.IntRange(0, len(clients)-1).Draw(t, "client")]
			pipeline := pipelines(favorites, c.name).Draw(t, "pipeline")
			c.compare(t, pipeline...)
			if rapid.IntRange(0, 3).Draw(t, "again") == 0 { // now that Redis has shown what it accepts
				for part := range slices.Chunk(pipeline, rapid.SampledFrom([]int{1, 3, 999}).Draw(t, "depth")) {
					c.compare(t, part...)
				}
			}

			// These look for stale entries, and earn the fills that make the next ones.
			for _, reader := range clients {
				reader.compare(t, slices.Repeat(favorites, 4)...)
				reader.compare(t, favorites...)
			}
		}
		compareData(t, admin)
	})

	for _, sidecar := range sidecars {
		stats := sidecar.Stats()
		t.Logf("%d hits, %d commands on lanes, %d on own connections, %d merged, %d sums refused",
			stats.CommandsCache, stats.CommandsLane, stats.CommandsOwn, stats.MergeSaved, stats.MergeResent)
		if stats.CommandsCache == 0 || stats.MergeSaved == 0 || stats.MergeResent == 0 {
			t.Error("the run proves too little: it needs hits, merged commands and refused sums")
		}
	}
}

func TestIncrementsKeepThePermissionsOfTheirOwnName(t *testing.T) {
	t.Parallel()
	compareAll(t, `
		[a user who may INCR but not INCRBY]
		redis> ACL SETUSER u on >p ~* +@all -incrby
		a> AUTH u p
		a share>
		a x20> INCR k
		a x20> INCR k
		a x20> INCRBY k 1
		a x20> DECR k
		a x20> DECR k

		[a user who may INCRBY but not INCR]
		redis> ACL SETUSER u on >p ~* +@all -incr -decrby
		a> AUTH u p
		a share>
		a x20> INCRBY k 1
		a x20> INCR k
		a x20> INCR k
		a x20> INCRBY k 1 | INCR k
		a x20> DECR k | DECRBY k 1

		[a user who has just lost INCR]
		redis> ACL SETUSER u on >p ~* +@all
		a> AUTH u p
		a share>
		a x20> INCR k
		a x20> INCR k
		b> ACL SETUSER u -incr
		a x20> INCR k
	`, everyKeyHot, pooled)
}
