package command

import (
	"bytes"
	"strings"
	"testing"
)

// split makes arguments of the words in line. A pair of quotes is an empty one.
func split(line string) [][]byte {
	args := bytes.Fields([]byte(line))
	for i, arg := range args {
		if string(arg) == `""` {
			args[i] = arg[:0]
		}
	}
	return args
}

// specs returns every command and subcommand in x.
func specs(x *index) []*Spec {
	var all []*Spec
	for _, slot := range x.slots {
		if s := slot.spec; s != nil {
			all = append(all, s)
			if s.subcommands != nil {
				all = append(all, specs(s.subcommands)...)
			}
		}
	}
	return all
}

// words returns how a command with this name is spelled: "client reply".
func words(name string) string { return strings.ReplaceAll(name, "|", " ") }

const worstCase = Unknown | Own | Blocking | Write | Script

func TestLookupClassifies(t *testing.T) {
	for _, c := range []struct {
		line, name string
		flags      Flags
		effect     Effect
	}{
		{"gEt k", "get", Cacheable | Repeatable, None},
		{"TTL k", "ttl", Repeatable, None},
		{"SRANDMEMBER k", "srandmember", 0, None},
		{"TOUCH k", "touch", 0, None},
		{"SORT_RO k", "sort_ro", 0, None},
		{"PING", "ping", 0, None},
		{"PUBLISH c m", "publish", ActsAsWrite, None},
		{"KEYS *", "keys", Own, None},
		{"SET k v", "set", Write, None},
		{"BLPOP k 0", "blpop", Write | RunsWhenFull | Blocking | Own, None},
		{"EVAL s 0", "eval", Write | Script, None},
		{"EVAL_RO s 0", "eval_ro", ActsAsWrite, None},
		{"FLUSHALL", "flushall", WritesAll | Own, None},
		{"ACL setuser u", "acl|setuser", WritesAll | Own, None},
		{"ACL WHOAMI", "acl|whoami", Own, None},
		{"SELECT 1", "select", Own, Select},
		{"WAIT 1 0", "wait", Blocking | Own, Wait},
		{"SCRIPT DEBUG YES", "script|debug", Own, Takeover},
		{"POST / HTTP/1.1", "post", Own, None},

		{"CLIENT", "client", Own, None},
		{"client Reply OFF", "client|reply", Own, Reply},
		{"CLIENT SETNAME n", "client|setname", Own, None},
		{"CLIENT NO-TOUCH ON", "client|no-touch", Own, NoTouch},
		{"CLIENT NOVELTY ON", "unknown", Unknown | Own, Sticky},

		{"XREAD COUNT 1 STREAMS k 0", "xread", 0, None},
		{"XREAD COUNT 1 block 0 STREAMS k 0", "xread", Blocking | Own, None},
		{"XREAD STREAMS BLOCK 0", "xread", 0, None},
		{"XREAD COUNT 1", "xread", Blocking | Own, None}, // the rest may not be in memory
		{"XREADGROUP GROUP BLOCK c STREAMS k >", "xreadgroup", Write | RunsWhenFull, None},
		{"XREADGROUP GROUP g STREAMS BLOCK 0 STREAMS k >", "xreadgroup", Write | RunsWhenFull | Blocking | Own, None},

		{"", "unknown", worstCase, None},
		{`""`, "unknown", worstCase, None},
		{"JSON.GET k", "unknown", worstCase, None},
		{"OBJECT NOVELTY k", "unknown", worstCase, None},
		{"client|reply OFF", "unknown", worstCase, None},
		{"\u212aEYS *", "unknown", worstCase, None},  // the Kelvin sign
		{"SORT\x7fRO k", "unknown", worstCase, None}, // differs from _ in the case bit
		{strings.Repeat("GET", 100), "unknown", worstCase, None},
	} {
		s := Lookup(split(c.line))
		if s.Name != c.name || s.Flags != c.flags || s.Effect != c.effect {
			t.Errorf("%q: got %s, flags %08b, effect %d; want %s, flags %08b, effect %d",
				c.line, s.Name, s.Flags, s.Effect, c.name, c.flags, c.effect)
		}
	}
}

func TestEveryCommandIsFoundInEitherCase(t *testing.T) {
	for _, s := range specs(commands) {
		for _, line := range []string{words(s.Name), strings.ToUpper(words(s.Name))} {
			if got := Lookup(split(line)); got.Name != s.Name {
				t.Errorf("%s: found %s", line, got.Name)
			}
		}
	}
}

func TestOnlyIntegerIncrementsCanBeSummed(t *testing.T) {
	want := map[string]Increment{"incr": Incr, "decr": Decr, "incrby": IncrBy, "decrby": DecrBy, "hincrby": HIncrBy}
	for _, s := range specs(commands) {
		if s.Increment != want[s.Name] {
			t.Errorf("%s: increment %d, want %d", s.Name, s.Increment, want[s.Name])
		}
	}
}

func TestFlagsAgreeWithKeys(t *testing.T) {
	for _, s := range specs(commands) {
		for _, sp := range s.keys {
			if sp.written && !s.Flags.Has(Write) {
				t.Errorf("%s has a written key but is no Write", s.Name)
			}
		}
		if !s.Flags.Has(Repeatable) {
			continue
		}
		if s.Flags.Has(^(Cacheable | Repeatable | ActsAsWrite)) {
			t.Errorf("%s is Repeatable but has flags %08b", s.Name, s.Flags)
		}
		want := "a"
		if s.Name == "exists" || s.Name == "mget" || s.Name == "pfcount" {
			want = "a b c"
		}
		if got := keysOf(split(s.Name + " a b c")); got != want {
			t.Errorf("%s is Repeatable but has keys %q", s.Name, got)
		}
	}
}

func BenchmarkLookup(b *testing.B) {
	for _, line := range []string{"GET k", "ZREVRANGEBYSCORE k 1 0", "CLIENT SETNAME n", "JSON.GET k"} {
		args := split(line)
		b.Run(string(args[0]), func(b *testing.B) {
			for b.Loop() {
				Lookup(args)
			}
		})
	}
}

func TestOnlyACallThatChangesNothingIsNarrowedToARead(t *testing.T) {
	for line, reads := range map[string]bool{
		"BITFIELD k GET u8 0": true, "bitfield k get u8 0 GET i4 #1": true,
		"BITFIELD k GET u8 0 SET u8 0 1": false, "BITFIELD k OVERFLOW SAT INCRBY u8 0 1": false, "BITFIELD k": false,
		"GEORADIUS k 1 2 3 km WITHDIST": true, "GEORADIUSBYMEMBER k store 3 km": true,
		"GEORADIUS k 1 2 3 km STORE to": false, "GEORADIUSBYMEMBER k m 3 km ASC storedist to": false, "GEORADIUS k 1": false,
	} {
		args := split(line)
		spec := Lookup(args)
		if got := spec.Narrowed(args, len(args)); got.Flags.Has(Cacheable) != reads || got.Flags.Has(Write) == reads || got.Name != spec.Name {
			t.Errorf("%s: flags %b", line, got.Flags)
		}
		if spec.Narrowed(args, len(args)+2) != spec {
			t.Errorf("%s: narrowed although more arguments are to come", line)
		}
	}
}
