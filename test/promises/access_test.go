package promises

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestNoReplyCrossesUsersDatabasesOrProtocols(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "HSET k f zero", "SELECT 1", "HSET k f one",
		"ACL SETUSER nokey on >secret ~other +@all", "ACL SETUSER noread on >secret ~* +@all -hgetall")
	scopes := []struct{ setup, want string }{
		{"PING", redistest.Encode("f", "zero")},
		{"SELECT 1", redistest.Encode("f", "one")},
		{"HELLO 3", "%1\r\n" + bulk("f") + bulk("zero")},
		{"AUTH nokey secret", "-NOPERM"},
		{"HELLO 2 AUTH noread secret", "-NOPERM"},
	}
	conns := make([]*redistest.Conn, len(scopes))
	for i, s := range scopes {
		if conns[i] = r.client(s.setup); s.want[0] != '-' {
			r.heat(conns[i], "HGETALL k")
		}
	}
	for range 30 {
		for _, c := range conns {
			send(c, "HGETALL k")
		}
		for i, c := range conns {
			r.expectNext(c, scopes[i].want)
		}
	}

	// One connection that moves through them all, without waiting for Redis to confirm.
	c := r.client()
	for _, s := range scopes {
		r.heat(c, "HGETALL k")
		send(c, s.setup, "HGETALL k", "RESET", "HGETALL k")
		c.Read()
		r.expectNext(c, s.want, "+RESET", scopes[0].want)
	}
}

func TestRefusedChangeOfScopeChangesNothing(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "SET k v", "ACL SETUSER ann on >secret ~other +@all", "ACL SETUSER boss on >right ~* +@all")
	r.heat(r.client("AUTH boss right"), "GET k")
	c := r.client("AUTH ann secret")
	for _, refused := range []string{"AUTH boss wrong", "HELLO 3 AUTH boss wrong", "HELLO 9 AUTH boss right", "SELECT 99"} {
		r.expect(c, refused, "-")
		r.expectNoHits(c, "GET k", "-NOPERM")
		r.expect(c, "GET other", null)
	}
}

func TestPasswordSetLaterBindsOnlyNewClients(t *testing.T) {
	t.Parallel()
	r := start(t)
	old, quiet := r.client("SET k v"), r.Dial()
	r.run(quiet, "CLIENT ID")
	r.run(r.direct, "CONFIG SET requirepass first")
	r.expect(old, "GET k", bulk("v"))
	r.expect(quiet, "GET k", bulk("v"))

	newcomer := r.Dial()
	r.expectNoHits(newcomer, "GET k", "-NOAUTH")
	r.expect(newcomer, "SET k stolen", "-NOAUTH")
	r.run(newcomer, "AUTH first")
	if got := r.heat(newcomer, "GET k"); got != bulk("v") {
		t.Fatalf("got %q", got)
	}
	r.run(newcomer, "RESET")
	r.expectNoHits(newcomer, "GET k", "-NOAUTH")
}

func TestCacheFilledBeforeAPasswordIsClosedToNewClients(t *testing.T) {
	t.Parallel()
	r := start(t)
	old := r.client("SET k v")
	r.heat(old, "GET k")
	r.run(r.direct, "CONFIG SET requirepass first")
	r.expectNoHits(r.Dial(), "GET k", "-NOAUTH")
	r.expect(old, "GET k", bulk("v"))
	r.run(old, "RESET")
	r.expectNoHits(old, "GET k", "-NOAUTH")
}

func TestChangedPasswordBindsOnlyNewClients(t *testing.T) {
	t.Parallel()
	r := startOn(t, redistest.Start(t, "--requirepass", "first"))
	old := r.client("AUTH first", "SET k v")
	r.heat(old, "GET k")
	r.run(r.direct, "AUTH first", "CONFIG SET requirepass second")

	newcomer := r.Dial()
	r.expect(newcomer, "AUTH first", "-WRONGPASS")
	r.expectNoHits(newcomer, "GET k", "-NOAUTH")
	r.run(newcomer, "AUTH second")
	r.heat(newcomer, "GET k")

	// The old scope's shared connections cannot log in again.
	r.relay.Cut(lane)
	r.relay.Cut(fill)
	r.eventually("the lanes to be missed", func() bool { return r.Traffic().Lanes == 0 })
	for i := range 20 {
		r.expect(old, "INCR n", integer(i+1))
		r.expect(old, "GET k", bulk("v"))
	}
}

func TestPermissionRevokedThroughTheSidecarEndsHitsAtOnce(t *testing.T) {
	t.Parallel()
	r := start(t)
	admin := r.client("SET k v", "ACL SETUSER ann on >secret ~* +@all")
	c := r.client("AUTH ann secret")
	r.heat(c, "GET k")
	r.run(admin, "ACL SETUSER ann -get")
	r.expectNoHits(c, "GET k", "-NOPERM")
	r.run(admin, "ACL DELUSER ann")
	c.ExpectClosed()
}

func TestSidecarsCredentialsServeNoClient(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--requirepass", "secret")
	r := startOn(t, redis, "--upstream", "redis://:secret@"+redis.Addr)
	r.heat(r.client("AUTH secret", "SET k v"), "GET k")
	r.expectNoHits(r.Dial(), "GET k", "-NOAUTH")
}

func TestFailedLoginBehindAnotherCommandIsAnswered(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "ACL SETUSER ann on >secret ~* +@all")
	for _, first := range []string{"PING", "CLIENT ID", "GET k"} {
		for _, login := range []string{"AUTH ann wrong", "HELLO 3 AUTH ann wrong"} {
			c := r.client()
			r.heat(c, "GET k")
			send(c, first, login, "ECHO after")
			c.Read()
			r.expectNext(c, "-WRONGPASS", bulk("after"))
		}
	}
}

// Every value and password here contains the same word.
func TestLogsAndAPIShowNoValueOrPassword(t *testing.T) {
	t.Parallel()
	const secret = "hushhush"
	redis := redistest.Start(t, "--requirepass", secret)
	relay := redistest.StartRelay(t, redis.Addr)
	r := startOn(t, redis, "--threshold", "1", "--upstream", "redis://:"+secret+"@"+relay.Addr, "--admin-token", adminToken)
	r.run(r.direct, "AUTH "+secret, "ACL SETUSER ann on >"+secret+"-ann ~* +@all -client")
	c := r.client("AUTH ann "+secret+"-ann", "SET k "+secret, "HSET h "+secret+" "+secret)
	r.heat(c, "GET k")
	r.heat(c, "HGET h "+secret)
	for _, command := range []string{
		"AUTH ann @", "HELLO 3 AUTH ann @", "NOSUCH @ @", "MSET a @ b @", "PUBLISH news @", "ECHO @", "INCRBY k @",
		"ACL SETUSER bob >@", "CONFIG SET masterauth @", eval("return '@'", "1 k @"),
		"MIGRATE 127.0.0.1 " + fmt.Sprint(redis.Port) + "  0 1 AUTH2 ann @ KEYS missing",
	} {
		do(c, strings.ReplaceAll(command, "@", secret))
	}
	r.Dial().SendRaw("*1\r\n" + secret + "\r\n")

	r.run(r.direct, "ACL SETUSER ann resetpass >"+secret+"-new")
	relay.Cut(lane)
	relay.Cut(fill)
	r.eventually("the lane to be missed", func() bool { return r.Traffic().Lanes == 0 })
	r.eventually("the refused logins to be logged", func() bool {
		do(c, "GET k")
		return r.Logs.FilterMessageSnippet("cannot open").Len() >= 2
	})

	var shown []string
	for _, path := range []string{"/", "/metrics", "/api/v1/status", "/api/v1/hotkeys?limit=100", "/api/v1/pins"} {
		shown = append(shown, string(r.call("GET", path, "")))
	}
	r.Stop()
	for _, entry := range r.Logs.All() {
		shown = append(shown, fmt.Sprint(entry.Message, entry.ContextMap()))
	}
	for _, text := range shown {
		if strings.Contains(text, secret) {
			t.Errorf("a secret shows in %s", text)
		}
	}
}

func TestAClientThatHasNotLoggedInEndsNoHits(t *testing.T) {
	r := startOn(t, redistest.Start(t, "--requirepass", "secret"))
	member, stranger := r.client("AUTH secret", "SET k v"), r.Dial()
	r.expect(stranger, "FLUSHALL", "-NOAUTH")
	r.heat(member, "GET k")
	for _, refused := range []string{"FLUSHALL", "DEL k"} {
		r.expect(stranger, refused, "-NOAUTH")
		if _, hit := r.Hit(member, "GET", "k"); !hit {
			t.Errorf("no hit after %s", refused)
		}
	}

	// Without a password its writes count again, before any invalidation arrives.
	r.run(member, "ACL SETUSER default nopass")
	r.heat(member, "GET k")
	defer r.relay.Hold("heatsink-listener", redistest.ToClient)()
	r.expect(stranger, "SET k w", "+OK")
	r.expect(member, "GET k", bulk("w"))
}

func TestRedisJudgesAnMGETWhole(t *testing.T) {
	t.Parallel()
	r := start(t)
	revoke, kept := "resetkeys ~a:*", "MGET a:1"
	if r.redis.AtLeast(7, 0) { // which has selectors
		revoke, kept = "resetkeys (+@read\u00a0~a:*) (+@read\u00a0~b:*)", "MGET b:1"
	}
	admin := r.client("MSET a:1 x a:2 y b:1 z", "ACL SETUSER ann on >secret ~* +@all")
	c := r.client("AUTH ann secret")
	r.heat(c, "MGET a:1 b:1")
	r.heat(c, "MGET a:1 a:2")
	if _, hit := r.Hit(c, "MGET", "a:2", "b:1"); !hit {
		t.Error("a user with all keys gets no hit for a new choice of them")
	}

	r.run(admin, "ACL SETUSER ann "+revoke)
	r.heat(c, kept)
	r.heat(c, "MGET a:1 a:2")
	r.expectNoHits(c, "MGET a:1 b:1", "-NOPERM")
	r.expectNoHits(c, "MGET b:1 a:2 a:1", "-NOPERM")
}
