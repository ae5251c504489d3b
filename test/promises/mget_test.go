package promises

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// onlyHotKeys keeps every other key cold.
func onlyHotKeys(t *testing.T) string {
	return rig.Rules(t, `{match: "*hot*", threshold: 1, max_age: 1m}`, `{match: "*", threshold: 1000000}`)
}

// together has each client send a command before any reads its reply, and returns the different replies.
func together(crowd []*redistest.Conn, command string) (replies []string) {
	for _, c := range crowd {
		c.SendPipeline(command)
	}
	for _, c := range crowd {
		replies = append(replies, c.Read())
	}
	slices.Sort(replies)
	return slices.Compact(replies)
}

func TestMGETAsksRedisOnlyForItsColdKeys(t *testing.T) {
	t.Parallel()
	const mget = "MGET hot1 cold hot2 hot3 missing hot4 hotlist hot1"
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		r := start(t, onlyHotKeys(t))
		r.direct.Run(hello, "MSET hot1 1 hot2 2 hot3 3 cold c", "RPUSH hotlist x")
		crowd, want := r.Clients(20, hello), r.direct.Ask(mget)
		lookUps := func() int { return r.redis.Info("stats", "keyspace_hits") + r.redis.Info("stats", "keyspace_misses") }
		r.repeatUntil("under half of the look-ups, in fewer commands", func() bool {
			keys, commands := lookUps(), r.redis.Calls("mget")+r.redis.Calls("touch")
			if got := together(crowd, mget); len(got) != 1 || got[0] != want {
				t.Fatalf("got %q, want %q", got, want)
			}
			return lookUps()-keys < 4*len(crowd) && r.redis.Calls("mget")+r.redis.Calls("touch")-commands < len(crowd)
		})
	}
}

func TestALoneClientsMGETsGoWhole(t *testing.T) {
	t.Parallel()
	r := start(t, onlyHotKeys(t))
	c := r.Client()
	send := func(n int) int {
		before := r.redis.Calls("mget") + r.redis.Calls("touch") + r.redis.Calls("pttl")
		for range n {
			c.Ask("MGET hot1 hot2 hot3 cold")
		}
		return r.redis.Calls("mget") + r.redis.Calls("touch") + r.redis.Calls("pttl") - before
	}
	send(100)
	if ran := send(1000); ran > 1025 {
		t.Errorf("Redis ran %d commands for 1000", ran)
	}
}

// The MSET is made elsewhere, and its invalidations are late.
func TestMGETNeverShowsHalfOfAnMSET(t *testing.T) {
	t.Parallel()
	whole := func(t *testing.T, reply string) {
		t.Helper()
		if strings.Contains(reply, "old") && strings.Contains(reply, "new") {
			t.Fatalf("got %q", reply)
		}
	}
	t.Run("with a cold key", func(t *testing.T) {
		t.Parallel()
		r := start(t, onlyHotKeys(t))
		c := r.Client("MSET hot1 old hot2 old cold old")
		r.Heat(c, "MGET", "hot1", "hot2")
		defer r.relay.Hold(listener, redistest.ToClient)()
		r.direct.Run("MSET hot1 new hot2 new cold new")
		whole(t, c.Ask("MGET hot1 hot2 cold"))
	})
	t.Run("with a fill that came after it", func(t *testing.T) {
		t.Parallel()
		r := start(t, onlyHotKeys(t), "--keepalive", "0")
		c := r.Client("MSET hot1 old hot2 old")
		r.Heat(c, "MGET", "hot1", "hot1")
		release := r.relay.Hold(lane, redistest.ToServer)
		c.SendPipeline("MGET hot2") // arms its key, and then its read is held
		r.awaitHeld(lane)
		defer r.relay.Hold(listener, redistest.ToClient)()
		r.direct.Run("MSET hot1 new hot2 new")
		release()
		c.Read()
		r.Heat(c, "MGET", "hot2")
		whole(t, c.Ask("MGET hot1 hot2"))
	})
	t.Run("without tracking", func(t *testing.T) {
		t.Parallel()
		r := start(t, onlyHotKeys(t))
		r.direct.Run("ACL SETUSER ann on >secret ~* +@all -client", "MSET hot1 old hot2 old")
		c := r.Client("AUTH ann secret")
		r.Heat(c, "MGET", "hot1")
		r.direct.Run("MSET hot1 new hot2 new")
		r.Heat(c, "MGET", "hot2")
		for range 20 {
			whole(t, c.Ask("MGET hot1 hot2"))
		}
	})
}

func TestRedisJudgesAllOfAnMGETThatHasColdKeys(t *testing.T) {
	t.Parallel()
	r := start(t, onlyHotKeys(t))
	if !r.redis.AtLeast(7, 0) {
		t.Skip("selectors came with Redis 7.0")
	}
	r.direct.Run("ACL SETUSER ann on >secret `(+@all ~hot*)` `(+@all ~cold*)`")
	crowd := r.Clients(8, "AUTH ann secret")
	r.Heat(crowd[0], "MGET", "hot1", "hot2")
	for range 10 {
		if got := together(crowd, "MGET hot1 hot2 cold"); len(got) != 1 || !strings.HasPrefix(got[0], "-NOPERM") {
			t.Fatalf("got %q", got)
		}
	}
}

func TestMGETOverSlotsLeavesOutTheHotKeysAndKeepsEachSlotWhole(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 3, 0)
	r := &relayed{Sidecar: cluster.Start(onlyHotKeys(t))}
	c := r.Client("MSET {a}hot 1 {b}cold 2 {c}hot 3 {b}cool 4")
	if calls := cluster.Calls("mset"); calls != 3 {
		t.Errorf("an MSET over three slots was %d commands", calls)
	}
	want := "*4\r\n"
	for i := range 4 {
		want += rig.Bulk(fmt.Sprint(i + 1))
	}
	r.repeatUntil("one command for the one cold slot", func() bool {
		before := cluster.Calls("mget")
		c.Expect("MGET {a}hot {b}cold {c}hot {b}cool", want)
		return cluster.Calls("mget") == before+1
	})
}
