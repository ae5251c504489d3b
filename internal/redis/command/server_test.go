package command

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"heatsink/internal/testutil/redistest"
)

// An oracle is the server under test, asked about its commands.
type oracle struct {
	*redistest.Server
	t      *testing.T
	client *redis.Client
}

func startOracle(t *testing.T, args ...string) *oracle {
	s := redistest.Start(t, args...)
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: s.Socket, Protocol: 2})
	t.Cleanup(func() { client.Close() })
	return &oracle{s, t, client}
}

// do runs the words of prefix, followed by args.
func (o *oracle) do(prefix string, args ...[]byte) *redis.Cmd {
	var all []any
	for _, arg := range append(split(prefix), args...) {
		all = append(all, arg)
	}
	return o.client.Do(o.t.Context(), all...)
}

func (o *oracle) list(line string) []any {
	o.t.Helper()
	reply, err := o.do(line).Slice()
	if err != nil {
		o.t.Fatalf("%s: %v", line, err)
	}
	return reply
}

// A listing is what COMMAND says about one command or subcommand.
type listing struct {
	name    string
	arity   int   // negative: at least so many
	traits  []any // flags, ACL categories and tips
	hasKeys bool
}

func (l listing) is(trait string) bool { return slices.Contains(l.traits, any(trait)) }

func parseListing(fields []any) listing {
	l := listing{
		name:   strings.ToLower(fields[0].(string)),
		arity:  int(fields[1].(int64)),
		traits: slices.Concat(fields[2].([]any), fields[6].([]any)),
	}
	if len(fields) > 7 {
		l.traits = append(l.traits, fields[7].([]any)...)
	}
	// Shard channels and CLUSTERSCAN's cursor are listed as keys only to be routed.
	l.hasKeys = (fields[3].(int64) > 0 || l.is("movablekeys")) && !l.is("@pubsub") && l.name != "clusterscan"
	return l
}

// listings returns the server's own commands, with containers replaced by their
// subcommands.
func (o *oracle) listings() []listing {
	var all []listing
	for _, entry := range o.list("COMMAND") {
		fields := entry.([]any)
		switch l := parseListing(fields); {
		case l.is("module"):
		case len(fields) > 9 && len(fields[9].([]any)) > 0:
			for _, sub := range fields[9].([]any) {
				all = append(all, parseListing(sub.([]any)))
			}
		case Lookup(split(l.name)).subcommands != nil:
			all = append(all, o.listingsFromHelp(l)...)
		default:
			all = append(all, l)
		}
	}
	if len(all) < 250 {
		o.t.Fatalf("the server lists only %d commands", len(all))
	}
	return all
}

// listingsFromHelp is for Redis 6.2, where only HELP knows the subcommands.
func (o *oracle) listingsFromHelp(container listing) []listing {
	if container.name == "cluster" {
		o = startOracle(o.t, "--cluster-enabled", "yes")
	}
	var all []listing
	usage := regexp.MustCompile(`^[A-Z][A-Z-]+\b`)
	for _, line := range o.list(container.name + " HELP")[1:] {
		if name := usage.FindString(line.(string)); name != "" && name != "HELP" {
			l := container
			l.name += "|" + strings.ToLower(name)
			l.hasKeys = container.hasKeys && (container.name != "memory" || name == "USAGE")
			all = append(all, l)
		}
	}
	return all
}

// keys returns the keys that the server finds in args. Redis 6.2 does not say
// which are written.
func (o *oracle) keys(args [][]byte) (keys []Key, accepted bool) {
	if !o.AtLeast(7, 0) {
		names, err := o.do("COMMAND GETKEYS", args...).StringSlice()
		for _, name := range names {
			keys = append(keys, Key{Name: []byte(name)})
		}
		return keys, err == nil
	}
	reply, err := o.do("COMMAND GETKEYSANDFLAGS", args...).Slice()
	for _, entry := range reply {
		name, flags := entry.([]any)[0].(string), entry.([]any)[1].([]any)
		keys = append(keys, Key{Name: []byte(name), Written: !slices.Contains(flags, any("RO"))})
	}
	return keys, err == nil
}

func TestTableHasEveryCommandOfTheServer(t *testing.T) {
	o := startOracle(t)
	covered := regexp.MustCompile(`redis_version:(6\.2|7\.0|8\.8)\.|valkey_version:9\.[01]\.`).
		MatchString(o.client.Info(t.Context(), "server").Val())
	for _, l := range o.listings() {
		switch s := Lookup(split(words(l.name))); {
		case s.Name == l.name:
		case covered:
			t.Errorf("%s is not in the table", l.name)
		case s.Flags == worstCase || s.Effect == Sticky:
			t.Logf("%s is not in the table, and takes the safe path", l.name)
		default:
			t.Errorf("%s is not in the table, but has flags %08b", l.name, s.Flags)
		}
	}
}

func TestFlagsAgreeWithTheServer(t *testing.T) {
	for _, l := range startOracle(t).listings() {
		f := Lookup(split(words(l.name))).Flags
		for _, c := range []struct {
			wrong bool
			why   string
		}{
			{l.is("write") && !f.Has(Write|WritesAll), "writes, but is neither Write nor WritesAll"},
			{l.is("readonly") && f.Has(Write|WritesAll) && !f.Has(Unknown), "is read-only, but taken for a write"},
			{(l.is("blocking") || l.is("@blocking")) && !f.Has(Blocking), "blocks, but is not Blocking"},
			{l.is("write") && l.hasKeys && !f.Has(Unknown) && l.is("denyoom") == f.Has(RunsWhenFull) && !strings.HasPrefix(l.name, "xgroup|"), "has the wrong RunsWhenFull"},
			{l.is("admin") && !f.Has(Own), "is for administrators, but not Own"},
			{!l.is("readonly") && f.Has(Repeatable), "is Repeatable, but not read-only"},
			{l.is("nondeterministic_output") && f.Has(Cacheable), "is Cacheable, but not deterministic"},
		} {
			if c.wrong {
				t.Errorf("%s %s", l.name, c.why)
			}
		}
	}
}

// calls makes up calls of l in every shape that matters to its keys: several
// lengths, with a count or STREAMS wherever a command might expect one. The
// server refuses those that do not fit.
func calls(l listing) [][][]byte {
	shortest, longest := l.arity, l.arity
	if l.arity < 0 {
		shortest, longest = -l.arity, -l.arity+6
	}
	var all [][][]byte
	for _, start := range []string{"", "1", "2", "a 1", "a 2", "STREAMS", "GROUP g c STREAMS", "LCS KEYS"} {
		args := split(words(l.name) + " " + start)
		for ; len(args) <= longest; args = append(args, fmt.Appendf(nil, "arg%d", len(args))) {
			if len(args) >= shortest {
				all = append(all, slices.Clone(args))
			}
		}
	}
	return all
}

func TestKeysAgreeWithTheServer(t *testing.T) {
	o := startOracle(t)
	for _, l := range o.listings() {
		s := Lookup(split(words(l.name)))
		if s.Flags.Has(Unknown) {
			continue
		}
		if has := len(s.keys) > 0; has != l.hasKeys {
			t.Errorf("%s: has keys %v, but on the server %v", l.name, has, l.hasKeys)
		}
		if !l.hasKeys {
			continue
		}

		compared := 0
		for _, args := range calls(l) {
			want, accepted := o.keys(args)
			if !accepted || len(want) == 0 {
				continue
			}
			compared++
			got := findKeys(args)
			switch {
			case !o.AtLeast(7, 0):
				got = mark(got, false)
			case l.name == "pfcount": // see the table
				want = mark(want, false)
			case l.name == "bitfield": // a write here even if it only has GETs
				want = mark(want, true)
			case l.name == "xreadgroup": // changes the group, which the server does not count
				want = mark(want, true)
			}
			if sorted(got) != sorted(want) {
				t.Errorf("%s: got %q, the server %q", args, describe(got), describe(want))
				break
			}
		}
		if compared == 0 {
			t.Errorf("%s: the server accepted none of the calls", l.name)
		}
	}
}

func mark(keys []Key, written bool) []Key {
	for i := range keys {
		keys[i].Written = written
	}
	return keys
}

func sorted(keys []Key) string {
	return describe(slices.SortedFunc(slices.Values(keys), func(a, b Key) int {
		return slices.Compare(a.Name, b.Name)
	}))
}

// COMMAND GETKEYS is itself wrong about some of these, so run them and look.
func TestWhateverAStoreOptionCreatesIsAWrittenKey(t *testing.T) {
	o := startOracle(t)
	start := rapid.SampledFrom([]string{"SORT src ALPHA", "GEORADIUS src 0 0 1 km", "GEORADIUSBYMEMBER src STORE 1 km"})
	keyword := rapid.SampledFrom(split("STORE store\x00x STOREDIST BY GET"))
	value := rapid.OneOf(keyword, rapid.SampledFrom(split(`a b "" ASC`)))

	stored := 0
	check(t, "500", func(t *rapid.T) {
		args := split(start.Draw(t, "start"))
		for range rapid.IntRange(1, 3).Draw(t, "options") {
			args = append(args, keyword.Draw(t, "keyword"), value.Draw(t, "value"))
		}
		o.do("FLUSHALL")
		o.do("GEOADD src 0 0 STORE")
		o.do("", args...)
		for _, name := range o.list("KEYS *") {
			if name == "src" {
				continue
			}
			stored++
			if !slices.ContainsFunc(findKeys(args), func(k Key) bool { return k.Written && string(k.Name) == name }) {
				t.Fatalf("%q created %q, but its keys are %q", args, name, keysOf(args))
			}
		}
	})
	if stored == 0 {
		t.Error("no command stored anything")
	}
}
