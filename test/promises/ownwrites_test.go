package promises

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// deafen holds all invalidations from here on, so that only the sidecar's own
// bookkeeping can end an entry. Fills go on, and barriers pass what is held.
func (r *relayed) deafen() (release func()) { return r.relay.HoldInvalidations(listener) }

// holdListener holds invalidations as a slow network would, with the barriers behind
// them. No fill gets through either, so the keys must be cached beforehand.
func (r *relayed) holdListener() (release func()) { return r.relay.Hold(listener, redistest.ToClient) }

// The other tests here would prove nothing if this one failed.
func TestHeldInvalidationHidesAWriteMadeElsewhere(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.Client("SET k old")
	release := r.deafen()
	r.Heat(c, "GET", "k")
	r.direct.Run("SET k new")
	r.awaitHeld(listener)
	c.Expect("GET k", rig.Bulk("old"))
	release()
	c.Await("GET k", rig.Bulk("new"))
}

func TestAcknowledgedWriteIsReadByEveryone(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.direct.Run("ACL SETUSER ann on >secret ~* +@all")
	readers := []*redistest.Conn{r.Client(), r.Client("AUTH ann secret")}
	defer r.deafen()()

	large := strings.Repeat("x", 3<<20)
	for i, test := range []struct {
		path     string
		commands []string // @ stands for the key
		want     string
	}{
		{"lane", []string{"SET @ new"}, rig.Bulk("new")},
		{"another scope's lane", []string{"HELLO 3", "SET @ new"}, rig.Bulk("new")},
		{"own connection", []string{"WATCH other", "SET @ new"}, rig.Bulk("new")},
		{"streamed command", []string{"MSET other " + large + " @ new"}, rig.Bulk("new")},
		{"subscriber", []string{"HELLO 3", "SUBSCRIBE news", "SET @ new"}, rig.Bulk("new")},
		{"transaction", []string{"MULTI", "SET @ new", "EXEC"}, rig.Bulk("new")},
		{"transaction that changes protocol", []string{"MULTI", "HELLO 2", "SET @ new", "EXEC"}, rig.Bulk("new")},
		{"script", []string{eval("redis.call('set',KEYS[1],'new')", "1 @")}, rig.Bulk("new")},
		{"rename onto it", []string{"SET from new", "RENAME from @"}, rig.Bulk("new")},
		{"copy from another database", []string{"SELECT 2", "SET from new", "COPY from @ DB 0 REPLACE"}, rig.Bulk("new")},
		{"store", []string{"SORT nothing STORE @"}, rig.Null},
		{"expire", []string{"PEXPIRE @ 0"}, rig.Null},
		{"move", []string{"MOVE @ 4"}, rig.Null},
		{"FLUSHDB", []string{"FLUSHDB"}, rig.Null},
		{"FLUSHALL", []string{"SELECT 5", "FLUSHALL ASYNC"}, rig.Null},
		{"FLUSHALL in a transaction", []string{"MULTI", "FLUSHALL", "EXEC"}, rig.Null},
		{"SWAPDB", []string{"SWAPDB 0 1"}, rig.Null},
	} {
		t.Log(test.path)
		key := fmt.Sprint("key:", i)
		writer := r.Client("SET " + key + " old")
		for _, command := range test.commands {
			if command == test.commands[0] {
				r.Heat(readers[0], "GET", key)
				r.Heat(readers[1], "GET", key)
			}
			writer.Run(strings.ReplaceAll(command, "@", key))
		}
		for _, reader := range readers {
			reader.Expect("GET "+key, test.want)
		}
		writer.Close()
	}
}

func TestReadPipelinedBehindAWriteSeesIt(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.Client("SET k 1")
	defer r.deafen()()
	r.Heat(c, "GET", "k")
	c.SendPipeline("GET k", "INCR k", "GET k", "DEL k", "GET k")
	c.ExpectNext(rig.Bulk("1"), rig.Integer(2), rig.Bulk("2"), rig.Integer(1), rig.Null)
}

func TestKeyCachedBetweenQueuedAndExecEndsAtExec(t *testing.T) {
	t.Parallel()
	r := start(t)
	reader, writer := r.Client("SET k old"), r.Client()
	defer r.deafen()()
	writer.Run("MULTI", "SET k new")
	rig.Equal(t, r.Heat(reader, "GET", "k"), rig.Bulk("old"))
	writer.Run("EXEC")
	reader.Expect("GET k", rig.Bulk("new"))
	r.Heat(reader, "GET", "k")
}

// offerFills makes a read hot, and returns when any fill of it has been stored.
func (r *relayed) offerFills(c *redistest.Conn, read, want string) {
	r.T.Helper()
	for range 20 {
		c.Expect(read, want)
	}
	r.Heat(c, "GET", "behind") // its fill is behind those, on the listener and on the lane
}

func TestScriptsClientReadsKeysThatItDidNotDeclare(t *testing.T) {
	t.Parallel()
	script := eval("redis.call('set','k','new')", "0")
	for name, commands := range map[string][]string{
		"alone":            {script},
		"in a transaction": {"MULTI", script, "EXEC"},
		"changing scope":   {"HELLO 3", script, "HELLO 2"},
		"failing":          {eval("redis.call('set','k','new') error('late')", "0")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			c := r.Client("SET k old")
			r.Heat(c, "GET", "steady")
			r.Heat(c, "GET", "k")
			release := r.holdListener()
			c.SendPipeline(append(commands, "GET k")...)
			for range commands {
				c.Read()
			}
			c.ExpectNext(rig.Bulk("new"))
			for range 20 {
				c.Expect("GET k", rig.Bulk("new"))
			}
			release()
			r.Heat(c, "GET", "steady")
			c.Expect("GET k", rig.Bulk("new"))
		})
	}
}

func TestWriteOfAnUnblockedCommandIsRead(t *testing.T) {
	t.Parallel()
	r := start(t)
	reader, worker := r.Client(), r.Client()
	defer r.deafen()()
	r.Heat(reader, "LLEN", "taken")
	worker.SendPipeline("BLMOVE jobs taken LEFT LEFT 0")
	rig.AwaitBlocked(r.T, 1, r.redis)
	r.offerFills(reader, "LLEN taken", rig.Integer(0))
	r.direct.Run("RPUSH jobs a")
	worker.ExpectNext(rig.Bulk("a"))
	reader.Expect("LLEN taken", rig.Integer(1))

	r.Heat(reader, "LLEN", "taken")
	worker.Run("BLPOP taken 0")
	reader.Expect("LLEN taken", rig.Integer(0))
}

func TestWriteWithoutAReplyIsRead(t *testing.T) {
	t.Parallel()
	r := start(t)
	reader, writer := r.Client("SET k old"), r.Client()
	defer r.deafen()()

	r.Heat(reader, "GET", "k")
	writer.SendPipeline("CLIENT REPLY OFF", "SET k off", "CLIENT REPLY ON")
	writer.ExpectNext(rig.OK)
	reader.Expect("GET k", rig.Bulk("off"))

	r.Heat(reader, "GET", "k")
	writer.SendPipeline("CLIENT REPLY SKIP", "SET k skipped", "GET k")
	writer.ExpectNext(rig.Bulk("skipped"))
	reader.Expect("GET k", rig.Bulk("skipped"))
}

// 1. A write of a cold key is sent, and held before Redis.
// 2. The key turns hot, and Redis still has the old value for a fill to read.
// 3. The write lands and is acknowledged.
func TestKeyThatTurnsHotUnderAWriteIsNotFilled(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.direct.Run("SET k old", "ACL SETUSER slow-writer on >secret ~* +@all")
	reader, writer := r.Client(), r.Client("AUTH slow-writer secret")
	defer r.deafen()()

	release := r.relay.Hold("slow-writer", redistest.ToServer)
	writer.SendPipeline("SET k new")
	r.awaitHeld("slow-writer")
	r.offerFills(reader, "GET k", rig.Bulk("old"))
	release()
	writer.ExpectNext(rig.OK)
	reader.Expect("GET k", rig.Bulk("new"))
}

// 1. Redis answers a fill with the old value, and the answer is held.
// 2. The key is written.
// 3. The answer arrives.
func TestFillOvertakenByAWriteIsDropped(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*relayed, *redistest.Conn){
		"through the sidecar": func(r *relayed, c *redistest.Conn) {
			r.deafen()
			c.Run("DEL k")
		},
		"FLUSHDB": func(r *relayed, c *redistest.Conn) {
			r.deafen()
			c.Run("FLUSHDB")
		},
		"elsewhere": func(r *relayed, _ *redistest.Conn) {
			r.direct.Run("DEL k")
			r.Eventually("the invalidation", func() bool { return r.Stats().Invalidations > 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			c := r.Client("SET k old")
			r.Heat(c, "GET", "warm")
			release := r.holdFillOf(c, "k")
			write(r, c)
			release()
			r.Heat(c, "GET", "behind")
			c.Expect("GET k", rig.Null)
		})
	}
}
