package origins

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestABusyCounterThatIsDeletedNeverStartsFromZero(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(persisted)
	var clients sync.WaitGroup
	var stop atomic.Bool
	var answered atomic.Int64
	for range 4 {
		c := s.Dial()
		clients.Go(func() {
			for !stop.Load() {
				var views int
				reply, err := c.TryDo("HINCRBY", "stats:1", "views", "1")
				if _, notCounted := fmt.Sscanf(reply, ":%d", &views); err != nil || notCounted != nil || views <= 200 {
					t.Errorf("got %q, %v", reply, err)
					return
				}
				answered.Add(1)
			}
		})
	}
	for range 20 {
		target := answered.Load() + 20
		redistest.Eventually(r, "increments go on", func() bool { return answered.Load() > target || t.Failed() })
		r.redis.Do("DEL", "stats:1")
	}
	stop.Store(true)
	clients.Wait()
}

// Each user sends the same pipeline to Redis and, on a key under load, to the sidecar.
func TestSummedIncrementsGetRedisOwnReplies(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(`
  - {match: "n:<id>", load: {TITLE}}`)
	const pipeline = "INCR K,INCR K,INCR K,DECR K,DECR K,INCRBY K 7,INCRBY K -9,DECRBY K 4,DECRBY K -1,INCRBY K x,INCR K K," +
		"INCRBY K 9000000000000000000,INCR K,HINCRBY H a 1,HINCRBY H b -2,HINCRBY H a 3,HINCRBY H text 1,HINCRBY K a 1,INCR H,GET K"
	for _, rights := range []string{"+@all", "+@all -incrby -decrby", "+@all -incr", "+@all -@scripting", "+@all -hget"} {
		for _, start := range []string{"5", "-1", "007", "text", "9007199254740993", "9223372036854775806"} {
			r.redis.Do(strings.Fields("ACL SETUSER u reset on >pw ~* " + rights)...)
			var replies [2][]string
			for i, addr := range []string{r.redis.Addr, s.Addr} {
				r.redis.Do("SET", "n:1", start)
				r.redis.Do("DEL", "n:2")
				r.redis.Do("HSET", "n:2", "a", start, "text", "x")
				c := redistest.Dial(t, addr)
				c.ExpectPipeline("AUTH u pw", "+OK")
				c.SendRaw(strings.NewReplacer(",", "\r\n", " K", " n:1", " H", " n:2").Replace(pipeline) + "\r\n")
				for range strings.SplitSeq(pipeline, ",") {
					replies[i] = append(replies[i], c.Read())
				}
				c.Close()
			}
			if direct, proxied := fmt.Sprintf("%q", replies[0]), fmt.Sprintf("%q", replies[1]); direct != proxied {
				t.Errorf("%s, from %s:\nRedis    %s\nheatsink %s", rights, start, direct, proxied)
			}
		}
	}
}

// The first is summed, and the second is too large for that.
func TestAnIncrementBehindARefusedOneDoesNotStartFromZero(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(persisted)
	c := s.Dial()
	s.JoinLane(c)
	r.setDown(true)
	c.ExpectPipeline("HINCRBY stats:1 views 1", cannotLoad, "HINCRBY stats:1 views 5000000000", cannotLoad)
	rig.Equal(r, r.redis.Ask("EXISTS stats:1"), ":0\r\n")
}

func TestAReadBehindAnIncrementIsNotToldThatItsKeyIsAbsent(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(withAbsence, "--threshold", "5")
	c := s.Dial()
	for id := 10; id < 15; id++ {
		key := fmt.Sprint("title:", id)
		redistest.Eventually(r, "the absence is answered locally", func() bool {
			before := s.Traffic().SentByRules
			c.ExpectPipeline("GET "+key, rig.Bulk("NULL"))
			return s.Traffic().SentByRules == before
		})
		c.ExpectPipeline("INCR "+key, ":1", "GET "+key, rig.Bulk("1"))
	}
}

func TestARefusalDoesNotKeepAUserFromTheScript(t *testing.T) {
	r := onWeb(t)
	s := r.sidecar(usual)
	r.redis.Ask("HSET stats:1 views 1")
	r.redis.Ask("ACL SETUSER app on >pw ~stats:* +@all")
	c := s.Dial()
	c.ExpectPipeline("AUTH app pw", rig.OK)
	s.JoinLane(c)
	usesScript := func() bool {
		before := r.redis.Calls("hget") // only the script reads the field
		c.ExpectPipeline("HINCRBY stats:1 views 1", ":")
		return r.redis.Calls("hget") > before
	}

	c.ExpectPipeline("INCR title:1", "-NOPERM")
	if !usesScript() {
		t.Error("the script is not used after another key was refused")
	}

	r.redis.Ask("ACL SETUSER app -@scripting")
	rig.Equal(r, usesScript(), false)
	r.redis.Ask("ACL SETUSER app +@scripting")
	redistest.Eventually(r, "the script is used once it is allowed", usesScript)
}
