package persist

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// Each pipeline goes to Redis itself and, with its keys under a rule, to the sidecar.
func TestGuardsDoNotShowInReplies(t *testing.T) {
	w := onSQLite(t)
	plain := redistest.Start(t)
	s := w.start(copied(never) + sizes)
	large := strings.Repeat("x", 200_000)
	pipelines := []string{
		"SET views:1 5,APPEND views:1 0,INCRBYFLOAT views:1 1.5,INCR views:1,GETSET views:1 7,SET views:1,LPUSH views:1 a,GETDEL views:1",
		"ZADD visitors:1 1.5 a,ZINCRBY visitors:1 2 a,ZPOPMIN visitors:1,LPOP visitors:1 2,SPOP visitors:1,MSET views:1 1 other 2,RENAME views:1 views:2",
		"EVAL return{1,'a',{2}} 1 views:1,EVALSHA 0000000000000000000000000000000000000000 1 views:1,EVAL return(redis.error_reply('NO')) 1 views:1",
		"MULTI,GET other,INCR views:1,PING,HSET views:1 a b,SADD visitors:1 a,SMEMBERS visitors:1,EXEC,MULTI,PING,EXEC",
		"MULTI,INCR views:1,DISCARD,MULTI,INCR views:1,NOSUCH,EXEC,EXEC,MULTI,MULTI,INCR views:1,EXEC,GET views:1",
		"WATCH views:1,INCR views:1,MULTI,INCR views:1,EXEC,WATCH views:1,MULTI,INCR views:1,EXEC",
		"SET other " + large + ",MULTI,GET other,SET views:1 " + large + ",GET other,INCR views:2,GET views:1,EXEC,APPEND views:1 " + large,
		"CLIENT TRACKING ON OPTIN,INCR views:1,SET views:1 4 GET,MULTI,INCR views:1,EXEC,RPUSH visitors:1 a,BLPOP visitors:1 1",
		"INCR views:1,WAIT 0 0,INCR views:1,SET views:1 1 NX",
		"MULTI,INCR views:1,RESET,MULTI,INCR views:1,EXEC",
	}
	for _, protocol := range []string{"2", "3"} {
		for _, pipeline := range pipelines {
			var replies [2][]string
			for i, addr := range []string{plain.Addr, s.Addr} {
				c := redistest.Dial(t, addr)
				c.RunPipeline("HELLO "+protocol, "DEL views:1 views:2 visitors:1 other")
				var raw strings.Builder
				for command := range strings.SplitSeq(strings.ReplaceAll(pipeline, "{1,'a',{2}}", "{1;'a';{2}}"), ",") {
					raw.WriteString(redistest.Encode(strings.Fields(command)...))
					replies[i] = append(replies[i], "")
				}
				c.SendRaw(raw.String())
				for n := range replies[i] {
					replies[i][n] = c.Read()
				}
				c.Close()
			}
			if !slices.Equal(replies[0], replies[1]) {
				t.Errorf("RESP%s, %.200s:\nRedis    %.100q\nheatsink %.100q", protocol, pipeline, replies[0], replies[1])
			}
		}
	}
}

func TestACommandThatWouldShowTheGuardsFailsItsTransaction(t *testing.T) {
	w := onSQLite(t)
	c := w.start(views(never)).Dial()
	c.RunPipeline("MULTI", "INCR views:1")
	if got := c.Do("SUBSCRIBE", "news") + c.Do("EXEC"); !strings.HasPrefix(got, "-ERR heatsink") || !strings.Contains(got, "-EXECABORT") {
		t.Errorf("got %q", got)
	}
	c.Expect("INCR views:1", ":201\r\n")
}

func TestAWriteAfterTheScriptsAreFlushedIsRecorded(t *testing.T) {
	w := onSQLite(t)
	s := w.start(added(never))
	for _, path := range paths {
		w.Ask("SCRIPT FLUSH")
		s.Dial().RunPipeline(append(withKey(path, "views:1"), "DEL views:1")...)
	}
	s.Stop()
	w.expectColumn("views", 1, 200+len(paths))
}

func TestAUserWhoMayNotRunGuardsIsPersistedToo(t *testing.T) {
	t.Parallel()
	for _, rights := range []string{"~views:* ~likes:* +@all", "~* +@all -evalsha"} {
		t.Run(rights, func(t *testing.T) {
			w := onSQLite(t)
			w.Ask("ACL SETUSER app on >pw " + rights)
			s := w.start(views(never) + strings.ReplaceAll(added(never), "views", "likes"))
			for _, path := range paths {
				for _, key := range []string{"views:1", "likes:1"} {
					s.Dial().RunPipeline(slices.Concat([]string{"AUTH app pw"}, withKey(path, key), []string{"DEL " + key})...)
				}
			}
			s.Dial().RunPipeline("AUTH app pw", "DECRBY views:2 199", "SET views:3 5", "GET views:4", "SET views:4 1")
			s.AwaitEvent("persist", "not recorded in one step")
			s.Stop()
			for id, want := range map[int]int{1: 200 + len(paths), 2: 1, 3: 5, 4: 1} {
				w.expectColumn("views", id, want)
			}
			w.expectColumn("likes", 1, len(paths))
		})
	}
}

func TestAGuardDoesNotKeepAKeyAlive(t *testing.T) {
	w := onSQLite(t)
	s := w.start(added(never))
	c, sent := s.Dial(), 1
	c.RunPipeline("MULTI", "INCR views:1", "PEXPIRE views:1 200", "EXEC")
	w.await("the key expires, and starts again", func() bool {
		sent++
		return c.RunPipeline("MULTI", "INCR views:1", "EXEC") == "*1\r\n:1\r\n"
	})
	s.Stop()
	w.expectColumn("views", 1, 200+sent)
}

func TestARecordWithNothingToWriteExpiresAfterItsKey(t *testing.T) {
	w := onSQLite(t)
	s := w.start(strings.Replace(views(soon), "args: [id]}", "args: [id], ttl: 1h}", 1))
	s.Dial().RunPipeline("INCR views:1", "INCR views:2", "DEL views:2", "GET views:3", "EXPIRE views:3 7200")
	w.awaitWritten(s)
	for id, most := range map[int]int{1: 3660, 2: 60, 3: 7260} {
		record := strings.Fields(w.Ask(fmt.Sprint("KEYS heatsink:change:v1:*:views:", id)))[2]
		if ttl := redistest.Number(t, w.Ask("TTL "+record)); ttl > most || ttl < most-50 {
			t.Errorf("%s has %d s to live, want %d", record, ttl, most)
		}
	}
}
