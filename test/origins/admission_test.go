package origins

import (
	"os"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
)

// A new connection's first command waits until Redis has accepted the client. Whatever
// comes of that, the command must not reach Redis without its rule.

func TestAFirstCommandIsLoadedAfterAStall(t *testing.T) {
	t.Parallel()
	stall := func(r *rig, servers ...*redistest.Server) {
		s := r.sidecar(persisted)
		writer, reader := s.Dial(), s.Dial()
		r.expect(s.Dial(), "HINCRBY stats:3 views 1", ":201")
		for _, server := range servers {
			server.Freeze()
		}
		writer.Send("HINCRBY", "stats:1", "views", "1")
		reader.Send("HGET", "stats:2", "views")
		time.Sleep(1500 * time.Millisecond) // longer than a command without a rule waits
		for _, server := range servers {
			server.Thaw()
		}
		equal(r, writer.Read()+reader.Read(), ":201\r\n"+bulk("200"))
	}
	t.Run("alone", func(t *testing.T) {
		r := onWeb(t)
		stall(r, r.redis)
	})
	t.Run("cluster", func(t *testing.T) {
		r := onWeb(t).clustered()
		stall(r, r.cluster.Servers...)
	})
}

// Redis then refuses PING, and answers reads.
func TestAFirstReadIsNotNilWhileRedisCannotSave(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	r.expect(s.Dial(), "GET title:1", bulk("post 1"))
	dir := strings.Fields(r.direct("CONFIG GET dir"))[4]
	if err := os.Mkdir(dir+"/dump.rdb", 0o700); err != nil {
		t.Fatal(err)
	}
	r.redis.Do("CONFIG", "SET", "save", "3600 1")
	r.direct("BGSAVE")
	r.eventually("Redis cannot save", func() bool { return strings.HasPrefix(r.direct("PING"), "-MISCONF") })
	r.expect(s.Dial(), "GET title:1", bulk("post 1"))
	if reply := s.Dial().Do("GET", "title:2"); reply[0] != '-' || !strings.Contains(reply, "MISCONF") {
		t.Errorf("got %q", reply)
	}
}

func TestAFirstCommandGetsTheErrorOfABusyRedis(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	r.expect(s.Dial(), "GET title:1", bulk("post 1"))
	r.direct("CONFIG SET lua-time-limit 1")
	redistest.Dial(t, r.redis.Addr).Send("EVAL", "while true do end", "0")
	r.eventually("Redis is busy", func() bool { return strings.HasPrefix(r.direct("PING"), "-BUSY") })
	r.expect(s.Dial(), "HINCRBY stats:1 views 1", "-BUSY", "GET title:1", "-BUSY", "GET title:2", "-BUSY")
	r.direct("SCRIPT KILL")
}

func TestAClientThatWasRefusedIsLoadedForOnceThePasswordHasGone(t *testing.T) {
	r := onWeb(t)
	r.direct("CONFIG SET requirepass pw")
	r.redis.Password, r.upstream = "pw", "redis://:pw@"+r.redis.Addr
	s := r.sidecar(usual)
	plain, inTransaction, silent := s.Dial(), s.Dial(), s.Dial()
	for _, c := range []*redistest.Conn{plain, inTransaction, silent} {
		r.expect(c, "HINCRBY stats:1 views 1", "-NOAUTH")
	}
	equal(r, r.direct("ACL SETUSER default nopass"), ok)
	r.redis.Password = ""

	r.expect(plain, "HINCRBY stats:1 views 1", ":201")
	r.expect(inTransaction, "MULTI", ok, "HINCRBY stats:2 views 1", "+QUEUED", "EXEC", "*1\r\n:201")
	silent.Send("CLIENT", "REPLY", "OFF")
	silent.Send("HINCRBY", "stats:3", "views", "1")
	r.expect(silent, "CLIENT REPLY ON", ok, "HGET stats:3 views", bulk("201"))
}

func TestACommandBehindAFirstOneThatBlocksIsLoadedOnlyIfItsClientMay(t *testing.T) {
	r := onWeb(t)
	r.expect(r.sidecar(usual).Dial(), "BLPOP queue 0.01", "*-1", "GET title:1", bulk("post 1"))
	r.direct("CONFIG SET requirepass pw")
	r.redis.Password, r.upstream = "pw", "redis://:pw@"+r.redis.Addr
	r.expect(r.sidecar(usual).Dial(), "BLPOP queue 0", "-NOAUTH", "GET title:1", "-NOAUTH", "GET title:2", "-NOAUTH")
}

func TestAReadIsNotNilWhenOnlyItsOwnConnectionWorks(t *testing.T) {
	r := onWeb(t)
	const rule = `
  - {match: "title:<id>", load: {TITLE}, stale_on_error: 1m}`
	clients := []*redistest.Conn{r.sidecar(rule).Dial(), r.sidecar(rule, "--observe").Dial()}
	for _, c := range clients {
		r.expect(c, "SELECT 2", ok)
	}
	r.direct("CONFIG SET maxclients 1")
	for _, c := range clients {
		r.expect(c, "GET title:1", "-ERR max number", "MGET title:1 title:2", "-ERR max number", "PING", "+PONG")
	}
}

func TestACommandIsLoadedBehindRepliesThatItsNewClientHasNotRead(t *testing.T) {
	r := onWeb(t)
	c, big := r.sidecar(usual).Dial(), strings.Repeat("x", 16<<20)
	r.redis.Do("SET", "big", big)
	c.SendRaw(redistest.Encode("CLIENT", "SETNAME", "job") + redistest.Encode("GET", "big") + redistest.Encode("GET", "title:1"))
	r.eventually("it is loaded", func() bool { return r.direct("EXISTS title:1") == ":1\r\n" })
	equal(r, c.Read()+c.Read()+c.Read() == ok+bulk(big)+bulk("post 1"), true)
}

func TestAFailedHelloIsNoLogin(t *testing.T) {
	r := onWeb(t)
	r.direct("CONFIG SET requirepass pw")
	r.redis.Password, r.upstream = "pw", "redis://:pw@"+r.redis.Addr
	c := r.sidecar(usual).Dial()
	r.expect(c, "HELLO 3 AUTH", "-ERR")
	c.SendRaw("*5\r\n$4\r\nMSET\r\n$1\r\na\r\n$9000000\r\n" + strings.Repeat("x", 2<<20))
	equal(r, c.Read(), "-ERR Protocol error: unauthenticated bulk length\r\n")
}
