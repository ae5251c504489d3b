package topology

import (
	"strings"
	"testing"
	"time"

	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
)

func TestPromotionIsFollowedPastAFrozenSentinel(t *testing.T) {
	t.Parallel()
	certs := redistest.Certificates(t)
	primary := redistest.Start(t, certs.Args("--requirepass", "data")...)
	replica := redistest.StartReplica(t, primary)
	sentinels := redistest.StartSentinels(t, primary, "main", 3, "watch")
	sentinels.Servers[0].Freeze()
	top := follow(t, Config{
		Sentinel:    &Sentinel{Addresses: sentinels.Addrs, Name: "main", Credentials: password("watch")},
		Credentials: password("data"), Options: upstream.Options{TLS: certs.ClientConfig}, WantReplicas: always,
	})
	old := awaitPrimary(t, top, primary.Addr)
	awaitReplicas(t, top, replica.Addr)

	sentinels.Failover()
	promotedAt := time.Now()
	promoted := awaitPrimary(t, top, replica.Addr)
	if took := time.Since(promotedAt); took > 3*time.Second {
		t.Errorf("following took %v", took)
	}
	redistest.Eventually(t, "the old primary to be retired", old.Retired)
	expectServing(t, promoted)
}

func TestSentinelsThatAreBehindAreNotBelieved(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	informed := redistest.StartSentinels(t, primary, "main", 1, "")
	// These two watch another server under the same name, and so never learn.
	other := redistest.Start(t)
	behind := redistest.StartSentinels(t, other, "main", 2, "")
	top, look := byHand(t, Config{Sentinel: &Sentinel{Addresses: append(behind.Addrs, informed.Addrs...), Name: "main"}})

	primary.Stop()
	redistest.Eventually(t, "the failover", func() bool { return informed.Primary() == replica.Addr })
	redistest.Eventually(t, "the latest epoch to win", func() bool {
		look()
		return top.Map().Shard(0).Primary.Address == replica.Addr
	})
	promoted := top.Map().Shard(0).Primary

	informed.Servers[0].Stop()
	look()
	expectServing(t, promoted)

	// With nothing left of the old deployment, a majority starts a new one.
	replica.Stop()
	look()
	awaitPrimary(t, top, other.Addr)
}

func TestAwaitSaysWhatIsWrongWithTheSentinels(t *testing.T) {
	t.Parallel()
	sentinels := redistest.StartSentinels(t, redistest.Start(t), "main", 1, "watch")
	for want, s := range map[string]*Sentinel{
		"does not know": {Addresses: sentinels.Addrs, Name: "other", Credentials: password("watch")},
		"WRONGPASS":     {Addresses: sentinels.Addrs, Name: "main", Credentials: password("hunter2")},
		"NOAUTH":        {Addresses: sentinels.Addrs, Name: "main"},
	} {
		_, err := New(Config{Sentinel: s}).Await(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
