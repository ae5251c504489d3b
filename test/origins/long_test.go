package origins

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestAKeyPastACommandsFirstMegabyteFollowsItsRule(t *testing.T) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) { keysPastAMegabyte(onWeb(t)) })
	t.Run("cluster", func(t *testing.T) { keysPastAMegabyte(onWeb(t).clustered()) })
}

func keysPastAMegabyte(r *rig) {
	c, long := r.sidecar(withAbsence, "--client-buffer", "4MiB").Dial(), strings.Repeat("x", 2<<20)
	equal(r, c.Do("MGET", long, "title:1"), "*2\r\n"+null+bulk("post 1"))
	equal(r, c.Do("EVAL", "return redis.call('APPEND', KEYS[1], '!') --"+long, "1", "title:2"), ":7\r\n")

	r.expect(c, "GET title:9", bulk("NULL"))
	r.setTitle(9, "new")
	c.SendRaw(redistest.Encode("DEL", long, "title:9") + redistest.Encode("SET", "other", long+long+long) + redistest.Encode("GET", "title:9"))
	equal(r, c.Read()+c.Read()+c.Read(), ":0\r\n"+ok+bulk("new"))

	c.Send("MSET", "other", long+long+long, "title:3", "unseen")
	equal(r, c.Read(), "-ERR Protocol error: heatsink's rules must see all of a command's keys, and this one is longer than client-buffer or 1048576 arguments\r\n")
	equal(r, r.direct("EXISTS title:3"), ":0\r\n")
}
