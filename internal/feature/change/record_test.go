package change

import (
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/testutil/redistest"
)

// recorded is a persisted key named k, whose guards a test runs in the order that it chooses.
type recorded struct {
	Key
	t *testing.T
	c *redistest.Conn
}

func newRecorded(t *testing.T, arg rules.Arg, load *rules.Load) recorded {
	t.Parallel()
	pattern, err := rules.NewPattern("k", rules.Plain)
	if err != nil {
		t.Fatal(err)
	}
	policy := &rules.Policy{Pattern: pattern, Load: load, Persist: &rules.Persist{Args: []rules.Arg{arg}, Every: time.Hour}}
	return recorded{Of(dbkey.Key{Name: "k"}, policy), t, redistest.Dial(t, redistest.Start(t).Addr)}
}

// share runs writes, such as "rise INCR k", as if several clients had sent them at once.
// It returns the reply to the last.
func (r recorded) share(texts ...string) string {
	var writes []*write
	for _, text := range texts {
		words := strings.Fields(text)
		writes = append(writes, &write{commands: [][]string{words[1:]}, targets: []target{{r.Key, kind(words[0])}}})
	}
	commands, places := guarded(writes)
	replies := make([]string, len(commands))
	for i, command := range commands {
		if replies[i] = r.c.Do(command...); replies[i][0] == '-' {
			r.t.Fatal(replies[i])
		}
	}
	return replies[places[len(places)-1]]
}

func (r recorded) step(step string, k kind) { r.c.Do(target{r.Key, k}.guard(step, true)...) }

func (r recorded) take(a Ask) Taken {
	_, reply := redcon.ReadNextRESP([]byte(r.c.Do(r.Take(a).Eval()...)))
	return ParseTaken(Parts(r.Policy), reply)
}

func (r recorded) expectChange(want string) {
	r.t.Helper()
	if got := r.take(Ask{All: true}).Steps[Parts(r.Policy)[0]].By; got != want {
		r.t.Errorf("it has changed by %q, want %s", got, want)
	}
}

func TestAWriteJustAfterAnotherClientsDeletionStartsFromTheLoadedValue(t *testing.T) {
	r := newRecorded(t, rules.Arg{Kind: rules.ArgField, Name: "views"}, &rules.Load{})
	for _, deletion := range []string{"delete DEL k", "other HDEL k views", "script EVAL return(redis.call('DEL',KEYS[1])) 1 k"} {
		r.c.Do("FLUSHALL")
		r.c.Do("HSET", "k", "views", "200")
		if got := r.share(deletion, "rise HINCRBY k views 1"); got != ":201\r\n" {
			t.Errorf("after %s: got %q", deletion, got)
		}
		if r.share(deletion, "set HSET k title x"); r.c.Do("EXISTS", "k") != ":0\r\n" {
			t.Errorf("after %s: a hash without its loaded fields is left", deletion)
		}
		r.expectChange("1")
	}
}

var members = rules.Arg{Kind: rules.ArgCount, Delta: true}

// Each pop is by a client that has been blocked for long, and the next push comes before its "done".
func TestMembersThatWaitingClientsTookAreCountedThoughAnotherWriteComesFirst(t *testing.T) {
	r := newRecorded(t, members, nil)
	r.share("rise RPUSH k a")
	r.c.Do("LPOP", "k")
	r.share("rise RPUSH k a b c")
	r.c.Do("LPOP", "k", "2")
	r.share("rise RPUSH k d")
	for range 3 {
		r.step("done", changes)
	}
	r.expectChange("2")
}

func TestAListThatHasExpiredOrBeenDeletedWasNotEmptiedByThePopThatFollows(t *testing.T) {
	r := newRecorded(t, members, nil)
	pop := func() {
		r.step("announce", changes)
		r.step("done", changes)
	}
	r.share("rise RPUSH k a b", "delete DEL k")
	pop()
	r.share("rise RPUSH k a b", "delete PEXPIRE k 300")
	redistest.Eventually(t, "it expires", func() bool { return r.c.Do("EXISTS", "k") == ":0\r\n" })
	pop()
	r.share("rise RPUSH k a b")
	r.step("announce", deletes)
	r.c.Do("DEL", "k")
	r.step("done", deletes)
	pop()
	r.share("rise RPUSH k a b")
	r.c.Do("DEL", "k")
	time.Sleep(2100 * time.Millisecond) // for longer than a pop takes to be told of
	pop()
	r.expectChange("8")
}
