package promises

import (
	"fmt"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// deafen holds all invalidations from here on, so that only the sidecar's own
// bookkeeping can end an entry. The readers' scopes get their listeners first.
func (r *rig) deafen(readers ...*redistest.Conn) (release func()) {
	r.t.Helper()
	for _, c := range readers {
		r.heat(c, "GET warm")
	}
	return r.relay.Hold(listener, redistest.ToClient)
}

// The other tests here would prove nothing if this one failed.
func TestHeldListenerHidesAWriteMadeElsewhere(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.client("SET k old")
	release := r.deafen(c)
	r.heat(c, "GET k")
	r.run(r.direct, "SET k new")
	r.awaitHeld(listener)
	r.expect(c, "GET k", bulk("old"))
	release()
	r.await(c, "GET k", bulk("new"))
}

func TestAcknowledgedWriteIsReadByEveryone(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "ACL SETUSER ann on >secret ~* +@all")
	readers := []*redistest.Conn{r.client(), r.client("AUTH ann secret")}
	defer r.deafen(readers...)()

	large := strings.Repeat("x", 3<<20)
	for i, test := range []struct {
		path     string
		commands []string // @ stands for the key
		want     string
	}{
		{"lane", []string{"SET @ new"}, bulk("new")},
		{"another scope's lane", []string{"HELLO 3", "SET @ new"}, bulk("new")},
		{"own connection", []string{"WATCH other", "SET @ new"}, bulk("new")},
		{"streamed command", []string{"MSET other " + large + " @ new"}, bulk("new")},
		{"subscriber", []string{"HELLO 3", "SUBSCRIBE news", "SET @ new"}, bulk("new")},
		{"transaction", []string{"MULTI", "SET @ new", "EXEC"}, bulk("new")},
		{"transaction that changes protocol", []string{"MULTI", "HELLO 2", "SET @ new", "EXEC"}, bulk("new")},
		{"script", []string{eval("redis.call('set',KEYS[1],'new')", "1 @")}, bulk("new")},
		{"rename onto it", []string{"SET from new", "RENAME from @"}, bulk("new")},
		{"copy from another database", []string{"SELECT 2", "SET from new", "COPY from @ DB 0 REPLACE"}, bulk("new")},
		{"store", []string{"SORT nothing STORE @"}, null},
		{"expire", []string{"PEXPIRE @ 0"}, null},
		{"move", []string{"MOVE @ 4"}, null},
		{"FLUSHDB", []string{"FLUSHDB"}, null},
		{"FLUSHALL", []string{"SELECT 5", "FLUSHALL ASYNC"}, null},
		{"FLUSHALL in a transaction", []string{"MULTI", "FLUSHALL", "EXEC"}, null},
		{"SWAPDB", []string{"SWAPDB 0 1"}, null},
	} {
		t.Log(test.path)
		key := fmt.Sprint("key:", i)
		writer := r.client("SET " + key + " old")
		for _, command := range test.commands {
			if command == test.commands[0] {
				r.heat(readers[0], "GET "+key)
				r.heat(readers[1], "GET "+key)
			}
			r.run(writer, strings.ReplaceAll(command, "@", key))
		}
		for _, reader := range readers {
			r.expect(reader, "GET "+key, test.want)
		}
		writer.Close()
	}
}

func TestReadPipelinedBehindAWriteSeesIt(t *testing.T) {
	t.Parallel()
	r := start(t)
	c := r.client("SET k 1")
	defer r.deafen(c)()
	r.heat(c, "GET k")
	send(c, "GET k", "INCR k", "GET k", "DEL k", "GET k")
	r.expectNext(c, bulk("1"), integer(2), bulk("2"), integer(1), null)
}

func TestKeyIsNotCachedBetweenQueuedAndExec(t *testing.T) {
	t.Parallel()
	r := start(t)
	reader, writer := r.client("SET k old"), r.client()
	defer r.deafen(reader)()
	r.run(writer, "MULTI", "SET k new")
	r.offerFills(reader, "GET k", bulk("old"))
	r.run(writer, "EXEC")
	r.expect(reader, "GET k", bulk("new"))
	r.heat(reader, "GET k")
}

// offerFills makes a read hot, and returns when any fill of it has been stored.
func (r *rig) offerFills(c *redistest.Conn, read, want string) {
	r.t.Helper()
	for range 20 {
		r.expect(c, read, want)
	}
	r.heat(c, "GET behind") // fills are answered in order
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
			c := r.client("SET k old")
			release := r.deafen(c)
			r.heat(c, "GET steady")
			r.heat(c, "GET k")
			send(c, append(commands, "GET k")...)
			for range commands {
				c.Read()
			}
			r.expectNext(c, bulk("new"))
			for range 20 {
				r.expect(c, "GET k", bulk("new"))
			}
			release()
			r.heat(c, "GET steady")
			r.expect(c, "GET k", bulk("new"))
		})
	}
}

func TestWriteOfAnUnblockedCommandIsRead(t *testing.T) {
	t.Parallel()
	r := start(t)
	reader, worker := r.client(), r.client()
	defer r.deafen(reader)()
	r.heat(reader, "LLEN taken")
	send(worker, "BLMOVE jobs taken LEFT LEFT 0")
	r.awaitBlocked()
	r.offerFills(reader, "LLEN taken", integer(0))
	r.run(r.direct, "RPUSH jobs a")
	r.expectNext(worker, bulk("a"))
	r.expect(reader, "LLEN taken", integer(1))

	r.heat(reader, "LLEN taken")
	r.run(worker, "BLPOP taken 0")
	r.expect(reader, "LLEN taken", integer(0))
}

func (r *rig) awaitBlocked() {
	r.t.Helper()
	r.eventually("a client to block", func() bool {
		return strings.Contains(do(r.direct, "INFO clients"), "blocked_clients:1\r")
	})
}

func TestWriteWithoutAReplyIsRead(t *testing.T) {
	t.Parallel()
	r := start(t)
	reader, writer := r.client("SET k old"), r.client()
	defer r.deafen(reader)()

	r.heat(reader, "GET k")
	send(writer, "CLIENT REPLY OFF", "SET k off", "CLIENT REPLY ON")
	r.expectNext(writer, ok)
	r.expect(reader, "GET k", bulk("off"))

	r.heat(reader, "GET k")
	send(writer, "CLIENT REPLY SKIP", "SET k skipped", "GET k")
	r.expectNext(writer, bulk("skipped"))
	r.expect(reader, "GET k", bulk("skipped"))
}

// 1. A write of a cold key is sent, and held before Redis.
// 2. The key turns hot, and Redis still has the old value for a fill to read.
// 3. The write lands and is acknowledged.
func TestKeyThatTurnsHotUnderAWriteIsNotFilled(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.run(r.direct, "SET k old", "ACL SETUSER slow-writer on >secret ~* +@all")
	reader, writer := r.client(), r.client("AUTH slow-writer secret")
	defer r.deafen(reader)()

	release := r.relay.Hold("slow-writer", redistest.ToServer)
	send(writer, "SET k new")
	r.awaitHeld("slow-writer")
	r.offerFills(reader, "GET k", bulk("old"))
	release()
	r.expectNext(writer, ok)
	r.expect(reader, "GET k", bulk("new"))
}

// 1. Redis answers a fill with the old value, and the answer is held.
// 2. The key is written.
// 3. The answer arrives.
func TestFillOvertakenByAWriteIsDropped(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*rig, *redistest.Conn){
		"through the sidecar": func(r *rig, c *redistest.Conn) {
			r.deafen()
			r.run(c, "DEL k")
		},
		"FLUSHDB": func(r *rig, c *redistest.Conn) {
			r.deafen()
			r.run(c, "FLUSHDB")
		},
		"elsewhere": func(r *rig, _ *redistest.Conn) {
			r.run(r.direct, "DEL k")
			r.eventually("the invalidation", func() bool { return r.Stats().Invalidations > 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			c := r.client("SET k old")
			r.heat(c, "GET warm")
			release := r.holdFillOf(c, "k")
			write(r, c)
			release()
			r.heat(c, "GET behind")
			r.expect(c, "GET k", null)
		})
	}
}
