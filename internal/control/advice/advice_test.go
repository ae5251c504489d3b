package advice

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"heatsink/internal/config"
	"heatsink/internal/config/rules"
	"heatsink/internal/control/insight"
	"heatsink/localcache"
)

func load(t *testing.T, list string) *rules.Set {
	t.Helper()
	path := filepath.Join(t.TempDir(), "heatsink.yaml")
	if err := os.WriteFile(path, []byte("rules:\n"+list), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load([]string{"--config", path}, func(string) (string, bool) { return "", false })
	if err != nil {
		t.Fatalf("%v in\n%s", err, list)
	}
	return cfg.Rules
}

type traffic struct {
	key, command string
	perSecond    int
	reply        int
	lone         bool
	how          insight.Access
	verdict      localcache.Verdict
	rules        string
	observing    bool
}

func (c traffic) advice(t *testing.T) []insight.Advice {
	set := load(t, c.rules)
	r := insight.NewRecorder(1, func() *rules.Set { return set }, func([]byte) localcache.Verdict { return c.verdict })
	for i := range cmp.Or(c.perSecond, 1000) {
		client := insight.Client{Host: "web", Port: 1 + i}
		if c.lone {
			client.Port = 1
		}
		c.how.Key, c.how.Reply, c.how.Lone = []byte(c.key), c.reply, true
		r.Record(&insight.Command{Name: c.command, Client: client, Weight: 1, Keys: []insight.Access{c.how}})
	}
	_, s := r.Take(2, 0, 0)
	return Adviser{set, c.observing}.All(s)
}

func TestAdviceNamesTheCauseAndARuleThatLoadsAndMatches(t *testing.T) {
	for _, c := range []struct {
		traffic
		text, rule string
	}{
		{traffic{key: "board:7", command: "zincrby"}, "estimates", "- match: \"board:7\"\n  merge: approximate\n"},
		{traffic{key: "likes:7", command: "incr"}, "10ms longer", "linger: 10ms"},
		{traffic{key: "board:7", command: "zincrby", lone: true}, "one at a time", ""},
		{traffic{key: "lock:7", command: "set", how: insight.Access{Unmergeable: true}}, "SET NX", ""},
		{traffic{key: "likes:7", command: "incr", how: insight.Access{Dedicated: true}}, "transaction", ""},
		{traffic{key: "likes:7", command: "get", verdict: localcache.WrittenOften, rules: "- {match: 'likes:*', lease: 1s}"}, "all of that rule's keys", `"likes:*"`},
		{traffic{key: "likes:7", command: "incr", lone: true}, "one at a time", ""},
		{traffic{key: "likes:7", command: "incr", rules: "- {match: 'likes:<id>', hold: 1m}"}, "above the one for likes:<id>", `"likes:7"`},
		{traffic{key: "likes:7", command: "incr", rules: "- {match: 'likes:*', split: 2}"}, "No rule helps", ""},
		{traffic{key: "likes:7", command: "incr", rules: "- {match: 'likes:*', merge: false}"}, "switched off", "merge: true"},
		{traffic{key: "jobs", command: "lpush"}, "LPUSH is 100% of its accesses", ""},
		{traffic{key: "jobs", command: "evalsha"}, "script", ""},
		{traffic{key: `a"[x]*`, command: "get", verdict: localcache.WrittenOften}, "read-your-writes", "invalidate: false\n  max_age: 100ms"},
		{traffic{key: "7:feed", command: "get", verdict: localcache.HandedOver}, "hand-overs", `"7:feed"`},
		{traffic{key: "7:\xff*", command: "get", verdict: localcache.HandedOver}, "hand-overs", `"7:?\\*"`},
		{traffic{key: "feed", command: "get", verdict: localcache.ReadRarely}, "differ too much", ""},
		{traffic{key: "feed", command: "get", perSecond: 5, verdict: localcache.ReadRarely, rules: "- {match: feed, threshold: 2}"}, "SWAPDB", "max_age: 10s"},
		{traffic{key: "feed", command: "get", verdict: localcache.Stateful}, "WATCH", ""},
		{traffic{key: "feed", command: "get", rules: "- {match: feed, cache: false}"}, "switched off", "cache: true"},
		{traffic{key: "feed", command: "get", observing: true}, "observe mode", ""},
		{traffic{key: "page", command: "get", perSecond: 20, reply: 500_000}, "not hot", "threshold: 5\n"},
		{traffic{key: "page", command: "get", perSecond: 1, reply: 2 << 20}, "2.0 MiB", ""},
		{traffic{key: strings.Repeat("k", 2000), command: "get"}, "longer than 1024 bytes", ""},
		{traffic{key: rules.Java.Key("board:7"), command: "zincrby"}, "estimates", "- match: \"board:7\"\n  key_codec: java\n"},
		{traffic{key: rules.Java.Key("user:7"), command: "get", how: insight.Access{Spared: true}}, "user:* are serialized by Java", ""},
	} {
		list := c.advice(t)
		if len(list) == 0 {
			t.Errorf("no advice for %+v", c.traffic)
			continue
		}
		got := list[len(list)-1]
		if !strings.Contains(got.Text, c.text) || !strings.Contains(got.Rule, c.rule) || (got.Rule == "") != (c.rule == "") {
			t.Errorf("%.40q: got %q with %q\nwant %q with %q", c.key, got.Text, got.Rule, c.text, c.rule)
		}
		if got.Rule != "" && c.rules == "" && load(t, got.Rule).For([]byte(c.key+":balance")).Match != "" {
			t.Errorf("%q matches other keys", got.Rule)
		}
		if got.Rule != "" && load(t, got.Rule).For([]byte(c.key)).Match == "" {
			t.Errorf("%q does not match %q", got.Rule, c.key)
		}
	}
}

func TestAKeyThatIsRelievedOrQuietNeedsNone(t *testing.T) {
	for _, c := range []traffic{{key: "k", command: "get", how: insight.Access{Spared: true}}, {key: "k", command: "set", perSecond: 20}} {
		if list := c.advice(t); len(list) > 0 {
			t.Errorf("%+v: got %+v", c, list)
		}
	}
}
