package redistest

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ok, pong, null = "+OK\r\n", "+PONG\r\n", "$-1\r\n"

func expect[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func expectSilence(t *testing.T, c *Conn) {
	t.Helper()
	c.Timeout = 50 * time.Millisecond
	if reply, err := c.TryRead(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %q, %v; want silence", reply, err)
	}
	c.Timeout = patience
}

func TestServerAnswersOnBothAddressesAndCountsCalls(t *testing.T) {
	s := Start(t, "--requirepass", "secret")
	for _, addr := range []string{s.Addr, s.Socket} {
		c := Dial(t, addr)
		expect(t, c.Do("AUTH", "secret"), ok)
		expect(t, c.Do("GET", "k"), null)
		expect(t, c.Do("CLIENT", "GETNAME"), null)
		expect(t, c.Do("DEBUG", "SLEEP", "0"), ok)
	}
	expect(t, s.Calls("GET"), 2)
	expect(t, s.Calls("client"), 2)
	expect(t, s.Calls("getrange"), 0)
}

func TestAtLeastAgreesWithInfo(t *testing.T) {
	s := Start(t)
	info := Dial(t, s.Addr).Do("INFO", "server")
	expect(t, s.AtLeast(6, 2), true)
	expect(t, s.AtLeast(7, 0), !strings.Contains(info, "redis_version:6."))
	expect(t, s.AtLeast(s.major, s.minor+1), false)
}

func TestRestartKeepsTheAddressAndLosesTheData(t *testing.T) {
	s := Start(t)
	c := Dial(t, s.Addr)
	expect(t, c.Do("SET", "k", "v"), ok)
	s.Stop()
	c.ExpectClosed()
	s.Restart()
	expect(t, Dial(t, s.Addr).Do("GET", "k"), null)
}

func TestFrozenServerAnswersAfterThaw(t *testing.T) {
	s := Start(t)
	c := Dial(t, s.Addr)
	s.Freeze()
	c.Send("PING")
	expectSilence(t, c)
	s.Thaw()
	expect(t, c.Read(), pong)
	s.Freeze() // the cleanup must cope with this
}

// replying returns a Conn whose peer has sent data and closed.
func replying(t *testing.T, data string) *Conn {
	t.Helper()
	listener := listen(t)
	defer listener.Close()
	c := Dial(t, listener.Addr().String())
	peer, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer peer.Close()
	if _, err := peer.Write([]byte(data)); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestReadReturnsOneReplyOfEveryType(t *testing.T) {
	replies := []string{
		ok, "-ERR no\r\n", ":1\r\n", null, "*-1\r\n", "*0\r\n", Bulk(""), Bulk("a\r\nb"),
		"_\r\n", "#t\r\n", ",1.5\r\n", "(12\r\n", "!2\r\nno\r\n", "=6\r\ntxt:hi\r\n",
		"*2\r\n" + Encode("a", "b") + ":1\r\n", "~1\r\n:1\r\n", ">2\r\n+a\r\n_\r\n",
		"%1\r\n+a\r\n:1\r\n", "|1\r\n+a\r\n:1\r\n" + ok,
	}
	c := replying(t, strings.Join(replies, ""))
	for _, want := range replies {
		expect(t, c.Read(), want)
	}
	c.ExpectClosed()
}

func TestReadRefusesWhatIsNotAReply(t *testing.T) {
	for _, data := range []string{"\r\n", "+OK\n", "?1\r\n", "$x\r\n", "*-2\r\n", "$1\r\nabc", "$5\r\nab", "*2\r\n:1\r\n"} {
		if reply, err := replying(t, data).TryRead(); err == nil {
			t.Errorf("%q was read as %q", data, reply)
		}
	}
}

// named dials through r and marks the connection with a name.
func named(t *testing.T, r *Relay, name string) *Conn {
	t.Helper()
	c := Dial(t, r.Addr)
	expect(t, c.Do("CLIENT", "SETNAME", name), ok)
	return c
}

func TestRelayCutsOnlyTheChosenConnections(t *testing.T) {
	r := StartRelay(t, Start(t).Addr)
	red, blue := named(t, r, "red"), named(t, r, "blue")
	expect(t, r.Cut("red"), 1)
	red.ExpectClosed()
	expect(t, blue.Do("PING"), pong)
	expect(t, r.Open(All), 1)
	expect(t, r.Cut(All), 1)
	blue.ExpectClosed()
}

func TestRelayHoldsOneDirection(t *testing.T) {
	r := StartRelay(t, Start(t).Addr)
	red, blue := named(t, r, "red"), named(t, r, "blue")
	held := func() bool { return r.Held("red") == 1 }

	release := r.Hold("red", ToServer)
	red.Send("SET", "k", "1")
	Eventually(t, "the command to be held", held)
	expect(t, blue.Do("GET", "k"), null)
	release()
	expect(t, red.Read(), ok)

	release = r.Hold("red", ToClient)
	red.Send("SET", "k", "2")
	Eventually(t, "the reply to be held", held)
	expect(t, blue.Do("GET", "k"), Bulk("2"))
	expectSilence(t, red)
	release()
	expect(t, red.Read(), ok)
}

func TestRelayLetsRepliesPassHeldInvalidations(t *testing.T) {
	r := StartRelay(t, Start(t).Addr)
	red, blue := named(t, r, "red"), named(t, r, "blue")
	red.Run("HELLO 3", "CLIENT TRACKING ON", "GET k")
	release := r.HoldInvalidations("red")
	blue.Run("SET k 1", "FLUSHALL")
	expect(t, red.Do("PING"), pong)
	expect(t, r.Held("red"), 1)
	release()
	const invalidate = ">2\r\n$10\r\ninvalidate\r\n"
	red.ExpectNext(invalidate+Encode("k"), invalidate+"_\r\n")
	expect(t, r.Held("red"), 0)
}

func TestBlackHoleHidesACrashAndSwallowsNewConnections(t *testing.T) {
	s := Start(t)
	r := StartRelay(t, s.Addr)
	early := named(t, r, "early")
	heal := r.BlackHole(All)
	s.Restart()
	late := Dial(t, r.Addr)
	late.Send("PING")
	expectSilence(t, early)
	expectSilence(t, late)
	heal()
	early.ExpectClosed()
	expect(t, late.Read(), pong)

	r.BlackHole(All) // the cleanup must cope with this
	late.Send("PING")
}

func TestRelayPassesOnAHalfClose(t *testing.T) {
	r := StartRelay(t, Start(t).Addr)
	c := Dial(t, r.Addr)
	c.Send("PING")
	c.CloseWrite()
	expect(t, c.Read(), pong)
	c.ExpectClosed()
	expect(t, r.Open(All), 0)
}
