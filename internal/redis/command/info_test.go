package command

import (
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/redis/resp"
)

const moduleWrite = Own | Blocking | Write | Script

// info returns a reply to COMMAND INFO as Redis 6.2 writes it.
func info(name, flags string, first, last, step int) string {
	list := fmt.Sprintf("*%d\r\n", len(strings.Fields(flags)))
	for flag := range strings.FieldsSeq(flags) {
		list += "+" + flag + "\r\n"
	}
	return fmt.Sprintf("*1\r\n*7\r\n$%d\r\n%s\r\n:-1\r\n%s:%d\r\n:%d\r\n:%d\r\n*0\r\n", len(name), name, list, first, last, step)
}

func keysBy(s *Spec, args [][]byte) []Key {
	keys, _ := s.AppendKeys(nil, args, len(args))
	return keys
}

func TestFromInfoDescribesAModuleCommand(t *testing.T) {
	for _, c := range []struct {
		reply, name, keys string
		flags             Flags
	}{
		{info("BF.EXISTS", "readonly module fast", 1, 1, 1), "bf.exists", "a", Cacheable | Repeatable},
		{info("bf.exists", "write", 1, 1, 1), "bf.exists", "a!", moduleWrite},
		{info("json.get", "readonly", 1, 2, 1), "json.get", "a b", Own},
		{info("ts.get", "readonly", 1, 1, 1), "ts.get", "a", Own},
		{info("ts.wait", "readonly blocking", 1, 1, 0), "ts.wait", "a", Own | Blocking},
		{info("json.mget", "readonly", 1, -2, 1), "json.mget", "a b c d e", Own},
		{info("json.mset", "write", 1, -1, 3), "json.mset", "a! d!", moduleWrite},
		{info("m.pairs", "write", 1, -3, 2), "m.pairs", "a! c!", moduleWrite},
		{info("m.some", "write", 2, 5, 2), "m.some", "b! d!", moduleWrite},
		{info("m.far", "write", 5, lastPosition, 1), "m.far", "e! f!", moduleWrite},
		{info("m.moves", "movablekeys", 1, 1, 1), "m.moves", "a!", moduleWrite},
		{info("ft.create", "", 0, 0, 0), "ft.create", "", moduleWrite},

		{info("GET", "readonly", 1, 1, 1), "other:get", "a", Own},
		{info("client|reply", "", 0, 0, 0), "other:client|reply", "", moduleWrite},
		{info("unknown", "", 0, 0, 0), "other:unknown", "", moduleWrite},
		{info("a b\r\n\xff", "", 0, 0, 0), "a?b???", "", moduleWrite},
		{info(strings.Repeat("x", 999), "", 0, 0, 0), strings.Repeat("x", longestName), "", moduleWrite},
	} {
		s, args := FromInfo([]byte(c.reply)), split("name a b c d e f")
		if s == nil {
			t.Errorf("%q: no Spec", c.reply)
			continue
		}
		if keys := describe(keysBy(s, args)); s.Name != c.name || s.Flags != c.flags || keys != c.keys {
			t.Errorf("got %s, flags %08b, keys %q; want %s, flags %08b, keys %q", s.Name, s.Flags, keys, c.name, c.flags, c.keys)
		}
		if got := s.HandOver(args, len(args)); (got == OnAnyReply) != s.Flags.Has(Write) || got != OnAnyReply && got != NoHandOver {
			t.Errorf("%s: hand-over %d", s.Name, got)
		}
	}
}

func TestFromInfoRefusesWhatDescribesNoCommand(t *testing.T) {
	good := info("m.x", "write", 1, 1, 1)
	replies := []string{
		"-NOPERM no\r\n", "*0\r\n", "*1\r\n$-1\r\n", "*1\r\n*-1\r\n", "*1\r\n_\r\n", "*1\r\n*1\r\n+m.x\r\n",
		info("", "", 1, 1, 1), info("m.x", "", -1, 1, 1), info("m.x", "", 2, 1, 1), info("m.x", "", 1, -1, 0),
		info("m.x", "", 1, math.MaxInt32, 1), strings.Replace(good, "*1\r\n+write", ":1", 1),
	}
	for n := range len(good) {
		replies = append(replies, good[:n])
	}
	for _, reply := range replies {
		if s := FromInfo([]byte(reply)); s != nil {
			t.Errorf("%q: got %+v", reply, s)
		}
	}
}

// rawInfo returns a function that asks the server about a command in one protocol.
func (o *oracle) rawInfo(protocol int) func(name string) []byte {
	conn, err := net.Dial("unix", o.Socket)
	if err != nil {
		o.t.Fatal(err)
	}
	o.t.Cleanup(func() { conn.Close() })
	replies := resp.NewReplyReader(conn)
	ask := func(line string) []byte {
		fmt.Fprintf(conn, "%s\r\n", line)
		reply, err := replies.Read()
		if err != nil {
			o.t.Fatal(err)
		}
		return reply
	}
	ask(fmt.Sprint("HELLO ", protocol))
	return func(name string) []byte { return ask("COMMAND INFO " + name) }
}

func TestFromInfoFindsTheKeysThatTheServerFinds(t *testing.T) {
	o := startOracle(t)
	names := strings.Fields("get mget mset blpop rename bitop ping")
	if o.AtLeast(7, 0) { // which has key specs
		names = append(names, strings.Fields("eval eval_ro zunionstore sintercard blmpop")...)
	}
	for _, entry := range o.list("COMMAND") {
		if l := parseListing(entry.([]any)); l.is("module") && !l.is("movablekeys") {
			names = append(names, l.name)
		}
	}
	for _, protocol := range []int{2, 3} {
		ask := o.rawInfo(protocol)
		if s := FromInfo(ask("no.such")); s != nil {
			t.Errorf("a missing command is %+v", s)
		}
		// Its destination follows a keyword, so only the first key is known.
		if got := describe(keysBy(FromInfo(ask("georadius")), split("GEORADIUS a 0 0 1 km STORE b"))); got != "a!" {
			t.Errorf("GEORADIUS has keys %q", got)
		}
		for _, name := range names {
			l, s := parseListing(o.list("COMMAND INFO " + name)[0].([]any)), FromInfo(ask(name))
			if s == nil || s.Flags.Has(Write) == l.is("readonly") {
				t.Fatalf("%s in RESP%d is %+v", name, protocol, s)
			}
			for _, args := range calls(l) {
				want, accepted := o.keys(args)
				if got := keysBy(s, args); accepted && len(want) > 0 && sorted(got) != sorted(mark(want, !l.is("readonly"))) {
					t.Errorf("%s in RESP%d: got %q, the server %q", args, protocol, describe(got), describe(want))
				}
			}
		}
	}
}

func FuzzFromInfo(f *testing.F) {
	f.Add([]byte(info("json.mset", "write module", 1, -1, 3)))
	f.Add([]byte(info("GET", "readonly", 1, 4, 2)))
	for _, find := range []string{
		"range\r\n+spec\r\n%3\r\n+lastkey\r\n:-1\r\n+keystep\r\n:1\r\n+limit\r\n:0\r\n",
		"keynum\r\n+spec\r\n%3\r\n+keynumidx\r\n:0\r\n+firstkey\r\n:1\r\n+keystep\r\n:1\r\n",
	} {
		f.Add([]byte("*1\r\n*9\r\n+m.x\r\n:-1\r\n~1\r\n+movablekeys\r\n:0\r\n:0\r\n:0\r\n~0\r\n~0\r\n~1\r\n%3\r\n+flags\r\n~0\r\n" +
			"+begin_search\r\n%2\r\n+type\r\n+index\r\n+spec\r\n%1\r\n+index\r\n:1\r\n+find_keys\r\n%2\r\n+type\r\n+" + find))
	}
	safe, table, args := regexp.MustCompile(`^[!-@\[-~]{1,70}$`), append(specs(commands), commands.missing), split("name 2 1 c d e")
	f.Fuzz(func(t *testing.T, reply []byte) {
		s := FromInfo(reply)
		if s == nil {
			return
		}
		if !safe.MatchString(s.Name) || slices.ContainsFunc(table, func(known *Spec) bool { return known.Name == s.Name }) {
			t.Errorf("the name is %q", s.Name)
		}
		if s.Flags != moduleWrite && s.Flags&^Blocking != Own {
			t.Errorf("the flags are %08b", s.Flags)
		}
		s.AppendKeys(nil, args, math.MaxInt)
		for _, k := range keysBy(s, args) {
			if k.Written != s.Flags.Has(Write) || string(k.Name) == "name" {
				t.Errorf("a key is %q", describe([]Key{k}))
			}
		}
	})
}
