package merge

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

func frame(data []byte) (cmds []resp.Command) {
	r := resp.NewCommandReader(bytes.NewReader(data), resp.Limits{MaxArgs: 9, MaxBulk: 99, MaxInline: 999})
	for r.Fill() == nil {
		for cmd, _ := r.Next(); cmd != nil; cmd, _ = r.Next() {
			own := resp.Command{Raw: bytes.Clone(cmd.Raw), Argc: cmd.Argc}
			for _, arg := range cmd.Args {
				own.Args = append(own.Args, bytes.Clone(arg))
			}
			cmds = append(cmds, own)
		}
	}
	return cmds
}

// parse takes a line that begins with ~ as under merge: approximate.
func parse(line string) (c Command, ok bool) {
	line, approximate := strings.CutPrefix(strings.TrimSpace(line), "~")
	cmd := frame([]byte(line + "\n"))[0]
	ok = c.Parse(command.Lookup(cmd.Args), &cmd, maphash.Bytes(seed, cmd.Args[1]), approximate)
	return c, ok
}

func pipeline(text string) (cmds []Command) {
	for line := range strings.SplitSeq(text, ";") {
		cmd, ok := parse(line)
		if !ok {
			panic(line)
		}
		cmds = append(cmds, cmd)
	}
	return cmds
}

func requests(b *Batch) string {
	var lines []string
	for _, cmd := range frame(b.AppendRequests(nil)) {
		lines = append(lines, string(bytes.Join(cmd.Args, []byte(" "))))
	}
	return strings.Join(lines, "; ")
}

// trusting returns a Trust that has just seen each of lines accepted.
func trusting(text string) *Trust {
	var trust Trust
	for _, cmd := range pipeline(text) {
		var b Batch
		b.Add(new(Caller), []Command{cmd}, &trust, 0)
		trust.Learn(&b, 0, []byte(":1\r\n"))
	}
	return &trust
}

func TestWhatMergesAndWhereACallerMustStop(t *testing.T) {
	const most = "9223372036854775807"
	for _, c := range []struct {
		callers []string
		want    string
		taken   []int
	}{
		{[]string{"INCR a; INCR a", "incr a", "INCRBY a 5"}, "INCRBY a 8", []int{2, 1, 1}},
		{[]string{"INCR a"}, "INCR a", []int{1}},
		{[]string{"INCR a", "DECR a", "DECRBY a 2", "INCRBY a -3"}, "INCR a; INCRBY a -6", []int{1, 1, 1, 1}},
		{[]string{"HINCRBY a f 1", "HINCRBY a g 1", "HINCRBY a f 2", "INCR a"}, "HINCRBY a f 3; HINCRBY a g 1; INCR a", []int{1, 1, 1, 1}},
		{[]string{"HINCRBY a '' 1", "INCR a"}, "HINCRBY a  1; INCR a", []int{1, 1}},
		{[]string{"INCRBY a " + most, "INCR a"}, "INCRBY a " + most + "; INCR a", []int{1, 1}},
		{[]string{"INCRBY a " + most + "; INCRBY a " + most}, "INCRBY a " + most, []int{1}},
		{[]string{"GET a; GET a; TTL a", "GET a; TTL a"}, "GET a; TTL a", []int{3, 2}},
		{[]string{"GET a; TTL a", "TTL a; GET a"}, "GET a; TTL a; GET a", []int{2, 2}},
		{[]string{"EXISTS a; HINCRBY a f 1; HGETALL a", "EXISTS a; HINCRBY a f 1; HGETALL a"}, "EXISTS a; HINCRBY a f 2; HGETALL a", []int{3, 3}},
		{[]string{"INCR a; GET a; INCR a", "INCR a; SET a 1"}, "INCRBY a 2; GET a", []int{2, 1}},
		{[]string{"INCR unproven; INCR unproven; GET a", "INCR unproven"}, "INCR unproven; INCR unproven; GET a; INCR unproven", []int{3, 1}},
	} {
		var b Batch
		var taken []int
		trust := trusting("INCR a; DECR a; DECRBY a 1")
		for caller, text := range c.callers {
			taken = append(taken, b.Add(&Caller{Number: caller}, pipeline(text), trust, 1))
		}
		if got := requests(&b); got != c.want || !slices.Equal(taken, c.taken) {
			t.Errorf("%q\n sends %q taking %v\n want  %q taking %v", c.callers, got, taken, c.want, c.taken)
		}
	}
}

func TestWhatRedisWouldRefuseOrCannotRepeatIsNotMerged(t *testing.T) {
	for _, line := range []string{
		"INCR a b", "INCRBY a", "INCRBY a +1", "INCRBY a 1.0", "HINCRBY a 1", "DECRBY a -9223372036854775808",
		"INCRBYFLOAT a 1", "ZINCRBY a 1 m", "PFADD a x y", "SRANDMEMBER a",
		"SET a 1 NX", "SET a 1 GET", "SET a 1 EX 1 XX", "EXPIRE a 0", "PEXPIRE a -1", "EXPIRE a x", "EXPIREAT a 1", "GETEX a PXAT 1",
		"~ZINCRBY a inf m", "~INCRBYFLOAT a 1e400", "~PFADD a",
	} {
		if _, ok := parse(line); ok {
			t.Errorf("%s can be merged", line)
		}
	}
}

func TestTrustInACommandsNameMustBeRenewed(t *testing.T) {
	sends := func(trust *Trust, now time.Duration, reply string) string {
		var b Batch
		b.Add(new(Caller), pipeline("INCR a; INCR a; INCR a"), trust, now)
		trust.Learn(&b, 0, []byte(reply))
		return requests(&b)
	}
	const summed, renewed, singly = "INCRBY a 3", "INCR a; INCRBY a 2", "INCR a; INCR a; INCR a"
	const ok, refused = ":1\r\n", "-NOPERM\r\n"
	trust := new(Trust)
	for _, step := range []struct {
		ms          time.Duration
		want, reply string
	}{
		{0, singly, ok}, {49, summed, ok}, {50, renewed, ok}, {100, renewed, refused}, {101, singly, ok},
		{102, summed, refused}, {1101, singly, ok}, {1102, summed, ok}, {1201, singly, ok},
	} {
		if got := sends(trust, step.ms*time.Millisecond, step.reply); got != step.want {
			t.Fatalf("at %d ms: sends %q, want %q", step.ms, got, step.want)
		}
	}
	trust.Forget(1202 * time.Millisecond)
	if got := sends(trust, 1203*time.Millisecond, ok); got != singly {
		t.Fatalf("after Forget: sends %q", got)
	}
}

// counters is Redis's integer commands.
type counters map[string]int64

func (c counters) run(request []byte) []byte {
	args := frame(request)[0].Args
	name, key, delta := string(args[0]), string(args[1]), int64(1)
	if name == "GET" {
		return redcon.AppendInt(nil, c[key])
	}
	if len(args) == 3 {
		delta, _ = strconv.ParseInt(string(args[2]), 10, 64)
	}
	if strings.HasPrefix(name, "DECR") {
		delta = -delta
	}
	if sum := c[key] + delta; sum < c[key] != (delta < 0) {
		return []byte("-ERR overflow\r\n")
	}
	c[key] += delta
	return redcon.AppendInt(nil, c[key])
}

// witness checks each reply against running the caller's next command by itself.
// So the order in which replies come out is one in which the commands could have run.
type witness struct {
	t       *testing.T
	serial  counters
	pending [][]Command
	resent  []resent
}

type resent struct {
	caller  int
	request []byte
}

func (w *witness) Reply(caller int, reply []byte) {
	next := w.pending[caller][0]
	w.pending[caller] = w.pending[caller][1:]
	if want := w.serial.run(next.Raw); !bytes.Equal(reply, want) {
		w.t.Fatalf("%q of caller %d got %q, want %q", next.Raw, caller, reply, want)
	}
}

func (w *witness) Resend(caller int, request []byte) {
	w.resent = append(w.resent, resent{caller, bytes.Clone(request)})
}

func TestEveryCallerGetsWhatRedisWouldHaveAnswered(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	forms := []string{"GET %s", "INCR %s", "INCR %s", "INCR %s", "DECR %s", "INCRBY %s 3", "DECRBY %s 0", "INCRBY %s -2", "INCRBY %s 9223372036854775800"}
	var b Batch
	saved, refused := 0, 0
	for range 1000 {
		start := []int64{0, math.MaxInt64 - 4, math.MinInt64 + 2}[random.IntN(3)]
		redis := counters{"a": start, "b": start}
		w := &witness{t: t, serial: counters{"a": start, "b": start}, pending: make([][]Command, 5)}
		for caller := range w.pending {
			for range random.IntN(4) {
				line := fmt.Sprintf(forms[random.IntN(len(forms))], []string{"a", "a", "b"}[random.IntN(3)])
				w.pending[caller] = append(w.pending[caller], slices.Repeat(pipeline(line), 1+random.IntN(2))...)
			}
		}
		trust := trusting("INCR a; DECR a; INCR b")
		for slices.ContainsFunc(w.pending, func(cmds []Command) bool { return len(cmds) > 0 }) {
			b.Reset()
			for caller, cmds := range w.pending {
				if len(cmds) > 0 {
					b.Add(&Caller{Number: caller}, cmds, trust, 1)
				}
			}
			for i, request := range frame(b.AppendRequests(nil)) {
				if n := b.Settle(i, redis.run(request.Raw), w); n < 0 {
					refused++
				} else {
					saved += n
				}
			}
			for _, r := range w.resent {
				w.Reply(r.caller, redis.run(r.request))
			}
			w.resent = nil
		}
		if redis["a"] != w.serial["a"] || redis["b"] != w.serial["b"] {
			t.Fatalf("Redis has %v, want %v", redis, w.serial)
		}
	}
	if saved < 1000 || refused < 100 {
		t.Fatalf("only %d commands saved and %d sums refused", saved, refused)
	}
}
