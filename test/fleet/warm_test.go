package fleet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"heatsink/internal/app"
	"heatsink/internal/config"
	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func awaitEntries(t *testing.T, s *sidecar, n int) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprint(n, " replies are cached"), func() bool { return s.Stats().CacheEntries >= n })
}

// firstReadHits fails unless a read is answered from what was filled before it came.
func firstReadHits(t *testing.T, s *sidecar, conn *redistest.Conn, want string, read ...string) {
	t.Helper()
	fills := s.Stats().Fills
	redistest.Eventually(t, read[0]+" is a hit", func() bool {
		reply, hit := s.Hit(conn, read...)
		rig.Expect(t, read[0], reply, want)
		return hit
	})
	rig.Expect(t, "fills that "+read[0]+" needed", s.Stats().Fills-fills, 0)
}

func TestANewSidecarFillsTheFleetsHotKeysForItsFirstClient(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, redis *rig.Redis) {
		old := join(t, redis.Addr)
		conn := old.Dial()
		conn.Do("SET", "string", "v")
		conn.Do("HSET", "hash", "f", "v")
		read(t, "string", 100, old)
		old.API(`POST /pins {"key": "hash"}`)
		redistest.Eventually(t, "the fleet knows", func() bool { return old.Listed("string", "scope=fleet").Hot })

		s := join(t, redis.Addr)
		rig.Expect(t, "fills before any client", s.Stats().Fills, 0)
		conn = s.Dial()
		conn.Do("GET", "unrelated")
		awaitEntries(t, s, 4)
		firstReadHits(t, s, conn, redistest.Bulk("v"), "GET", "string")
		firstReadHits(t, s, conn, redistest.Encode("f", "v"), "hgetall", "hash")
		old.Dial().Do("SET", "string", "new")
		redistest.Eventually(t, "a write elsewhere shows", func() bool { return conn.Do("GET", "string") == redistest.Bulk("new") })
	})
}

func TestEachScopeIsFilledUnderItsOwnCredentials(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--requirepass", "root")
	redis.Do("MSET", "alice:k", "hers", "bob:k", "his")
	for _, user := range []string{"alice", "bob"} {
		redis.Do("ACL", "SETUSER", user, "on", ">pw", "~"+user+":*", "+@all")
	}
	upstream := "redis://:root@" + redis.Addr
	old := join(t, upstream, "--admin-token", rig.AdminToken)
	old.API(`POST /pins {"key": "alice:k"}`)
	old.API(`POST /pins {"key": "bob:k"}`)

	s := join(t, upstream)
	for i, user := range []struct{ name, value, other string }{{"alice", "hers", "bob:k"}, {"bob", "his", "alice:k"}} {
		conn := s.Dial()
		conn.Do("AUTH", user.name, "pw")
		conn.Do("GET", user.name+":unrelated")
		awaitEntries(t, s, 2*(i+1))
		firstReadHits(t, s, conn, redistest.Bulk(user.value), "GET", user.name+":k")
		rig.Expect(t, "cached replies", s.Stats().CacheEntries, 2*(i+1))
		rig.Contains(t, conn.Do("GET", user.other), "-NOPERM")
	}
	rig.Contains(t, s.Dial().Do("GET", "alice:k"), "-NOAUTH")
}

func TestAWarmStartLeavesAloneWhatMustNotBeGuessed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("MSET", "lock", "1", "likes", "1", "small", "1", "huge", strings.Repeat("x", 1<<20))
	redis.Do("RPUSH", "list", "a")
	s := start(t, redis.Addr, rig.Config(t, "rules: [{match: lock, cache: false}, {match: likes, split: 4}]"))
	s.JoinLane(s.Dial())
	s.API(`POST /prewarm {"keys": ["lock", "likes", "huge", "list", "small"]}`)
	rig.Expect(t, "keys read", redis.Calls("get"), 1)
}

func TestAStateDirectoryKeepsALoneSidecarWarmAcrossARestart(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), filepath.Join(t.TempDir(), "not", "there")
	redis.Do("SET", "k\xff", "secret value")
	s := start(t, redis.Addr, "--state-dir", dir)
	s.Heat(s.Dial(), "GET", "k\xff")
	s.API(`POST /pins {"key": "pinned", "ttl": "1h"}`)
	s.API(`POST /prewarm {"keys": ["sale"]}`)
	ends := s.Pins()[0].Expires
	s.Stop()

	s = start(t, redis.Addr, "--state-dir", dir)
	rig.Expect(t, "ready, with all three", s.Ready() && hot("k\xff")(s) && hot("pinned")(s) && hot("sale")(s), true)
	rig.Expect(t, "the pin's end is kept", s.Pins()[0].Expires.Sub(ends).Abs().Seconds() < 5, true)
	rig.Expect(t, "the history", command(t, s, "top --keys --since 1h"), `"k\xff"`+"\n")
	conn := s.Dial()
	conn.Do("GET", "unrelated")
	awaitEntries(t, s, 6)
	firstReadHits(t, s, conn, redistest.Bulk("secret value"), "GET", "k\xff")
}

func TestTheHotSetSurvivesAKill(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	process := rig.Spawn(t, redis.Addr, "--state-dir", dir, "--threshold", "1")
	redistest.Dial(t, process.Addr).Do("GET", "k")
	redistest.Eventually(t, "the state is saved", func() bool {
		_, err := os.Stat(filepath.Join(dir, "hot.json"))
		return err == nil
	})
	process.Kill()
	rig.Expect(t, "hot after the restart", hot("k")(start(t, redis.Addr, "--state-dir", dir)), true)
}

func TestADamagedStateFileIsReportedAndIgnored(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	for name, text := range map[string]string{"hot.json": `{"version":1,"data":{"hot":[{"key":"aw==`, "history.json": `{"version":2}`} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s := start(t, redis.Addr, "--state-dir", dir)
	rig.Expect(t, "errors", s.Stats().StateErrors, 2)
	rig.Contains(t, s.API("GET /events"), "hot.json is damaged", "history.json has format 2")
	rig.Expect(t, "the log", s.Logs.FilterMessage("a state file is ignored").Len(), 2)
	s.API(`POST /pins {"key": "k"}`)
	s.Stop()

	s = start(t, redis.Addr, "--state-dir", dir)
	rig.Expect(t, "the files are good again", hot("k")(s) && !recorded(events.State, "", "")(s), true)
}

func TestReadinessWaitsForEveryWarmUp(t *testing.T) {
	t.Parallel()
	flags := []string{"--upstream", redistest.Start(t).Addr, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--prewarm-timeout", "1h"}
	cfg, err := config.Load(flags, func(string) (string, bool) { return "", false })
	if err != nil {
		t.Fatal(err)
	}
	a, err := app.New(cfg, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	finish := make(chan struct{})
	a.BeforeReady("one", func(context.Context) { <-finish })
	a.BeforeReady("another", func(context.Context) { <-finish })
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- a.Run(ctx) }()

	finish <- struct{}{}
	rig.Expect(t, "ready after one", a.Ready(), false)
	finish <- struct{}{}
	redistest.Eventually(t, "the sidecar is ready", a.Ready)
	stop()
	rig.Expect(t, "the stop", <-stopped, nil)
}
