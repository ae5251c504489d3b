package command

import (
	"flag"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// describe lists keys with a ! after each written one.
func describe(keys []Key) string {
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = string(k.Name)
		if k.Written {
			names[i] += "!"
		}
	}
	return strings.Join(names, " ")
}

func findKeys(args [][]byte) []Key {
	keys, _ := Lookup(args).AppendKeys(nil, args, len(args))
	return keys
}

func keysOf(args [][]byte) string { return describe(findKeys(args)) }

// check runs a property from a fixed seed, unless -rapid.seed gives another.
func check(t *testing.T, checks string, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": checks} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = f.Value.Set(f.DefValue) })
		}
	}
	rapid.Check(t, property)
}

type keyCase struct{ line, keys string }

func keyCases() []keyCase {
	return []keyCase{
		{"PING a", ""},
		{"GET a", "a"},
		{"SET a v", "a!"},
		{"MSET a v b v", "a! b!"},
		{"MSETEX 2 a v b v EX 1", "a! b!"},
		{"COPY a b DB 1", "a b!"},
		{"BITOP AND a b c", "a! b c"},
		{"BLPOP a b 0", "a! b!"},
		{"LMPOP 2 a b LEFT", "a! b!"},
		{"ZUNIONSTORE a 2 b c WEIGHTS 1 2", "a! b c"},
		{"EVAL s 2 a b arg", "a! b!"},
		{"EVAL_RO s 1 a arg", "a"},
		{"XGROUP CREATE a g $", "a!"},
		{"SPUBLISH channel m", ""},
		{"JSON.SET a $ 1", ""},
		{"CLIENT NOVELTY a", ""},

		{"SORT a", "a"},
		{"SORT a LIMIT 0 1 store b ALPHA STORE c", "a b! c!"},
		{"SORT a BY STORE GET STORE STORE b", "a b!"},
		{"SORT a STORE BY STORE b", "a BY! b!"},
		{"SORT a STORE\x00x b", "a b!"},
		{"GEORADIUS a 0 0 1 km STORE b STOREDIST c STORE d", "a b! c! d!"},
		{"GEORADIUSBYMEMBER a STORE 1 km STORE STORE ASC", "a STORE!"},
		{"MIGRATE h 1 a 0 0 REPLACE", "a!"},
		{`MIGRATE h 1 "" 0 0`, "!"},
		{`MIGRATE h 1 "" 0 0 COPY KEYS a KEYS b`, "a! KEYS! b!"},
		{`MIGRATE h 1 "" 0 0 AUTH KEYS AUTH2 KEYS KEYS KEYS a`, "a!"},
		{"XREAD COUNT 1 BLOCK 0 STREAMS a STREAMS 0 0", "a STREAMS"},
		{"XREADGROUP GROUP STREAMS STREAMS NOACK STREAMS a b > >", "a! b!"},
		{"XREADGROUP COUNT 1 GROUP g STREAMS STREAMS a >", "a!"},
		{"STRALGO LCS LEN KEYS a b", "a b"},
		{"STRALGO LCS STRINGS KEYS a LEN", ""},

		// Redis refuses these.
		{"GET", ""},
		{"BLPOP a", ""},
		{"SORT a STORE", "a"},
		{"EVAL s 2 a", ""},
		{"EVAL s -1 a", ""},
		{"EVAL s x a", ""},
		{"EVAL s 18446744073709551617 a", ""},
		{"XREADGROUP GROUP g", ""},
	}
}

func TestAppendKeysFindsKeysAndTellsWhichAreWritten(t *testing.T) {
	for _, c := range keyCases() {
		args := split(c.line)
		keys, complete := Lookup(args).AppendKeys([]Key{{Name: []byte("earlier")}}, args, len(args))
		if got, want := describe(keys), strings.TrimSpace("earlier "+c.keys); got != want || !complete {
			t.Errorf("%q: got %q, complete %v; want %q", c.line, got, complete, want)
		}
	}
}

func TestAppendKeysSaysWhetherTheStartOfACommandHasAllItsKeys(t *testing.T) {
	for _, c := range []struct {
		start    string
		argc     int
		keys     string
		complete bool
	}{
		{"SET a", 3, "a!", true},
		{"SET", 3, "", false},
		{"MSET a v b", 5, "a! b!", true},
		{"MSET a", 5, "a!", false},
		{"BLPOP a b", 4, "a! b!", true},
		{"EVAL", 3, "", false},
		{"EVAL s 1 a", 9, "a!", true},
		{"EVAL s 2 a", 9, "a!", false},
		{"SORT a BY", 6, "a", false},
		{"XREADGROUP GROUP g c STREAMS a", 7, "a!", true},
		{"XREADGROUP GROUP g", 7, "", false},
		{"PUBLISH channel", 3, "", true},
		{"JSON.SET a $", 4, "", true},
	} {
		args := split(c.start)
		keys, complete := Lookup(args).AppendKeys(nil, args, c.argc)
		if got := describe(keys); got != c.keys || complete != c.complete {
			t.Errorf("%q of %d: got %q, %v; want %q, %v", c.start, c.argc, got, complete, c.keys, c.complete)
		}
	}
}

func TestAppendKeysCopesWithAnyArguments(t *testing.T) {
	var names, awkward []string
	for _, s := range specs(commands) {
		names = append(names, words(s.Name))
		if slices.ContainsFunc(s.keys, func(sp span) bool { return sp.kind != single }) {
			awkward = append(awkward, words(s.Name))
		}
	}
	name := rapid.OneOf(rapid.SampledFrom(names), rapid.SampledFrom(awkward))
	arg := rapid.OneOf(
		rapid.SampledFrom(split(`0 1 2 3 -1 2147483648 999999999999999999 9223372036854775807 ""`)),
		rapid.SampledFrom(split("STORE STOREDIST BY GET KEYS AUTH AUTH2 STREAMS GROUP BLOCK STRINGS")),
		rapid.SliceOfN(rapid.Byte(), 0, 8),
	)

	check(t, "10000", func(t *rapid.T) {
		args := append(split(name.Draw(t, "name")), rapid.SliceOfN(arg, 0, 12).Draw(t, "args")...)
		s, start := Lookup(args), args[:rapid.IntRange(0, len(args)).Draw(t, "in memory")]
		for _, argc := range []int{math.MinInt, 0, math.MaxInt} {
			s.AppendKeys(nil, start, argc)
		}

		all, complete := s.AppendKeys(nil, args, len(args))
		if !complete {
			t.Fatal("a whole command is not complete")
		}
		some, complete := s.AppendKeys(nil, start, len(args))
		if complete && describe(some) != describe(all) {
			t.Fatalf("keys %q are called complete, but the whole command has %q", describe(some), describe(all))
		}
	})
}

func BenchmarkAppendKeys(b *testing.B) {
	for _, line := range []string{"GET a", "MSET a v b v c v"} {
		args := split(line)
		s, room := Lookup(args), make([]Key, 0, 8)
		b.Run(s.Name, func(b *testing.B) {
			for b.Loop() {
				s.AppendKeys(room, args, len(args))
			}
		})
	}
}
