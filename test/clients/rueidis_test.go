//go:build clients

package clients

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func newRueidis(t *testing.T, options rueidis.ClientOption) rueidis.Client {
	t.Helper()
	client, err := rueidis.NewClient(options)
	rig.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

func text(t *testing.T, result rueidis.RedisResult) string {
	t.Helper()
	s, err := result.ToString()
	rig.Must(t, err)
	return s
}

func TestRueidis(t *testing.T) {
	sidecar, server := start(t)
	ctx := t.Context()
	client := newRueidis(t, rueidis.ClientOption{InitAddress: []string{sidecar.Addr}})
	get := func(key string) string { return text(t, client.Do(ctx, client.B().Get().Key(key).Build())) }

	t.Run("callers share a pipeline", func(t *testing.T) {
		const callers, each = 20, 100
		counts := make([]int64, callers*each)
		var calling sync.WaitGroup
		for part := range slices.Chunk(counts, each) {
			calling.Go(func() {
				for i := range part {
					part[i], _ = client.Do(ctx, client.B().Incr().Key("count").Build()).AsInt64()
				}
			})
		}
		calling.Wait()
		slices.Sort(counts)
		for i, count := range counts {
			rig.Expect(t, "INCR", count, int64(i+1))
		}
	})

	t.Run("transaction", func(t *testing.T) {
		conn, release := client.Dedicate()
		defer release()
		spend := func(meanwhile func()) error {
			rig.Must(t, conn.Do(ctx, conn.B().Watch().Key("balance").Build()).Error())
			meanwhile()
			return conn.DoMulti(ctx,
				conn.B().Multi().Build(), conn.B().Decrby().Key("balance").Decrement(3).Build(), conn.B().Exec().Build(),
			)[2].Error()
		}
		err := spend(func() { client.Do(ctx, client.B().Set().Key("balance").Value("10").Build()) })
		rig.Expect(t, "a raced transaction is aborted", rueidis.IsRedisNil(err), true)
		rig.Must(t, spend(func() {}))
		rig.Expect(t, "balance", get("balance"), "7")
	})

	t.Run("pub/sub", func(t *testing.T) {
		listening, stop := context.WithTimeout(ctx, time.Minute)
		defer stop()
		heard := make(chan string, 1)
		go func() {
			defer close(heard)
			_ = client.Receive(listening, client.B().Subscribe().Channel("news").Build(),
				func(m rueidis.PubSubMessage) { heard <- m.Message })
		}()
		publisher := sidecar.Dial()
		redistest.Eventually(t, "a subscriber", func() bool { return publisher.Do("PUBLISH", "news", "hello") == ":1\r\n" })
		rig.Expect(t, "message", <-heard, "hello")
	})

	t.Run("blocking pop", func(t *testing.T) {
		popped := make(chan rueidis.RedisResult, 1)
		go func() { popped <- client.Do(ctx, client.B().Blpop().Key("jobs").Timeout(0).Build()) }()
		rig.AwaitBlocked(t, 1, server)
		rig.Must(t, client.Do(ctx, client.B().Rpush().Key("jobs").Element("job").Build()).Error())
		job, err := (<-popped).AsStrSlice()
		rig.Must(t, err)
		rig.Expect(t, "BLPOP", fmt.Sprint(job), "[jobs job]")
	})

	t.Run("script", func(t *testing.T) {
		script := rueidis.NewLuaScript(`return redis.call("SET", KEYS[1], ARGV[1])`)
		rig.Must(t, script.Exec(ctx, client, []string{"scripted"}, []string{"yes"}).Error())
		rig.Expect(t, "GET", get("scripted"), "yes")
	})
}

// A hit in the sidecar would hide the read from Redis, which would then never
// tell the client that its own copy is stale.
func TestRueidisCacheHearsOfWritesToAHotKey(t *testing.T) {
	sidecar, server := start(t)
	client := newRueidis(t, rueidis.ClientOption{InitAddress: []string{sidecar.Addr}})
	read := func() rueidis.RedisResult {
		return client.DoCache(t.Context(), client.B().Get().Key("hot").Cache(), time.Hour)
	}

	neighbour := sidecar.Dial()
	neighbour.Do("HELLO", "3") // the scope that rueidis is in
	neighbour.Do("SET", "hot", "first")
	for value, writer := range map[string]*redistest.Conn{"proxied": neighbour, "direct": redistest.Dial(t, server.Addr)} {
		sidecar.Heat(neighbour, "GET", "hot")
		hits := sidecar.Traffic().CommandsCache
		redistest.Eventually(t, "rueidis to cache the key", func() bool { return read().IsCacheHit() })
		writer.Do("SET", "hot", value)
		redistest.Eventually(t, "the invalidation of a "+value+" write", func() bool { return text(t, read()) == value })
		rig.Expect(t, "hits for a client that tracks", sidecar.Traffic().CommandsCache-hits, 0)
	}
}

func TestRueidisWithoutItsCacheGetsHits(t *testing.T) {
	sidecar, _ := start(t)
	ctx := t.Context()
	client := newRueidis(t, rueidis.ClientOption{InitAddress: []string{sidecar.Addr}, DisableCache: true})
	readsItsWrites(t, sidecar,
		func(value string) {
			rig.Must(t, client.Do(ctx, client.B().Set().Key("hot").Value(value).Build()).Error())
		},
		func() string { return text(t, client.Do(ctx, client.B().Get().Key("hot").Build())) })
}
