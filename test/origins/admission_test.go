package origins

import (
	"os"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// A new connection's first command waits until Redis has accepted the client. Whatever
// comes of that, the command must not reach Redis without its rule.

func TestAFirstCommandIsLoadedAfterAStall(t *testing.T) {
	t.Parallel()
	stall := func(r *shop, servers ...*redistest.Server) {
		s := r.sidecar(persisted)
		writer, reader := s.Dial(), s.Dial()
		s.Dial().ExpectPipeline("HINCRBY stats:3 views 1", ":201")
		for _, server := range servers {
			server.Freeze()
		}
		writer.Send("HINCRBY", "stats:1", "views", "1")
		reader.Send("HGET", "stats:2", "views")
		time.Sleep(1500 * time.Millisecond) // longer than a command without a rule waits
		for _, server := range servers {
			server.Thaw()
		}
		rig.Equal(r, writer.Read()+reader.Read(), ":201\r\n"+rig.Bulk("200"))
	}
	t.Run("alone", func(t *testing.T) {
		r := onWeb(t)
		stall(r, r.redis.Servers[0])
	})
	t.Run("cluster", func(t *testing.T) {
		r := onWeb(t).clustered()
		stall(r, r.redis.Cluster.Servers...)
	})
}

// Redis then refuses PING, and answers reads.
func TestAFirstReadIsNotNilWhileRedisCannotSave(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	s.Dial().ExpectPipeline("GET title:1", rig.Bulk("post 1"))
	dir := strings.Fields(r.redis.Ask("CONFIG GET dir"))[4]
	if err := os.Mkdir(dir+"/dump.rdb", 0o700); err != nil {
		t.Fatal(err)
	}
	r.redis.Do("CONFIG", "SET", "save", "3600 1")
	r.redis.Ask("BGSAVE")
	redistest.Eventually(r, "Redis cannot save", func() bool { return strings.HasPrefix(r.redis.Ask("PING"), "-MISCONF") })
	s.Dial().ExpectPipeline("GET title:1", rig.Bulk("post 1"))
	if reply := s.Dial().Do("GET", "title:2"); reply[0] != '-' || !strings.Contains(reply, "MISCONF") {
		t.Errorf("got %q", reply)
	}
}

func TestAFirstCommandGetsTheErrorOfABusyRedis(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	s.Dial().ExpectPipeline("GET title:1", rig.Bulk("post 1"))
	r.redis.Ask("CONFIG SET lua-time-limit 1")
	redistest.Dial(t, r.redis.Addr).Send("EVAL", "while true do end", "0")
	redistest.Eventually(r, "Redis is busy", func() bool { return strings.HasPrefix(r.redis.Ask("PING"), "-BUSY") })
	s.Dial().ExpectPipeline("HINCRBY stats:1 views 1", "-BUSY", "GET title:1", "-BUSY", "GET title:2", "-BUSY")
	r.redis.Ask("SCRIPT KILL")
}

func TestAClientThatWasRefusedIsLoadedForOnceThePasswordHasGone(t *testing.T) {
	r := onWeb(t)
	r.redis.Ask("CONFIG SET requirepass pw")
	r.redis.Servers[0].Password, r.redis.Addr = "pw", "redis://:pw@"+r.redis.Addr
	s := r.sidecar(usual)
	plain, inTransaction, silent := s.Dial(), s.Dial(), s.Dial()
	for _, c := range []*redistest.Conn{plain, inTransaction, silent} {
		c.ExpectPipeline("HINCRBY stats:1 views 1", "-NOAUTH")
	}
	rig.Equal(r, r.redis.Ask("ACL SETUSER default nopass"), rig.OK)
	r.redis.Servers[0].Password = ""

	plain.ExpectPipeline("HINCRBY stats:1 views 1", ":201")
	inTransaction.ExpectPipeline("MULTI", rig.OK, "HINCRBY stats:2 views 1", "+QUEUED", "EXEC", "*1\r\n:201")
	silent.Send("CLIENT", "REPLY", "OFF")
	silent.Send("HINCRBY", "stats:3", "views", "1")
	silent.ExpectPipeline("CLIENT REPLY ON", rig.OK, "HGET stats:3 views", rig.Bulk("201"))
}

func TestACommandBehindAFirstOneThatBlocksIsLoadedOnlyIfItsClientMay(t *testing.T) {
	r := onWeb(t)
	r.sidecar(usual).Dial().ExpectPipeline("BLPOP queue 0.01", "*-1", "GET title:1", rig.Bulk("post 1"))
	r.redis.Ask("CONFIG SET requirepass pw")
	r.redis.Servers[0].Password, r.redis.Addr = "pw", "redis://:pw@"+r.redis.Addr
	r.sidecar(usual).Dial().ExpectPipeline("BLPOP queue 0", "-NOAUTH", "GET title:1", "-NOAUTH", "GET title:2", "-NOAUTH")
}

func TestAReadIsNotNilWhenOnlyItsOwnConnectionWorks(t *testing.T) {
	r := onWeb(t)
	const rule = `
  - {match: "title:<id>", load: {TITLE}, stale_on_error: 1m}`
	clients := []*redistest.Conn{r.sidecar(rule).Dial(), r.sidecar(rule, "--observe").Dial()}
	for _, c := range clients {
		c.ExpectPipeline("SELECT 2", rig.OK)
	}
	r.redis.Ask("CONFIG SET maxclients 1")
	for _, c := range clients {
		c.ExpectPipeline("GET title:1", "-ERR max number", "MGET title:1 title:2", "-ERR max number", "PING", "+PONG")
	}
}

func TestACommandIsLoadedBehindRepliesThatItsNewClientHasNotRead(t *testing.T) {
	r := onWeb(t)
	c, big := r.sidecar(usual).Dial(), strings.Repeat("x", 16<<20)
	r.redis.Do("SET", "big", big)
	c.SendRaw(redistest.Encode("CLIENT", "SETNAME", "job") + redistest.Encode("GET", "big") + redistest.Encode("GET", "title:1"))
	redistest.Eventually(r, "it is loaded", func() bool { return r.redis.Ask("EXISTS title:1") == ":1\r\n" })
	rig.Equal(r, c.Read()+c.Read()+c.Read() == rig.OK+rig.Bulk(big)+rig.Bulk("post 1"), true)
}

func TestAFailedHelloIsNoLogin(t *testing.T) {
	r := onWeb(t)
	r.redis.Ask("CONFIG SET requirepass pw")
	r.redis.Servers[0].Password, r.redis.Addr = "pw", "redis://:pw@"+r.redis.Addr
	c := r.sidecar(usual).Dial()
	c.ExpectPipeline("HELLO 3 AUTH", "-ERR")
	c.SendRaw("*5\r\n$4\r\nMSET\r\n$1\r\na\r\n$9000000\r\n" + strings.Repeat("x", 2<<20))
	rig.Equal(r, c.Read(), "-ERR Protocol error: unauthenticated bulk length\r\n")
}
