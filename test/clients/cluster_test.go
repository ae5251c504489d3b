//go:build clients

package clients

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// startOnCluster runs a sidecar on three primaries.
func startOnCluster(t *testing.T) (*rig.Sidecar, *redistest.Cluster) {
	t.Helper()
	cluster := rig.Cluster(t, 3, 0).Cluster
	return startOn(t, cluster.Addr), cluster
}

func expectKeysOnEveryNode(t *testing.T, cluster *redistest.Cluster) {
	t.Helper()
	for _, node := range cluster.Servers {
		if node.Do("DBSIZE") == ":0\r\n" {
			t.Errorf("%s has no keys", node.Addr)
		}
	}
}

func TestGoRedisClusterClient(t *testing.T) {
	sidecar, cluster := startOnCluster(t)
	ctx := t.Context()
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{sidecar.Addr},
		NewClient: func(node *redis.Options) *redis.Client {
			rig.Expect(t, "the node that it connects to", node.Addr, sidecar.Addr)
			return redis.NewClient(node)
		},
	})
	defer client.Close()

	t.Run("pipeline over all nodes", func(t *testing.T) {
		const keys = 100
		pipe := client.Pipeline()
		var counts []*redis.IntCmd
		for i := range 50 * keys {
			counts = append(counts, pipe.Incr(ctx, "count:"+strconv.Itoa(i%keys)))
		}
		_, err := pipe.Exec(ctx)
		rig.Must(t, err)
		for i, count := range counts {
			rig.Expect(t, "INCR", count.Val(), int64(i/keys+1))
		}
		expectKeysOnEveryNode(t, cluster)
		rig.Expect(t, "DBSIZE", client.DBSize(ctx).Val(), keys)
		rig.Expect(t, "MGET", fmt.Sprint(client.MGet(ctx, "count:1", "none", "count:2").Val()), "[50 <nil> 50]")
		scanned := 0
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var found []string
			found, cursor, err = client.Scan(ctx, cursor, "count:*", 9).Result()
			rig.Must(t, err)
			scanned += len(found)
		}
		rig.Expect(t, "keys that SCAN finds", scanned, keys)
	})

	script := redis.NewScript(`return redis.call("SET", KEYS[1], ARGV[1])`)
	for i, node := range cluster.Servers {
		on := " on node " + strconv.Itoa(i)
		t.Run("transaction"+on, func(t *testing.T) {
			key := cluster.KeyOn(node, "balance")
			spend := func(meanwhile func()) error {
				return client.Watch(ctx, func(tx *redis.Tx) error {
					meanwhile()
					_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.DecrBy(ctx, key, 3).Err() })
					return err
				}, key)
			}
			err := spend(func() { client.Set(ctx, key, 10, 0) })
			rig.Expect(t, "a raced transaction is aborted", errors.Is(err, redis.TxFailedErr), true)
			rig.Must(t, spend(func() {}))
			rig.Expect(t, "balance", client.Get(ctx, key).Val(), "7")
		})

		t.Run("pub/sub"+on, func(t *testing.T) {
			channel, subscribe, publish := cluster.KeyOn(node, "news"), client.Subscribe, client.Publish
			if node.AtLeast(7, 0) && i > 0 {
				subscribe, publish = client.SSubscribe, client.SPublish
			}
			subscription := subscribe(ctx, channel)
			defer subscription.Close()
			_, err := subscription.Receive(ctx)
			rig.Must(t, err)
			rig.Expect(t, "receivers", publish(ctx, channel, "hello").Val(), 1)
			message, err := subscription.ReceiveMessage(ctx)
			rig.Must(t, err)
			rig.Expect(t, "message", message.Payload, "hello")
		})

		t.Run("blocking pop"+on, func(t *testing.T) {
			key, popped := cluster.KeyOn(node, "jobs"), make(chan *redis.StringSliceCmd, 1)
			go func() { popped <- client.BLPop(ctx, 0, key) }()
			rig.AwaitBlocked(t, 1, node)
			rig.Must(t, client.RPush(ctx, key, "job").Err())
			rig.Expect(t, "BLPOP", fmt.Sprint((<-popped).Val()), "["+key+" job]")
		})

		t.Run("hot key written by a script"+on, func(t *testing.T) {
			key := cluster.KeyOn(node, "hot")
			readsItsWrites(t, sidecar, func(value string) { rig.Must(t, script.Run(ctx, client, []string{key}, value).Err()) },
				func() string { return client.Get(ctx, key).Val() })
		})
	}
}

func TestIoredisCluster(t *testing.T) {
	sidecar, cluster := startOnCluster(t)
	t.Log(run(t, nil, "node", "ioredis-cluster.mjs", "redis://"+sidecar.Addr, sidecar.AdminURL))
	expectKeysOnEveryNode(t, cluster)
}

func TestRedisCLIInClusterMode(t *testing.T) {
	sidecar, cluster := startOnCluster(t)
	host, port, err := net.SplitHostPort(sidecar.Addr)
	rig.Must(t, err)
	cli := func(input string, args ...string) string {
		return run(t, strings.NewReader(input), "redis-cli", append([]string{"-c", "-h", host, "-p", port}, args...)...)
	}
	var keys []string
	for _, node := range cluster.Servers {
		key := cluster.KeyOn(node, "key")
		// It would print a line for each redirect.
		rig.Expect(t, "output", cli("SET "+key+" 1\nMULTI\nINCR "+key+"\nEXEC\n"), "OK\nOK\nQUEUED\n2\n")
		keys = append(keys, key)
	}
	rig.Expect(t, "MGET", cli("", append([]string{"MGET"}, keys...)...), "2\n2\n2\n")
	rig.Expect(t, "keys that --scan finds", strings.Count(cli("", "--scan"), "\n"), len(keys))
	if out := cli("", "--cluster", "check", sidecar.Addr); !strings.Contains(out, "All 16384 slots covered") {
		t.Errorf("--cluster check printed:\n%s", out)
	}
}

func TestRedisBenchmarkOnACluster(t *testing.T) {
	sidecar, cluster := startOnCluster(t)
	host, port, err := net.SplitHostPort(sidecar.Addr)
	rig.Must(t, err)
	args := []string{"-h", host, "-p", port, "-q", "-c", "8", "-n", "1600"}

	// These include an MSET across slots.
	if out := run(t, nil, "redis-benchmark", append(args, "-r", "1000", "-P", "4")...); strings.Contains(strings.ToLower(out), "error") {
		t.Errorf("the default tests printed:\n%s", out)
	}
	expectKeysOnEveryNode(t, cluster)
	run(t, nil, "redis-benchmark", append(args, "INCR", "total")...)
	rig.Expect(t, "counter in Redis", cluster.Owner("total").Do("GET", "total"), redistest.Bulk("1600"))

	// Redis's takes no cluster of one node. Valkey's does.
	out, err := exec.CommandContext(t.Context(), "redis-benchmark", append(args, "--cluster", "-t", "set,get")...).CombinedOutput()
	if err != nil && !strings.Contains(string(out), "Invalid cluster: 1 node(s)") {
		t.Errorf("--cluster failed, and not for the count of nodes: %v\n%s", err, out)
	}
}
