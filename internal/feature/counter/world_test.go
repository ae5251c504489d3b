package counter

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
	"heatsink/internal/testutil/redistest"
)

// A world runs the real code of several sidecars against a real Redis, one command at a time and
// by a clock of its own. A seed chooses whose command is next, who stalls, and which sidecar
// is killed, before its command or after.

const (
	modelSeeds = 9
	modelSteps = 2500
	stepTime   = 2 * time.Millisecond
)

var errKilled = errors.New("killed")

type world struct {
	t        *testing.T
	redis    func(args ...string) string
	topology *topology.Topology
	rules    *rules.Set
	key      dbkey.Key
	kills    bool
	over     atomic.Bool
	running  sync.WaitGroup

	mu      sync.Mutex // also guards what a test counts
	rand    *rand.Rand
	waiting []*request
}

type request struct {
	from  *sidecar
	args  []string
	due   time.Time
	reply chan []byte
}

// sidecar is also its own Runner.
type sidecar struct {
	*Counters
	world *world
	dead  atomic.Bool
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) intN(n int) (i int) {
	w.locked(func() { i = w.rand.IntN(n) })
	return i
}

func (s *sidecar) Do(commands ...[]string) (replies [][]byte, err error) {
	for _, args := range commands {
		r, w := &request{from: s, args: args, due: time.Now(), reply: make(chan []byte)}, s.world
		if w.intN(60) == 0 {
			r.due = r.due.Add(time.Duration(w.intN(250)) * stepTime)
		}
		if s.dead.Load() {
			return nil, errKilled
		}
		w.locked(func() { w.waiting = append(w.waiting, r) })
		if replies = append(replies, <-r.reply); replies[len(replies)-1] == nil {
			return nil, errKilled
		}
	}
	return replies, nil
}

func (s *sidecar) Transact(commands ...[]string) ([][]byte, error) { return s.Do(commands...) }

func (s *sidecar) queue() queueID { return queueID{s, s.world.key} }

// hot returns the key's spread, as a run of commands that could use it would.
func (s *sidecar) hot() (spread *spread) {
	for range 16 {
		spread = s.wantSpread(s.world.key, s)
	}
	return spread
}

// idle lets others run for up to so many steps, and at least one.
func (s *sidecar) idle(steps int) { time.Sleep(time.Duration(1+s.world.intN(steps)) * stepTime) }

func (w *world) newSidecar(actors ...func(*sidecar)) *sidecar {
	s := &sidecar{world: w}
	s.Counters = New(Config{
		Env: feature.Env{
			Own: func(int) script.Runner { return s }, Rules: func() *rules.Set { return w.rules }, Topology: w.topology,
			Events: new(events.Log), Log: zap.NewNop(),
		},
		Changed: func(dbkey.Key, *rules.Policy) {},
	})
	var acting sync.WaitGroup
	for _, act := range actors {
		acting.Go(func() {
			for ; !s.dead.Load() && !w.over.Load(); s.idle(1) {
				act(s)
			}
		})
	}
	w.running.Go(func() {
		acting.Wait()
		_ = s.pause(context.Background())
		s.Stop()
	})
	return s
}

// step answers one command that is due, and returns the sidecar that it has killed.
func (w *world) step(mayKill bool) (killed *sidecar) {
	time.Sleep(stepTime)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rand.Shuffle(len(w.waiting), func(i, j int) { w.waiting[i], w.waiting[j] = w.waiting[j], w.waiting[i] })
	i := slices.IndexFunc(w.waiting, func(r *request) bool { return !r.due.After(time.Now()) })
	if i < 0 {
		return nil
	}
	r := w.waiting[i]
	w.waiting = slices.Delete(w.waiting, i, i+1)
	kill := mayKill && w.kills && !r.from.dead.Load() && w.rand.IntN(600) == 0
	var reply []byte
	if !r.from.dead.Load() && (!kill || w.rand.IntN(2) == 0) {
		reply = []byte(w.redis(r.args...))
	}
	if kill {
		r.from.dead.Store(true)
		killed, reply = r.from, nil
	}
	if w.rand.IntN(30) == 0 { // as Redis's clock would
		w.redis("DEL", holdName(w.key))
	}
	r.reply <- reply
	return killed
}

// until answers commands for as long as f runs.
func (w *world) until(f func()) {
	var done atomic.Bool
	go func() {
		f()
		done.Store(true)
	}()
	for !done.Load() {
		w.step(false)
	}
}

// run plays actors on three sidecars, and then lets a fourth clear up after them.
func (w *world) run(actors ...func(*sidecar)) (all []*sidecar) {
	actors = append(actors, func(s *sidecar) {
		s.idle(200)
		_ = s.Fold(w.key)
	})
	for range 3 {
		all = append(all, w.newSidecar(actors...))
	}
	for range modelSteps {
		if w.step(true) != nil {
			all = append(all, w.newSidecar(actors...))
		}
	}
	w.over.Store(true)
	w.until(w.running.Wait)

	w.redis("ZUNIONSTORE", indexName, "1", indexName, "WEIGHTS", "0") // nobody has looked after these for long
	last := w.newSidecar()
	w.until(func() {
		if err := last.foldStrays(indexName, nil); err != nil {
			w.t.Error(err)
		}
		w.running.Wait()
	})
	return all
}

func eachWorld(t *testing.T, policy rules.Policy, play func(*world)) {
	redistest.Slow(t, "thousands of rounds")
	t.Parallel()
	server := redistest.Start(t)
	top := topology.New(topology.Config{Address: server.Addr})
	if _, err := top.Await(t.Context()); err != nil {
		t.Fatal(err)
	}
	policy.Match, policy.MaxAge = "*", time.Second
	set, err := rules.NewSet(rules.Policy{}, []rules.Policy{policy})
	if err != nil {
		t.Fatal(err)
	}

	// The connection stays outside the worlds, whose clock is not the network's.
	conn, commands, replies := redistest.Dial(t, server.Addr), make(chan []string), make(chan string)
	defer close(commands)
	go func() {
		for args := range commands {
			reply, err := conn.TryDo(args...)
			if err != nil {
				reply = "-" + err.Error() + "\r\n"
			}
			replies <- reply
		}
	}()
	redis := func(args ...string) string {
		commands <- args
		return <-replies
	}
	for seed := range uint64(modelSeeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			redis("FLUSHALL")
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Hour - clock.Now()) // a bubble begins before the program did
				play(&world{t: t, rand: rand.New(rand.NewPCG(seed, 0)), redis: redis, topology: top, rules: set, key: dbkey.Key{Name: "n"}, kills: seed%3 > 0})
			})
			for name := range strings.SplitSeq(redis("KEYS", "heatsink:*"), "\r\n") {
				if strings.HasPrefix(name, "heatsink:") && redis("PTTL", name) == ":-1\r\n" {
					t.Errorf("%s is left for good", name)
				}
			}
		})
	}
}
