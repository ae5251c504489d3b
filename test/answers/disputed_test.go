package answers

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func withAndWithoutAPool(t *testing.T, test func(t *testing.T, flags ...string)) {
	t.Parallel()
	t.Run("own connections", func(t *testing.T) { test(t, smallCache) })
	t.Run("pooled", func(t *testing.T) { test(t, smallCache, rig.Pool) })
}

// Servers disagree with each other on these inputs, so there is nothing to compare
// with. The sidecar reads them as Redis 7.0 does, whatever is behind it.
func TestDisputedInputIsReadAsByRedis70(t *testing.T) {
	withAndWithoutAPool(t, func(t *testing.T, flags ...string) {
		const unbalanced = "-ERR Protocol error: unbalanced quotes in request\r\n"
		sidecar := rig.Single(t).Start(flags...)
		for _, c := range []struct{ input, want string }{
			{"ECHO \"a\\\"\r\n", unbalanced},
			{"ECHO \"a\"b\r\n", unbalanced},
			{"ECHO 'a'b\r\n", unbalanced},
			{"ECHO \"a\"'b'\r\n", unbalanced},
			{"ECHO \xff\xfe\r\n", redistest.Bulk("\xff\xfe")},
			{"*1\r\n\x00\r\n", ""},
			{"*1\x00\r\n$4\r\nPING\r\n", ""},
			{"*1\r\n$" + strings.Repeat("x", 66000), "-ERR Protocol error: too big bulk count string\r\n"},
			{"*3\r\n$3\r\nSET\r\n" + redistest.Bulk(strings.Repeat("x", 2<<20)) + "$x\r\n", "-ERR Protocol error: invalid bulk length\r\n"},
		} {
			conn := sidecar.Dial()
			conn.SendRaw(c.input)
			if got := finish(conn); got != c.want+closed {
				t.Errorf("%.40q gets %q, want %q", c.input, got, c.want)
			}
		}
	})
}

func TestMalformedInputWaitsForABlockedCommandBeforeIt(t *testing.T) {
	withAndWithoutAPool(t, func(t *testing.T, flags ...string) {
		sidecar := rig.Single(t).Start(flags...)
		blocked, other := sidecar.Dial(), sidecar.Dial()
		blocked.SendRaw("BLPOP q 0\r\n*x\r\n")
		redistest.Eventually(t, "it is blocked", func() bool { return strings.Contains(other.Do("INFO", "clients"), "blocked_clients:1") })
		other.Do("RPUSH", "q", "job")
		want := redistest.Encode("q", "job") + "-ERR Protocol error: invalid multibulk length\r\n" + closed
		if got := strings.Join(read(blocked, 3, ""), ""); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

// Redis 6.2 suppresses them too.
func TestPushesArriveWhileRepliesAreSuppressed(t *testing.T) {
	withAndWithoutAPool(t, func(t *testing.T, flags ...string) {
		sidecar := rig.Single(t).Start(flags...)
		conn := sidecar.Dial()
		conn.Do("HELLO", "3")
		conn.SendRaw("CLIENT REPLY SKIP\r\nSUBSCRIBE c\r\nCLIENT REPLY OFF\r\nSUBSCRIBE d\r\nINCR muted\r\n")
		got := conn.Read() + conn.Read()
		sidecar.Dial().Do("PUBLISH", "c", "m")
		got += conn.Read() + conn.Do("CLIENT", "REPLY", "ON")
		want := ">3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n>3\r\n$9\r\nsubscribe\r\n$1\r\nd\r\n:2\r\n" +
			">3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\nm\r\n+OK\r\n"
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

// These two are documented differences: Redis refuses the first at its header,
// and answers the second with NOAUTH.
func TestALongCommandBeforeALoginIsRefusedOnceItIsComplete(t *testing.T) {
	withAndWithoutAPool(t, func(t *testing.T, flags ...string) {
		sidecar := rig.Start(t, redistest.Start(t, "--requirepass", "secret").Addr, flags...)
		const refusal = "-ERR Protocol error: unauthenticated multibulk length\r\n"
		for input, want := range map[string]string{"*11\r\n": "", "MGET a b c d e f g h i j k\r\n": refusal} {
			conn := sidecar.Dial()
			conn.SendRaw(input)
			if got := finish(conn); got != want+closed {
				t.Errorf("%q gets %q, want %q", input, got, want)
			}
		}
	})
}
