//go:build clients

package clients

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	callersEach = 20 // on each of two sidecars
	expiries    = 5
	rebuildTime = 50 * time.Millisecond
	// ruleTime is both before and lease.
	ruleTime = 2 * time.Second
)

// herd is cache-aside callers of one key, in two processes.
type herd struct {
	key     string
	locking string        // none, or double-checked with a mutex or a redis lock
	think   time.Duration // between one caller's reads, on average

	ready, begun, ended atomic.Int64
}

// hear takes a caller's word that it has read once, or begins or ends a rebuild.
func (h *herd) hear(word string) {
	map[string]*atomic.Int64{"ready": &h.ready, "begin": &h.begun, "end": &h.ended}[word].Add(1)
}

// process starts one process's callers, which run until the test ends.
type process func(t *testing.T, h *herd, addr string)

func TestFortyCallersRebuildAtMostTwice(t *testing.T) {
	cluster := rig.Cluster(t, 3, 0).Cluster
	for _, client := range []struct {
		name  string
		start process
	}{{"redis-py", program(python(t), "herd.py")}, {"go-redis", goRedisCallers}, {"ioredis", program("node", "herd.mjs")}} {
		for _, rule := range []string{"early-miss", "lease"} {
			for _, locking := range []string{"none", "mutex", "redis"} {
				for _, think := range []time.Duration{0, 10 * time.Millisecond} {
					name := fmt.Sprintf("%s/%s/lock=%s/think=%v", client.name, rule, locking, think)
					t.Run(name, func(t *testing.T) {
						stampede(t, cluster, rule, &herd{key: name, locking: locking, think: think}, client.start)
					})
				}
			}
		}
	}
}

// stampede counts the rebuilds of each expiry, from the first that new sidecars see.
func stampede(t *testing.T, cluster *redistest.Cluster, rule string, h *herd, start process) {
	setting, ttl := fmt.Sprintf("lease: %v", ruleTime), time.Millisecond
	if rule == "early-miss" {
		setting, ttl = fmt.Sprintf("refresh: {mode: early-miss, before: %v}", ruleTime), ruleTime+ruleTime/4
	}
	node := cluster.Owner(h.key)
	node.Do("SET", h.key, "v", "EX", "3600")
	for range 2 {
		sidecar := startOn(t, cluster.Addr, rig.Config(t, fmt.Sprintf("rules: [{match: %q, %s}]", h.key, setting)))
		sidecar.PinKeys(h.key)
		start(t, h, sidecar.Addr)
	}
	redistest.Eventually(t, "every caller has read", func() bool { return h.ready.Load() == 2*callersEach })

	var rebuilds []int64
	var late []bool // the key expired under early-miss, or the lease ran out
	for range expiries {
		before, deadline := h.begun.Load(), time.Now().Add(max(ttl, ruleTime))
		node.Do("PEXPIRE", h.key, strconv.FormatInt(ttl.Milliseconds(), 10))
		redistest.Eventually(t, "a rebuild", func() bool { return h.ended.Load() > before })
		late = append(late, time.Now().After(deadline))
		time.Sleep(3 * rebuildTime) // for the rebuilds that should not come
		redistest.Eventually(t, "the rebuilds end", func() bool { return h.ended.Load() == h.begun.Load() })
		rebuilds = append(rebuilds, h.begun.Load()-before)
	}
	t.Logf("rebuilds %v, late %v", rebuilds, late)
	if slices.Max(rebuilds) > 2 {
		t.Error("want at most 2 rebuilds for each expiry")
	}
	mostLate := 2 // while the second check is learnt
	if h.locking == "none" {
		mostLate = 0
	}
	if len(slices.DeleteFunc(late, func(late bool) bool { return !late })) > mostLate {
		t.Errorf("want at most %d rebuilds late", mostLate)
	}
}

// program runs a script, which prints what herd.hear takes and ends with its input.
func program(interpreter, script string) process {
	return func(t *testing.T, h *herd, addr string) {
		cmd := exec.Command(interpreter, script, "redis://"+addr, h.key, strconv.Itoa(callersEach), h.locking,
			strconv.FormatInt(h.think.Milliseconds(), 10), strconv.FormatInt(rebuildTime.Milliseconds(), 10))
		var complaints strings.Builder
		cmd.Stderr = &complaints
		input, err := cmd.StdinPipe()
		rig.Must(t, err)
		output, err := cmd.StdoutPipe()
		rig.Must(t, err)
		rig.Must(t, cmd.Start())
		var listening sync.WaitGroup
		listening.Go(func() {
			for lines := bufio.NewScanner(output); lines.Scan(); {
				h.hear(lines.Text())
			}
		})
		t.Cleanup(func() {
			input.Close()
			listening.Wait()
			if err := cmd.Wait(); err != nil {
				t.Errorf("%s: %v\n%s", script, err, &complaints)
			}
		})
	}
}

func goRedisCallers(t *testing.T, h *herd, addr string) {
	c := &goRedisCache{herd: h, t: t, client: redis.NewClient(&redis.Options{Addr: addr})}
	var running sync.WaitGroup
	for range callersEach {
		running.Go(func() {
			c.fetch(context.Background())
			for h.hear("ready"); t.Context().Err() == nil; time.Sleep(rand.N(2*h.think + 1)) {
				c.fetch(context.Background())
			}
		})
	}
	t.Cleanup(func() {
		running.Wait()
		c.client.Close()
	})
}

type goRedisCache struct {
	*herd
	t      *testing.T
	client *redis.Client
	mutex  sync.Mutex
}

func (c *goRedisCache) fetch(ctx context.Context) {
	for c.missing(ctx) {
		switch {
		case c.locking == "none":
			c.rebuild(ctx)
		case c.locking == "mutex":
			c.mutex.Lock()
			c.rebuildIfMissing(ctx)
			c.mutex.Unlock()
		case c.client.SetNX(ctx, "lock:"+c.key, 1, time.Minute).Val():
			c.rebuildIfMissing(ctx)
			c.client.Del(ctx, "lock:"+c.key)
		default:
			time.Sleep(20 * time.Millisecond)
			continue
		}
		return
	}
}

func (c *goRedisCache) missing(ctx context.Context) bool {
	err := c.client.Get(ctx, c.key).Err()
	if err != nil && !errors.Is(err, redis.Nil) {
		c.t.Error(err)
	}
	return errors.Is(err, redis.Nil)
}

func (c *goRedisCache) rebuildIfMissing(ctx context.Context) {
	if c.missing(ctx) {
		c.rebuild(ctx)
	}
}

func (c *goRedisCache) rebuild(ctx context.Context) {
	c.hear("begin")
	time.Sleep(rebuildTime)
	if err := c.client.Set(ctx, c.key, "v", time.Hour).Err(); err != nil {
		c.t.Error(err)
	}
	c.hear("end")
}
