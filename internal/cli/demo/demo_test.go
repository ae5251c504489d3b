package demo

import (
	"context"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"heatsink/internal/config"
	"heatsink/internal/testutil/redistest"
)

// screen is output that a test can read while the demo writes it.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *screen) await(t *testing.T, pattern string) {
	t.Helper()
	want := regexp.MustCompile(pattern)
	redistest.Eventually(t, "output like "+pattern, func() bool { return want.MatchString(s.String()) })
}

func settings(t *testing.T, flags ...string) *config.Config {
	t.Helper()
	cfg, err := config.Load(append([]string{"--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}, flags...),
		func(string) (string, bool) { return "", false })
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// start runs a demo, with a threshold that the slowest machine reaches.
func start(t *testing.T, flags ...string) (d *Demo, out *screen, stop func()) {
	t.Helper()
	out = new(screen)
	d, err := New(settings(t, append(flags, "--threshold", "20")...), zap.NewNop(), out)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- d.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-stopped; err != nil {
			t.Errorf("the demo stopped with %v", err)
		}
	})
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Log(out)
		}
	})
	return d, out, stop
}

const shareAboveZero = `: [1-9]\d*% kept off Redis`

func TestListsHotKeysAndStopsCleanly(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	d, out, stop := start(t)
	out.await(t, `"product:\d+" .* cached  <- flash crowd`)
	out.await(t, `"bestsellers" .* cached`)
	out.await(t, `"likes" .* merged`)
	out.await(t, `"settings" .* cached`)
	out.await(t, `"trending" +0 +[1-9]`)
	out.await(t, shareAboveZero)
	out.await(t, `expiry 1 time, and was rebuilt by 1 shopper`)
	redistest.Eventually(t, "likes reach SQLite", func() bool {
		likes, err := d.story.likes()
		return err == nil && likes > likesAtFirst
	})
	stop()
	if _, err := os.Stat(d.story.dir); err == nil {
		t.Error("the database is left behind")
	}
	out.await(t, `Stopped\..*`+shareAboveZero)
	if strings.Contains(out.String(), "failing") {
		t.Error("some of the shop's commands failed")
	}
}

func TestLoadOnRedisIsWhatRedisCounts(t *testing.T) {
	server := redistest.Start(t)
	d, _, stop := start(t, "--upstream", server.Addr)
	redistest.Eventually(t, "some traffic", func() bool { return d.sidecar.Traffic().CommandsCache > 2000 })
	stop()

	claimed, ran := measure(d.sidecar.Stats()).reached(), 0
	for _, command := range strings.Fields("get set zrevrange zadd zincrby zremrangebyrank incr incrby " +
		"hset hget hincrby hgetall expire multi exec pttl client") {
		ran += server.Calls(command)
	}
	const handshakes = 5 * shoppers // which the list leaves out
	const commandsPerFill = 3
	if over := claimed - int64(ran); over < -commandsPerFill*listedKeys || over > handshakes {
		t.Errorf("the demo says that Redis ran %d commands, and Redis says %d", claimed, ran)
	}
}

func TestLeavesOnlyExpiringKeysOfItsOwnOnARealRedis(t *testing.T) {
	server := redistest.Start(t, "--requirepass", "root-secret", "--user", "shop", "on", ">shop-secret", "~*", "+@all")
	_, out, stop := start(t, "--upstream", "redis://shop:shop-secret@"+server.Addr+"/3")
	out.await(t, shareAboveZero)
	stop()
	out.await(t, `redis-cli .* -n 3 --user shop --askpass GET`)
	if text := out.String(); strings.Contains(text, "secret") || strings.Contains(text, "failing") {
		t.Error("the output shows a password or a failure")
	}

	direct := redis.NewClient(&redis.Options{Addr: server.Addr, Password: server.Password, DB: 3})
	defer direct.Close()
	if used := direct.InfoMap(t.Context(), "keyspace").Val()["Keyspace"]; len(used) != 1 || used["db3"] == "" {
		t.Fatalf("databases in use: %v", used)
	}
	for _, key := range direct.Keys(t.Context(), "*").Val() {
		if ttl := direct.PTTL(t.Context(), key).Val(); !strings.HasPrefix(key, "heatsink:demo:") || ttl <= 0 {
			t.Errorf("left %q with a TTL of %v", key, ttl)
		}
	}
}

func TestReportsAnOutageAndGoesOn(t *testing.T) {
	server := redistest.Start(t)
	d, out, _ := start(t, "--upstream", server.Addr)
	out.await(t, "Ctrl-C")
	server.Stop()
	out.await(t, "the shop's commands are failing")
	server.Restart()
	hits := d.sidecar.Traffic().CommandsCache
	redistest.Eventually(t, "hits to resume", func() bool { return d.sidecar.Traffic().CommandsCache > hits })
}

func TestNamesWhatStopsTheStart(t *testing.T) {
	locked, gone := redistest.Start(t, "--requirepass", "secret"), redistest.Start(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	gone.Stop()

	for _, c := range []struct{ flag, value, want string }{
		{"--upstream", gone.Addr, "cannot use Redis at .*" + gone.Addr + ".*refused"},
		{"--upstream", locked.Addr, "cannot use Redis at .*NOAUTH"},
		{"--upstream", "redis://:guess@" + locked.Addr, "cannot use Redis at .*WRONGPASS"},
		{"--listen", taken.Addr().String(), "--listen: .*already in use"},
		{"--admin", taken.Addr().String(), "--admin: .*already in use"},
	} {
		_, err := New(settings(t, c.flag, c.value), zap.NewNop(), new(screen))
		if err == nil || !regexp.MustCompile(c.want).MatchString(err.Error()) {
			t.Errorf("%s %s: got %v, want %s", c.flag, c.value, err, c.want)
		}
	}
}

func TestStopsIfRedisRefusesItsKeys(t *testing.T) {
	server := redistest.Start(t, "--user", "reader", "on", ">secret", "~*", "+@all", "-@write")
	d, err := New(settings(t, "--upstream", "redis://reader:secret@"+server.Addr), zap.NewNop(), new(screen))
	if err != nil {
		t.Fatal(err)
	}
	if err := d.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "NOPERM") {
		t.Errorf("got %v, want Redis's refusal", err)
	}
}

func TestEmbeddedKeysExpire(t *testing.T) {
	d, out, _ := start(t)
	out.await(t, "Ctrl-C")
	conn := redistest.Dial(t, d.sidecar.Addrs()[0].String())
	if reply := conn.Do("SET", "brief", "x", "PX", "1"); reply != "+OK\r\n" {
		t.Fatalf("SET answered %q", reply)
	}
	redistest.Eventually(t, "the key to expire", func() bool { return !d.embedded.Exists("brief") })
}
