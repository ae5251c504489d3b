package fleet

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// skewed returns an address at which scripts find Redis's clock ahead by d. To a
// sidecar that is the same as its own clock being behind.
func skewed(t *testing.T, redis *redistest.Server, d time.Duration) string {
	const ask = "local clock = redis.call('TIME')"
	shifted := fmt.Appendf(nil, "%s clock[1] = string.format('%%d', clock[1] + %d)", ask, int(d.Seconds()))
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() {
		ln.Close()
		running.Wait()
	})
	pass := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", redis.Addr)
		if err != nil {
			return
		}
		defer server.Close()
		running.Go(func() { _, _ = io.Copy(client, server) })
		for commands := redcon.NewReader(client); err == nil; {
			var cmd redcon.Command
			if cmd, err = commands.ReadCommand(); err == nil {
				out := redcon.AppendArray(nil, len(cmd.Args))
				for _, arg := range cmd.Args {
					out = redcon.AppendBulk(out, bytes.Replace(arg, []byte(ask), shifted, 1))
				}
				_, err = server.Write(out)
			}
		}
	}
	running.Go(func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			running.Go(func() { pass(client) })
		}
	})
	return ln.Addr().String()
}

func TestOnlyRedisClockCounts(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{400 * day, -400 * day} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			redis, dir := redistest.Start(t), t.TempDir()
			addr := skewed(t, redis, skew)
			a, b := join(t, redis.Addr, "--fleet-url", addr, "--state-dir", dir), join(t, redis.Addr, "--fleet-url", addr)
			anHourFrom := func(what string, from, got time.Time) {
				t.Helper()
				if left := got.Sub(from); left < 58*time.Minute || left > 62*time.Minute {
					t.Fatalf("%s ends in %v", what, left)
				}
			}
			checkPin := func(s *sidecar) {
				t.Helper()
				redistest.Eventually(t, "the pin is there", func() bool { return len(s.Pins()) == 1 })
				anHourFrom("the pin", time.Now(), s.Pins()[0].Expires)
				var stored []string
				redistest.Eventually(t, "the pin is stored", func() bool {
					stored = regexp.MustCompile(`"until_ms":(\d+)`).FindStringSubmatch(redis.Do("HGET", home+"state", "pins:v2"))
					return stored != nil
				})
				ms, _ := strconv.ParseInt(stored[1], 10, 64)
				anHourFrom("the stored pin", time.Now().Add(skew), time.UnixMilli(ms))
			}

			read(t, "k", 60, a, b)
			rig.Fleet{a, b}.Everywhere("the key is hot", hot("k"))
			rig.Expect(t, "the last hour's history", b.Listed("k", "since=1h&scope=fleet").Times, 1)
			peers, err := a.Peers(t.Context())
			if err != nil || len(peers) != 2 || peers[1].SilentSeconds > 60 {
				t.Fatalf("got %+v, %v", peers, err)
			}
			a.API(`POST /pins {"key": "pinned", "ttl": "1h"}`)
			checkPin(b)

			// Now only the state directory has the pin.
			a.Stop()
			b.Stop()
			redis.Do("FLUSHALL")
			checkPin(join(t, redis.Addr, "--fleet-url", addr, "--state-dir", dir))
		})
	}
}
