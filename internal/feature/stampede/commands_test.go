package stampede

import (
	"bytes"
	"strings"
	"testing"

	"heatsink/internal/redis/command"
	"heatsink/internal/testutil/redistest"
)

func split(text string) [][]byte { return bytes.Fields([]byte(text)) }

func TestAMissIsWordedAsRedisWordsIt(t *testing.T) {
	t.Parallel()
	c := redistest.Dial(t, redistest.Start(t).Addr)
	c.Do("SET", "string", "_")
	c.Do("HSET", "hash", "b", "")
	for _, protocol := range []string{"2", "3"} {
		c.Do("HELLO", protocol)
		for _, text := range []string{
			"GET string", "MGET string", "EXISTS string", "HGET hash b", "HMGET hash a b c", "HGETALL hash", "HVALS hash", "HEXISTS hash b",
		} {
			args := strings.Fields(text)
			rd, ok := describeRead(command.Lookup(split(text)), len(args))
			if value := c.Do(args...); !ok || rd.isMiss([]byte(value)) {
				t.Errorf("%s: known is %v, or %q passes for a miss", text, ok, value)
			}
			args[1] = "missing"
			want := c.Do(args...)
			if got := rd.appendMiss(nil, protocol == "3"); string(got) != want || !rd.isMiss(got) || rd.isMiss([]byte("-NOPERM\r\n")) {
				t.Errorf("%s in RESP%s: got %q, want %q", text, protocol, got, want)
			}
		}
	}
}

func TestOtherReadsAreLeftAlone(t *testing.T) {
	for _, text := range []string{"GET", "GET a b", "MGET a b", "HGET a", "HMGET a", "TTL a", "GETEX a", "EVAL_RO s 1 a"} {
		if _, ok := describeRead(command.Lookup(split(text)), len(split(text))); ok {
			t.Errorf("%s passes for a read of one value", text)
		}
	}
}

func TestOnlyARelativeTTLIsFound(t *testing.T) {
	for text, want := range map[string]int{
		"SET k v EX 5": 4, "set k v nx get px 5": 6, "SET k EX PX 5": 4, "SET k v IFEQ EX PX 5": 6, "GETEX k ex 5": 3,
		"SETEX k 5 v": 2, "PSETEX k 5 v": 2, "EXPIRE k 5 NX": 2, "PEXPIRE k 5": 2,
		"SET k EX 5": 0, "SET k v EX": 0, "SET k v EXAT 5": 0, "SET k v KEEPTTL": 0, "GETEX k PERSIST": 0, "EXPIRE k": 0, "EXPIREAT k 5": 0,
	} {
		if got := ttlPosition(command.Lookup(split(text)).Name, split(text)); got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}
