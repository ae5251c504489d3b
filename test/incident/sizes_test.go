package incident

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"heatsink/internal/config/rules"
	"heatsink/internal/testutil/rig"
)

func TestTheBigKeyIsFoundAmongTheSmallOnesOfItsCommand(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, r *rig.Redis) {
		s := r.Start()
		c, want := s.Client(), map[string]string{}
		for _, size := range []int{20_000, 300_000, 2_000_000} { // whole; with a reply in pieces; and streamed both ways
			value, name := strings.Repeat("x", size), func(how string) string { return fmt.Sprintf("{k}%s:%d", how, size) }
			for _, how := range []string{"MGET", "GET", "GETDEL"} {
				r.Do("SET", name(how), value)
				want[name(how)] = fmt.Sprint(how, size/1000)
			}
			r.Do("SET", name("queued"), value)
			want[name("queued")] = fmt.Sprint("MGET", size/1000)
			want[name("MSET")] = fmt.Sprint("MSET", size/1000)
			c.Do("MSET", "{k}a", "1", name("MSET"), value, "{k}b", "2")
			c.Do("MGET", "{k}a", name("MGET"), "other")
			c.Do("GETDEL", name("GETDEL"))
			c.Run("MULTI", "GET {k}a", "PING", "MGET {k}a "+name("queued")+" {k}b", "GET "+name("GET"), "DEL {k}b {k}c")
			c.Do("EXEC")
			c.Do("EVAL", "return 1 --"+value, "1", "{k}a")
		}
		got := map[string]string{}
		for _, k := range bigKeys(s, "since=1h") {
			got[k.Key] = fmt.Sprint(k.Command, k.MaxBytes/1000)
		}
		rig.Equal(t, fmt.Sprint(got), fmt.Sprint(want))
		rig.Equal(t, key(s, "{k}a", "since=1h").ReplyBytes.Max, len(rig.Bulk("1")))
	})
}

func TestACommandWithManyKeysDoesNotUseUpTheSample(t *testing.T) {
	t.Parallel()
	s := rig.Single(t).Start()
	c, many := s.Client(), []string{"DEL"}
	for i := range 25_000 {
		many = append(many, fmt.Sprint("tmp:", i))
	}
	c.Do(many...)
	repeat(c, 1000, "GET k")
	rig.Equal(t, key(s, "k", "since=1h").Accesses, 1000)
	near(t, "the family", families(s, "since=1h")[0].Accesses, 25_000, 2000)
	rig.Equal(t, len(bigKeys(s, "since=1h")), 0)
}

func TestAJavaKeyIsFoundByItsText(t *testing.T) {
	t.Parallel()
	s := rig.Single(t).Start()
	c := s.Client()
	for range 3 {
		c.Do("GET", rules.Java.Key("user:1"))
	}
	k := key(s, "user:1", "since=1h")
	rig.Equal(t, k.Accesses, 3)
	rig.Contains(t, k.Advice[0].Text, "--key-codec java")
}

func TestByBytesABigKeyComesBeforeATinyHotOne(t *testing.T) {
	t.Parallel()
	r := rig.Single(t)
	r.Do("SET", "page", strings.Repeat("x", 500_000))
	s := r.Start()
	c := s.Client()
	repeat(c, 1000, "GET tiny")
	repeat(c, 5, "GET page")
	rig.Contains(t, s.API("GET /hotkeys?by=bytes&limit=1"), `"page"`)
}

func TestALongNameIsListedCutShort(t *testing.T) {
	t.Parallel()
	s, name := rig.Single(t).Start(rig.EasilyHot()...), strings.Repeat("k", 2000)
	c := s.Client()
	s.Eventually("the key to be listed", func() bool {
		repeat(c, 200, "GET "+name)
		return strings.Contains(s.API("GET /hotkeys"), `"truncated":true`)
	})
	k := key(s, name, "since=1h")
	rig.Contains(t, k.Key, name[:900], "(2000 bytes")
	rig.Equal(t, key(s, k.Key, "since=1h").Accesses, k.Accesses)
	rig.Contains(t, k.Advice[0].Text, "longer than 1024 bytes")
	rig.Contains(t, s.Listed(k.Key, "since=1h").Reason, "longer than 1024 bytes")
	rig.Equal(t, top(t, s, "--keys --since 1h"), "")
}

func TestNamesStayTextInATerminal(t *testing.T) {
	t.Parallel()
	s := rig.Single(t).Start()
	c := s.Client()
	for range 200 {
		c.Do("SET", "a\x1b[2J\xff", strings.Repeat("x", 20_000))
	}
	for _, flags := range []string{"--families", "--big", "--advice", `--key "a\x1b[2J\xff"`} {
		if out := top(t, s, "--since 1h "+flags); strings.Contains(out, "\x1b") || !utf8.ValidString(out) || !strings.Contains(out, "SET") {
			t.Errorf("%s: got %q", flags, out)
		}
	}
}
