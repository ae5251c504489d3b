package promises

import (
	"context"
	"errors"
	goflag "flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"heatsink/internal/clock"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// These tests force nothing: they run an application's own loop at full speed, beside
// readers that keep its key cached. On a cluster, the balance is on one node, and the
// lock and the queue on another.

var jobs = goflag.Int("jobs", 1000, "how many jobs each kind of queue hands over")

// deployment is a Redis, and what a client of its sidecars says first.
type deployment struct {
	upstream, hello string
	data, control   string // the addresses of the nodes with the balance, and with the other keys
}

const (
	balance = "{a}balance"
	lock    = "{b}lock"
	queue   = "{b}queue"
)

func forEachDeployment(t *testing.T, test func(t *testing.T, d deployment)) {
	redistest.Slow(t, "thousands of rounds")
	single := func(t *testing.T, hello string, setup ...string) deployment {
		redis := redistest.Start(t)
		for _, command := range setup {
			redis.Do(redistest.Words(command)...)
		}
		return deployment{redis.Addr, hello, redis.Addr, redis.Addr}
	}
	t.Run("RESP2", func(t *testing.T) { test(t, single(t, "HELLO 2")) })
	t.Run("RESP3", func(t *testing.T) { test(t, single(t, "HELLO 3")) })
	t.Run("tracking refused", func(t *testing.T) { test(t, single(t, "HELLO 2", "ACL SETUSER default -client")) })
	t.Run("cluster", func(t *testing.T) {
		cluster := rig.Cluster(t, 3, 0).Cluster
		test(t, deployment{cluster.Servers[0].Addr, "HELLO 2", cluster.Owner(balance).Addr, cluster.Owner(lock).Addr})
	})
}

// sidecarOn runs a sidecar with default settings, and no relay.
func sidecarOn(t *testing.T, upstream string, flags ...string) *relayed {
	t.Helper()
	return &relayed{Sidecar: rig.Start(t, upstream, flags...)}
}

// busySidecar has a client that reads the balance until the test ends, and fails the
// test unless the cache goes on answering.
func busySidecar(t *testing.T, d deployment) *relayed {
	t.Helper()
	r := sidecarOn(t, d.upstream)
	c := r.Client(d.hello)
	r.Heat(c, "GET", balance)
	before := r.Traffic().CommandsCache
	var reading sync.WaitGroup
	reading.Go(func() { readUntil(t.Context(), c) })
	t.Cleanup(func() {
		if reading.Wait(); r.Traffic().CommandsCache == before {
			t.Error("the cache had no part in this")
		}
	})
	return r
}

func readUntil(ctx context.Context, c *redistest.Conn) {
	const depth = 16
	reads := redistest.Pipeline(repeated(depth, "GET "+balance)...)
	for err := error(nil); err == nil && clock.Sleep(ctx, time.Millisecond); {
		err = c.TrySendRaw(reads)
		for i := 0; i < depth && err == nil; i++ {
			_, err = c.TryRead()
		}
	}
}

// worker takes the lock on one connection and uses the balance on another, as a pool may.
type worker struct{ locking, working *redistest.Conn }

func (r *relayed) worker(d deployment) worker { return worker{r.Client(d.hello), r.Client(d.hello)} }

func directWorker(t *testing.T, d deployment) worker {
	return worker{redistest.Dial(t, d.control), redistest.Dial(t, d.data)}
}

// addOne returns the balance that it found.
func (w worker) addOne(acquire string) (found int, err error) {
	for reply, args := "", redistest.Words(acquire); reply != rig.OK; {
		if reply, err = w.locking.TryDo(args...); err != nil || reply[0] == '-' {
			return 0, fmt.Errorf("%s: %q, %w", acquire, reply, err)
		}
	}
	reply, err := w.working.TryDo("GET", balance)
	if err == nil {
		found, err = redistest.ParseNumber(reply)
	}
	if err == nil {
		_, err = w.working.TryDo("SET", balance, strconv.Itoa(found+1))
	}
	_, unreleased := w.locking.TryDo("DEL", lock)
	return found, errors.Join(err, unreleased)
}

// addUnderLock has each worker add one to the balance so many times, and returns the history.
func addUnderLock(t *testing.T, d deployment, acquire string, times int, workers ...worker) []porcupine.Operation {
	t.Helper()
	redistest.Dial(t, d.data).Do("SET", balance, "0")
	shares, epoch := make([][]porcupine.Operation, len(workers)), time.Now()
	var working sync.WaitGroup
	for id, w := range workers {
		working.Go(func() {
			for range times {
				called := time.Since(epoch)
				found, err := w.addOne(acquire)
				if err != nil {
					t.Errorf("worker %d: %v", id, err)
					return
				}
				shares[id] = append(shares[id], porcupine.Operation{ClientId: id, Call: int64(called), Output: found, Return: int64(time.Since(epoch))})
			}
		})
	}
	working.Wait()
	return slices.Concat(shares...)
}

func TestUpdatesUnderALockAreLinearizable(t *testing.T) {
	counter := porcupine.Model{
		Init: func() any { return 0 },
		Step: func(state, _, found any) (bool, any) { return found == state, state.(int) + 1 },
	}
	times := rig.Volume(500)
	plain, script := "SET "+lock+" 1 NX", eval("return redis.call('set',KEYS[1],1,'nx')", "1 "+lock)
	forEachDeployment(t, func(t *testing.T, d deployment) {
		first, second := busySidecar(t, d).worker(d), busySidecar(t, d).worker(d)
		for name, c := range map[string]struct {
			acquire string
			other   worker
		}{
			"plain lock":      {plain, second},
			"Lua lock":        {script, second},
			"a direct client": {plain, directWorker(t, d)},
		} {
			t.Run(name, func(t *testing.T) {
				history := addUnderLock(t, d, c.acquire, times, first, c.other)
				if got := redistest.Dial(t, d.data).Do("GET", balance); got != rig.Bulk(strconv.Itoa(2*times)) {
					t.Errorf("the balance is %q", got)
				}
				if !porcupine.CheckOperations(counter, history) {
					t.Error("the history is not linearizable")
				}
			})
		}
	})
}

func TestNoJobFindsAnOlderValueThanItsProducerWrote(t *testing.T) {
	jobs := rig.Volume(*jobs)
	forEachDeployment(t, func(t *testing.T, d deployment) {
		r, producer := busySidecar(t, d), directWorker(t, d)
		for _, kind := range []struct{ name, setup, give, take string }{
			{"list", "DEL @", "LPUSH @ 1", "BRPOP @ 0"},
			{"sorted set", "DEL @", "ZADD @ 1 a", "BZPOPMIN @ 0"},
			{"stream", "XGROUP CREATE @ g $ MKSTREAM", "XADD @ MAXLEN 1 * f v", "XREADGROUP GROUP g c NOACK BLOCK 0 STREAMS @ >"},
			{"pub/sub", "SUBSCRIBE @", "PUBLISH @ 1", ""},
		} {
			named := strings.NewReplacer("@", queue).Replace
			consumer, stale := r.worker(d), 0
			consumer.locking.Run(named(kind.setup))
			for i := range jobs {
				if kind.take != "" {
					consumer.locking.SendPipeline(named(kind.take))
				}
				producer.working.Run(fmt.Sprint("SET ", balance, " ", i))
				producer.locking.SendPipeline(named(kind.give))
				if job := consumer.locking.Read(); job[0] == '-' {
					t.Fatalf("%s: %q", kind.name, job)
				}
				if redistest.Number(r.T, consumer.working.Ask("GET "+balance)) != i {
					stale++
				}
				producer.locking.Read()
			}
			if t.Logf("%s: %d stale reads in %d", kind.name, stale, jobs); stale > 0 {
				t.Fail()
			}
		}
	})
}
