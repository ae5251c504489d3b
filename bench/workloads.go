package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// A workload is traffic, and the data that it needs.
type workload struct {
	name string

	// Either redis-benchmark repeats a command, or the generator plays a script.
	command string
	script  script

	keys      int  // this many numbered keys exist, and __rand_int__ ranges over them
	cold      bool // the row fails if a key turns hot
	clients   int  // 50 if left out
	pipeline  int  // 1 if left out
	unix      bool // clients use a Unix socket; a proxy still reaches Redis by TCP
	unpinned  bool
	perSecond int  // commands from all clients together, if they do not send as fast as they can
	delayed   bool // replies from Redis take networkDelay
	stretch   int  // runs are this many times as long, where connecting would weigh too much

	// The least ratios of heatsink's rate to the others' that we aim for.
	overTwemproxy, overRedis float64
	ofTwemproxysCPU          float64 // the most, for a command
}

const (
	coldKeys  = 100_000
	valueSize = 64 // of a numbered key

	getAny  = "GET key:__rand_int__"
	getHot  = "GET string"
	incrHot = "INCR counter"
)

func speedWorkloads() []workload {
	return []workload{
		{name: "cold GET", command: getAny, keys: coldKeys, cold: true, overTwemproxy: 1.25},
		{name: "cold GET, -P 16", command: getAny, keys: coldKeys, cold: true, pipeline: 16, overTwemproxy: 1.5, ofTwemproxysCPU: 0.28},
		{name: "hot GET, -P 16", command: getHot, pipeline: 16, overTwemproxy: 3, overRedis: 1},
		{name: "hot INCR, -P 16", command: incrHot, pipeline: 16, overTwemproxy: 1.8},
		{name: "hot INCR", command: incrHot},
		{name: "hot GET", command: getHot},
		{name: "cold SET", command: "SET key:__rand_int__ " + value(valueSize), keys: coldKeys, cold: true},
		{name: "hot HGETALL", command: "HGETALL hash"},
		{name: "hot ZRANGE", command: "ZRANGE ranking 0 99"},
		{name: "Zipf 1.2, 5% writes, -P 16", script: zipfMix, keys: coldKeys, pipeline: 16},
		{name: "page view", script: pageView},
		{name: "page view, -P 3", script: pageView, pipeline: 3, overTwemproxy: 1.25},
		{name: "Unix socket, cold GET", command: getAny, keys: coldKeys, cold: true, unix: true, overTwemproxy: 1, ofTwemproxysCPU: 1},
		{name: "one client, cold GET", command: getAny, keys: coldKeys, cold: true, clients: 1, overTwemproxy: 1, ofTwemproxysCPU: 1},
		{name: "one client, hot GET", command: getHot, clients: 1},
		{name: "one client, hot INCR", command: incrHot, clients: 1},
		{name: "1,000 clients, cold GET", command: getAny, keys: coldKeys, cold: true, clients: 1000, stretch: 3, overTwemproxy: 1, ofTwemproxysCPU: 1},
		{name: "500 µs to Redis, cold GET", command: getAny, keys: coldKeys, cold: true, delayed: true},
		{name: "500 µs to Redis, one client, cold GET", command: getAny, keys: coldKeys, cold: true, clients: 1, delayed: true},
		{name: "500 µs to Redis, 20 keys, 5% SET", script: hotMix(5), keys: 20, delayed: true},
		{name: "unpinned, cold GET, -P 16", command: getAny, keys: coldKeys, cold: true, pipeline: 16, unpinned: true},
		{name: "unpinned, hot GET, -P 16", command: getHot, pipeline: 16, unpinned: true},
	}
}

func clusterWorkloads() []workload {
	return []workload{
		{name: "cluster, cold GET, -P 16", command: getAny, keys: coldKeys, cold: true, pipeline: 16},
		{name: "cluster, hot GET, -P 16", command: getHot, pipeline: 16},
		{name: "cluster, hot INCR, -P 16", command: incrHot, pipeline: 16},
	}
}

func (w workload) clientCount() int { return cmp.Or(w.clients, 50) }

func (w workload) depth() int { return cmp.Or(w.pipeline, 1) }

// A script returns what one client sends, over and over.
type script func(*rand.Rand) [][]string

func always(lines ...string) script {
	return func(*rand.Rand) (commands [][]string) {
		for _, line := range lines {
			commands = append(commands, strings.Fields(line))
		}
		return commands
	}
}

// drawn is a script of many commands that are drawn one by one.
func drawn(draw func(*rand.Rand) []string) script {
	return func(random *rand.Rand) [][]string {
		commands := make([][]string, 8192)
		for i := range commands {
			commands[i] = draw(random)
		}
		return commands
	}
}

func readOrWrite(random *rand.Rand, key string, percentWritten int) []string {
	if random.IntN(100) < percentWritten {
		return []string{"SET", key, value(valueSize)}
	}
	return []string{"GET", key}
}

func zipfMix(random *rand.Rand) [][]string {
	zipf := rand.NewZipf(random, 1.2, 1, coldKeys-1)
	return drawn(func(random *rand.Rand) []string { return readOrWrite(random, numberedKey(int(zipf.Uint64())), 5) })(random)
}

var pageView = always("EXISTS page", "HINCRBY page views 1", "HGETALL page")

// numberedKey spells a key as redis-benchmark expands key:__rand_int__.
func numberedKey(i int) string { return fmt.Sprintf("key:%012d", i) }

func value(size int) string { return strings.Repeat("v", size) }

// seed stores the named keys that workloads use, and so many numbered ones.
func seed(redis *client, keys int) error {
	commands := [][]string{
		{"SET", "string", value(256)},
		{"SET", "session", value(256)},
		{"HSET", "page", "title", value(32), "price", "1999", "stock", "250", "views", "0"},
	}
	for i := range 100 {
		n := strconv.Itoa(i)
		commands = append(commands,
			[]string{"HSET", "hash", "field:" + n, value(16)},
			[]string{"ZADD", "ranking", n, "member:" + n})
	}
	if err := redis.each(len(commands), func(i int) []string { return commands[i] }); err != nil {
		return err
	}
	return redis.each(keys, func(i int) []string { return []string{"SET", numberedKey(i), value(valueSize)} })
}
