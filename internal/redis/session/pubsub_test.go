package session_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

func array(words ...string) []byte { return resp.AppendCommand(nil, words...) }

func push(words ...string) []byte { return append([]byte(">"), array(words...)[1:]...) }

func confirmation(kind, channel string, count int) []byte {
	return fmt.Appendf(nil, "*3%s:%d\r\n", array(kind, channel)[2:], count)
}

func TestAPushIsToldFromAReply(t *testing.T) {
	none, some := session.Subscriptions{}, session.Subscriptions{Channels: 1}
	for name, tc := range map[string]struct {
		has     session.Subscriptions
		frame   []byte
		resp3   bool
		next    command.Effect
		push    bool
		confirm command.Effect
	}{
		"a list that reads like a message": {has: none, frame: array("message", "c", "m")},
		"the same in RESP3":                {has: some, frame: array("message", "c", "m"), resp3: true},
		"a message":                        {has: some, frame: array("message", "c", "m"), push: true},
		"an invalidation":                  {has: none, frame: push("invalidate", "k"), resp3: true, push: true},
		"a subscriber's PING":              {has: some, frame: array("pong", "")},
		"an error":                         {has: some, frame: []byte("-ERR\r\n"), next: command.Subscribe},
		"the first confirmation": {
			has: none, frame: confirmation("psubscribe", "c", 1), next: command.PSubscribe, push: true, confirm: command.PSubscribe,
		},
	} {
		if isPush, confirm := tc.has.Classify(tc.frame, tc.resp3, tc.next); isPush != tc.push || confirm != tc.confirm {
			t.Errorf("%s: got %t and %d, want %t and %d", name, isPush, confirm, tc.push, tc.confirm)
		}
	}
}

// Each byte of script is one confirmation. Redis counts channels and patterns together, and shard channels apart.
func FuzzConfirmationsKeepTheCounts(f *testing.F) {
	f.Add([]byte{0, 1, 2, 1, 3, 4, 5, 4, 3}, "news:7\r\n")
	f.Fuzz(func(t *testing.T, script []byte, channel string) {
		kinds := []string{"subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe", "sunsubscribe"}
		var got session.Subscriptions
		var counts [3]int
		for _, step := range script {
			kind, change := step%3, 1-2*int(step%6/3)
			counts[kind] = max(counts[kind]+change, 0)
			told := counts[0] + counts[1]
			if kind == 2 {
				told = counts[2]
			}
			frame := confirmation(kinds[step%6], channel, told)
			_, confirm := got.Classify(frame, false, command.Subscribe)
			left := got.Confirm(confirm, frame)
			if want := (session.Subscriptions{Channels: counts[0], Patterns: counts[1], Shards: counts[2]}); got != want || left != counts[kind] {
				t.Fatalf("after %q: got %+v and %d, want %+v", frame, got, left, want)
			}
		}
	})
}

func FuzzOnlyTheChannelDecidesWhatIsPublished(f *testing.F) {
	f.Add("*", "news", "__keyspace@0__:k")
	f.Add("__keyspace@*", "news", "m")
	f.Add("a\r\nb*", "__keyevent@0__:del", "k")
	f.Fuzz(func(t *testing.T, pattern, channel, message string) {
		want := !session.MayBeKeyspace([]byte(channel), false)
		if session.IsPublished(array("message", channel, message)) != want || session.IsPublished(push("pmessage", pattern, channel, message)) != want {
			t.Errorf("published is %t", !want)
		}
		if session.IsPublished(push("smessage", channel, message)) {
			t.Error("a shard's message counts as on every node")
		}
	})
}

func TestWhichChannelsMayHaveKeyspaceNotifications(t *testing.T) {
	for name, want := range map[string][2]bool{ // as a channel, and as a pattern
		"__keyspace@0__:k": {true, true}, "*": {false, true}, "__key[se]*": {false, true}, "news*": {}, "__key": {},
	} {
		if got := [2]bool{session.MayBeKeyspace([]byte(name), false), session.MayBeKeyspace([]byte(name), true)}; got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

// A long frame is judged by its first piece, which may end anywhere.
func FuzzAnyStartOfAFrameCanBeJudged(f *testing.F) {
	whole := push("pmessage", "*", "news", "m")
	for end := range whole {
		f.Add(whole[:end+1])
	}
	f.Add(confirmation("subscribe", "c", 1))
	f.Fuzz(func(t *testing.T, start []byte) {
		if len(start) == 0 {
			return
		}
		has := session.Subscriptions{Channels: 1}
		isPush, confirm := has.Classify(start, false, command.None)
		if !isPush && confirm != command.None || isPush && start[0] != '*' && start[0] != '>' {
			t.Errorf("got %t and %d", isPush, confirm)
		}
		has.Confirm(confirm, start)
		session.IsPublished(start)
		if first := resp.First(start); !bytes.HasPrefix(start, first) || !bytes.Equal(resp.First(first), first) {
			t.Errorf("the first reply is %q", first)
		}
	})
}

func FuzzACommandIsFoundAndTakenApartAgain(f *testing.F) {
	f.Add("SET k \r\n$1\r\n ", []byte("*1\r\n"))
	f.Fuzz(func(t *testing.T, text string, next []byte) {
		words := strings.Split(text, " ")
		raw := array(words...)
		if got := resp.Args(raw); !slices.EqualFunc(got, words, func(arg []byte, word string) bool { return string(arg) == word }) {
			t.Errorf("the arguments are %q", got)
		}
		if got := resp.First(slices.Concat(raw, next)); !bytes.Equal(got, raw) || resp.First(raw[:len(raw)-1]) != nil {
			t.Errorf("the first frame is %q, or one was found without its end", got)
		}
	})
}
