package origins

import (
	"os"
	"strings"
	"testing"
	"time"

	"heatsink/internal/redistest"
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
	r.expect(s.Dial(), "HINCRBY stats:1 views 1", "-BUSY")
	r.direct("SCRIPT KILL")
}

func TestAClientThatWasRefusedIsLoadedForOnceThePasswordHasGone(t *testing.T) {
	r := onWeb(t)
	r.direct("CONFIG SET requirepass pw")
	r.redis.Password, r.upstream = "pw", "redis://:pw@"+r.redis.Addr
	s := r.sidecar(usual)
	plain, inTransaction := s.Dial(), s.Dial()
	r.expect(plain, "HINCRBY stats:1 views 1", "-NOAUTH")
	r.expect(inTransaction, "HINCRBY stats:2 views 1", "-NOAUTH")
	equal(r, r.direct("ACL SETUSER default nopass"), ok)
	r.redis.Password = ""

	r.expect(plain, "HINCRBY stats:1 views 1", "-NOAUTH", "HINCRBY stats:1 views 1", ":201")
	r.expect(inTransaction, "MULTI", ok)
	r.expect(inTransaction, "HINCRBY stats:2 views 1", "+QUEUED", "EXEC", "*1\r\n:201")
}
