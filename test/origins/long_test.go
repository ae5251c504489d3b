package origins

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestAKeyPastACommandsFirstMegabyteFollowsItsRule(t *testing.T) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) { keysPastAMegabyte(onWeb(t)) })
	t.Run("cluster", func(t *testing.T) { keysPastAMegabyte(onWeb(t).clustered()) })
}

func keysPastAMegabyte(r *shop) {
	c, long := r.sidecar(withAbsence, "--client-buffer", "4MiB").Dial(), strings.Repeat("x", 2<<20)
	rig.Equal(r, c.Do("MGET", long, "title:1"), "*2\r\n"+rig.Null+rig.Bulk("post 1"))
	rig.Equal(r, c.Do("EVAL", "return redis.call('APPEND', KEYS[1], '!') --"+long, "1", "title:2"), ":7\r\n")

	c.ExpectPipeline("GET title:9", rig.Bulk("NULL"))
	r.setTitle(9, "new")
	c.SendRaw(redistest.Encode("DEL", long, "title:9") + redistest.Encode("SET", "other", long+long+long) + redistest.Encode("GET", "title:9"))
	rig.Equal(r, c.Read()+c.Read()+c.Read(), ":0\r\n"+rig.OK+rig.Bulk("new"))

	c.Send("MSET", "other", long+long+long, "title:3", "unseen")
	rig.Equal(r, c.Read(), "-ERR Protocol error: heatsink's rules must see all of a command's keys, and this one is longer than client-buffer or 1048576 arguments\r\n")
	rig.Equal(r, r.redis.Ask("EXISTS title:3"), ":0\r\n")
}
