package persist

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

var (
	chaosSeed   = flag.Uint64("seed", 1, "of the faults and the clients' commands")
	chaosRounds = flag.Int("rounds", 2, "how often each fault comes")
)

const chaosRules = `
  - match: "views:<id:int>"
    load: {origin: shop, query: "SELECT n FROM counts WHERE id = ?", args: [id], ttl: 400ms}
    persist: {origin: shop, query: "UPDATE counts SET n = ? WHERE id = ?", args: [value, id], every: 50ms}
  - match: "stats:<id:int>"
    load: {origin: shop, query: "SELECT n, id FROM counts WHERE id = ?", args: [id], as: hash, ttl: 1h}
    persist: {origin: shop, query: "UPDATE counts SET n = ? WHERE id = ?", args: [field.n, id], every: 200ms}
  - match: "points:<id:int>"
    persist: {origin: shop, query: "UPDATE counts SET n = n + ? WHERE id = ?", args: [delta.value, id], every: 50ms}
  - match: "likes:<id:int>"
    split: 4
    load: {origin: shop, query: "SELECT n FROM counts WHERE id = ?", args: [id]}
    persist: {origin: shop, query: "UPDATE counts SET n = ? WHERE id = ?", args: [value, id], every: 100ms}
  - match: "stock:<id:int>"
    stock: 4
    load: {origin: shop, query: "SELECT n FROM counts WHERE id = ?", args: [id]}
    persist: {origin: shop, query: "UPDATE counts SET n = ? WHERE id = ?", args: [value, id], every: 100ms}
`

const startCount = 10_000_000

// tally is one row, its key, and what has been done to them.
type tally struct {
	id    int
	key   string
	sign  int64      // of a client's step
	paths [][]string // each takes one step

	acknowledged, sent atomic.Int64
	edits              int64
	least              int64 // the furthest that the row has been seen to get, in steps
	inLots             int64 // the most units of a stock that Redis can have lost unsold, which are given up
}

// chaos is two sidecars with busy clients.
type chaos struct {
	*world
	random   *rand.Rand
	tallies  []*tally
	sidecars [2]atomic.Pointer[rig.Process]
	steps    atomic.Int64
	stop     func()
}

func newChaos(w *world) *chaos {
	w.timeout = "1s"
	w.db.Exec("CREATE TABLE counts (id INTEGER PRIMARY KEY, n BIGINT)")
	adding := [][]string{paths["summed"], paths["plain"], paths["transaction"], paths["script"], paths["get and set"]}
	c := &chaos{world: w, random: rand.New(rand.NewPCG(*chaosSeed, 0)), tallies: []*tally{
		{key: "views", sign: 1, paths: adding},
		{key: "views", sign: 1, paths: [][]string{paths["transaction"], {"MULTI", "INCR KEY", "DEL KEY", "EXEC"}}},
		{key: "stats", sign: 1, paths: [][]string{{"HINCRBY KEY n 1"}, {"MULTI", "HINCRBY KEY n 1", "PEXPIRE KEY 30", "EXEC"}}},
		{key: "points", sign: 1, paths: append(adding, []string{"MULTI", "INCR KEY", "PEXPIRE KEY 1", "EXEC"})},
		{key: "likes", sign: 1, paths: [][]string{paths["summed"]}},
		{key: "likes", sign: 1, paths: adding},
		{key: "stock", sign: -1, paths: [][]string{{"HEATSINK.TAKE KEY 1"}}},
	}}
	for i, t := range c.tallies {
		t.id, t.key = i+1, fmt.Sprint(t.key, ":", i+1)
		w.db.Exec("INSERT INTO counts VALUES (?, ?)", t.id, startCount)
	}
	c.respawn(0)
	c.respawn(1)
	c.startClients()
	return c
}

func (c *chaos) respawn(i int) {
	c.sidecars[i].Store(rig.Spawn(c.T, c.Addr, c.flags(c.yaml(chaosRules))...))
}

func (c *chaos) startClients() {
	var stopped atomic.Bool
	var clients sync.WaitGroup
	for i := range 6 {
		random := rand.New(rand.NewPCG(*chaosSeed, uint64(i+1)))
		clients.Go(func() {
			for !stopped.Load() {
				conn, err := redistest.TryDial(c.T, c.sidecars[i%2].Load().Addr, nil)
				if err != nil {
					time.Sleep(10 * time.Millisecond)
					continue
				}
				for !stopped.Load() && c.step(conn, random) {
					time.Sleep(time.Millisecond)
				}
				conn.Close()
			}
		})
	}
	c.stop = func() {
		stopped.Store(true)
		clients.Wait()
	}
	c.T.Cleanup(c.stop)
}

// step reports whether the connection is still there.
func (c *chaos) step(conn *redistest.Conn, random *rand.Rand) bool {
	t := c.tallies[random.IntN(len(c.tallies))]
	t.sent.Add(1)
	var reply string
	for _, command := range withKey(t.paths[random.IntN(len(t.paths))], t.key) {
		var err error
		if reply, err = conn.TryDo(strings.Fields(command)...); err != nil {
			return false
		} else if command == "MULTI" && reply[0] == '-' {
			break
		}
	}
	if strings.HasPrefix(reply, "-") || strings.Contains(reply, "\n-") || t.sign < 0 && reply != ":1\r\n" {
		t.sent.Add(-1) // it is known not to have run
	} else {
		t.acknowledged.Add(1)
		c.steps.Add(1)
	}
	return true
}

// stepsIn returns how many steps a row has had.
func (c *chaos) stepsIn(t *tally) int64 {
	return t.sign * (int64(redistest.Number(c.T, c.db.Text("SELECT n FROM counts WHERE id = ?", t.id))) - startCount - t.edits)
}

// goOn lets the clients work, and checks that no row has gone back or got ahead of them.
func (c *chaos) goOn() {
	for range 3 {
		target := c.steps.Load() + 30
		c.await("the clients get on", func() bool { return c.steps.Load() >= target })
		for _, t := range c.tallies {
			steps := c.stepsIn(t)
			if sent := t.sent.Load(); steps < t.least || steps > sent+t.inLots {
				c.T.Fatalf("the row of %s has %d steps; it had %d, and %d were sent", t.key, steps, t.least, sent)
			}
			t.least = steps
		}
	}
}

func (c *chaos) faults() map[string]func() {
	pause := func() { time.Sleep(time.Duration(100+c.random.IntN(600)) * time.Millisecond) }
	eachKey := func(command string) func() {
		return func() {
			for _, t := range c.tallies {
				c.Ask(strings.Replace(command, "KEY", t.key, 1))
			}
		}
	}
	return map[string]func(){
		"deletion": eachKey("DEL KEY"),
		"expiry":   eachKey("PEXPIRE KEY 20"),
		"eviction": func() {
			eachKey("EXPIRE KEY 3600")()
			c.Ask("CONFIG SET maxmemory-policy volatile-random")
			c.Ask("CONFIG SET maxmemory 1")
			pause()
			c.Ask("CONFIG SET maxmemory 0")
		},
		"redis stalls": func() { c.Ask("CLIENT PAUSE 700 WRITE") },
		"sidecar stalls": func() {
			p := c.sidecars[c.random.IntN(2)].Load()
			p.Signal(syscall.SIGSTOP)
			pause()
			p.Signal(syscall.SIGCONT)
		},
		"kill": func() {
			i := c.random.IntN(2)
			c.sidecars[i].Load().Kill()
			c.respawn(i)
		},
		"outage": func() {
			c.db.Stop()
			pause()
			c.db.Restart()
			c.await("the database is back", func() bool { return c.db.DB.Ping() == nil })
		},
		"slots move": func() {
			for _, t := range c.tallies {
				c.Cluster.MoveSlot(c.Cluster.Slot(t.key), c.otherNode(t.key))
			}
		},
		"node restarts": func() { // with all its data
			node := c.Servers[c.random.IntN(len(c.Servers))]
			redistest.Dial(c.T, node.Addr).RunPipeline("CLIENT PAUSE 60000 WRITE", "SAVE")
			node.Stop()
			pause()
			node.Restart()
			c.Cluster.AwaitHealthy()
		},
		"edit": func() {
			for _, t := range c.tallies {
				by := int64(c.random.IntN(1000) - 300)
				c.db.Exec("UPDATE counts SET n = n + ? WHERE id = ?", by, t.id)
				t.edits += by
			}
		},
	}
}

// endure has each fault come in each round, in any order, with nothing lost.
func (c *chaos) endure(names ...string) {
	faults := c.faults()
	for range *chaosRounds {
		for _, i := range c.random.Perm(len(names)) {
			c.goOn()
			faults[names[i]]()
		}
	}
	c.goOn()
	c.finish(nil)
}

// finish waits until each row has all the steps that were acknowledged, less those that may be lost.
func (c *chaos) finish(mayLose map[*tally]int64) {
	c.stop()
	for _, t := range c.tallies {
		// A take of a sidecar that was killed is folded, and a lock taken over, only after some seconds.
		for deadline := time.Now().Add(time.Minute); c.stepsIn(t) < t.acknowledged.Load()-mayLose[t] && time.Now().Before(deadline); {
			time.Sleep(50 * time.Millisecond)
		}
	}
	c.awaitNoMarks()
	for _, t := range c.tallies {
		steps, acknowledged, sent := c.stepsIn(t), t.acknowledged.Load(), t.sent.Load()
		c.T.Logf("%s: %d acknowledged, %d in the row, %d sent", t.key, acknowledged, steps, sent)
		if steps < max(acknowledged-mayLose[t], t.least) || steps > sent+t.inLots {
			c.T.Errorf("%s is wrong with -seed %d", t.key, *chaosSeed)
		}
	}
}

// These tests keep the machine busy, and so do not run beside the others.

func TestEachRowEndsRightWhateverFails(t *testing.T) {
	crashing.Each(t, func(t *testing.T, db *origintest.Database) {
		c := newChaos(newWorld(db, rig.Single(t)))
		c.endure("deletion", "expiry", "eviction", "redis stalls", "sidecar stalls", "kill", "outage", "edit")
	})
}

func TestEachRowEndsRightOnAClusterThatChanges(t *testing.T) {
	w := twoNodes(t)
	w.Cluster.MoveSlot(1, w.Servers[1]) // so the shards stay put; a kill could leave the marks of one that has ended
	newChaos(w).endure("deletion", "kill", "edit", "slots move", "node restarts")
}

func TestWhenRedisLosesDataOnlyUnwrittenChangesGo(t *testing.T) {
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		w := newWorld(db, rig.Single(t))
		c := newChaos(w)
		mayLose := make(map[*tally]int64)
		for _, losesAll := range []bool{false, true} {
			c.goOn()
			w.Ask("SAVE")
			saved := make(map[*tally]int64)
			for _, t := range c.tallies {
				saved[t] = t.sent.Load()
			}
			for _, t := range c.tallies {
				w.await("the row has more than the snapshot", func() bool { return c.stepsIn(t) > saved[t] })
			}
			if losesAll {
				w.Ask("FLUSHALL")
				w.Ask("SAVE")
			}
			w.Servers[0].Stop()
			for _, t := range c.tallies {
				if mayLose[t] = max(t.sent.Load()-c.stepsIn(t), 0); t.sign < 0 {
					t.inLots += 2 * 24 * 3 * 2 // for two sidecars, 24 batches of three clients; and those of the snapshot
				}
			}
			w.Servers[0].Restart()
		}
		c.goOn()
		c.finish(mayLose)
	})
}
