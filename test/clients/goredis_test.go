//go:build clients

package clients

import (
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestGoRedis(t *testing.T) {
	server := redistest.Start(t, "--requirepass", "secret")
	sidecar := startOn(t, server.Addr, "--admin-token-file", rig.ConfigFile(t, "token"))
	ctx := t.Context()
	client := redis.NewClient(&redis.Options{Addr: sidecar.Addr, Password: "secret", DB: 2})
	defer client.Close()

	t.Run("handshake", func(t *testing.T) {
		info, err := client.ClientInfo(ctx).Result()
		rig.Must(t, err)
		rig.Expect(t, "database", info.DB, 2)

		stranger := redis.NewClient(&redis.Options{Addr: sidecar.Addr, Password: "guess"})
		defer stranger.Close()
		rig.Expect(t, "a wrong password is refused", redis.IsAuthError(stranger.Ping(ctx).Err()), true)
	})

	t.Run("pipeline", func(t *testing.T) {
		pipe := client.Pipeline()
		var counts []*redis.IntCmd
		for range 5000 {
			counts = append(counts, pipe.Incr(ctx, "count"))
		}
		_, err := pipe.Exec(ctx)
		rig.Must(t, err)
		for i, count := range counts {
			rig.Expect(t, "INCR", count.Val(), int64(i+1))
		}
	})

	t.Run("transaction", func(t *testing.T) {
		spend := func(meanwhile func()) error {
			return client.Watch(ctx, func(tx *redis.Tx) error {
				meanwhile()
				_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.DecrBy(ctx, "balance", 3).Err() })
				return err
			}, "balance")
		}
		err := spend(func() { client.Set(ctx, "balance", 10, 0) })
		rig.Expect(t, "a raced transaction is aborted", errors.Is(err, redis.TxFailedErr), true)
		rig.Must(t, spend(func() {}))
		rig.Expect(t, "balance", client.Get(ctx, "balance").Val(), "7")
	})

	t.Run("pub/sub", func(t *testing.T) {
		subscription := client.Subscribe(ctx, "news")
		defer subscription.Close()
		_, err := subscription.Receive(ctx)
		rig.Must(t, err)
		rig.Expect(t, "receivers", client.Publish(ctx, "news", "hello").Val(), 1)
		message, err := subscription.ReceiveMessage(ctx)
		rig.Must(t, err)
		rig.Expect(t, "message", message.Payload, "hello")
	})

	t.Run("blocking pop", func(t *testing.T) {
		popped := make(chan *redis.StringSliceCmd, 1)
		go func() { popped <- client.BLPop(ctx, 0, "jobs") }()
		rig.AwaitBlocked(t, 1, server)
		rig.Must(t, client.RPush(ctx, "jobs", "job").Err())
		rig.Expect(t, "BLPOP", fmt.Sprint((<-popped).Val()), "[jobs job]")
	})

	read := func() string { return client.HGetAll(ctx, "hot").Val()["field"] }
	t.Run("hot key", func(t *testing.T) {
		readsItsWrites(t, sidecar, func(value string) { rig.Must(t, client.HSet(ctx, "hot", "field", value).Err()) }, read)
	})

	t.Run("hot key written by a script", func(t *testing.T) {
		script := redis.NewScript(`return redis.call("HSET", KEYS[1], "field", ARGV[1])`)
		readsItsWrites(t, sidecar, func(value string) { rig.Must(t, script.Run(ctx, client, []string{"hot"}, value).Err()) }, read)
	})
}
