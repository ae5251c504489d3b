package fleet

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"heatsink/detector"
	"heatsink/internal/cli"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestPrewarmMakesAListHotEverywhereAndCountsWhatIsMissing(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, redis *rig.Redis) {
		fleet := joinMany(t, 2, redis.Addr, "--connect-timeout", "1m") // which bounds the look for missing keys
		var list strings.Builder
		conn := fleet[0].Dial()
		for i := range 1200 {
			fmt.Fprintf(&list, "item:%d\n", i)
			if i%100 != 0 {
				conn.Do("SET", fmt.Sprint("item:", i), "v")
			}
		}
		out := command(t, fleet[0], "prewarm --ttl 2h "+rig.ConfigFile(t, list.String()))
		rig.Contains(t, out, "1000 of 1200 keys, 10 missing\n", "1200 of 1200 keys are hot for 2h0m0s; 12 missing in Redis\n", "missing: item:100\n", "and 2 more")
		firstReadHits(t, fleet[0], conn, redistest.Bulk("v"), "GET", "item:1199")
		fleet.Everywhere("the keys are hot", func(s *sidecar) bool { return s.Stats().HotKeys == 1200 })
		rig.Contains(t, fleet[1].API("GET /prewarm"), `"held":1200`)

		rig.Contains(t, fleet[1].API("DELETE /prewarm"), `"released":1200`)
		fleet.Everywhere("the keys are let go", func(s *sidecar) bool { return s.Stats().HotKeys == 0 })
	})
}

func TestPrewarmReadsListsAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t).Addr)
	out, err := tryCommand(t, s, "\ufeffa\r\n\r\n  b c \r\na\r\n", "prewarm -")
	rig.Expect(t, "the error", err, nil)
	rig.Contains(t, out, "2 of 2 keys")
	rig.Expect(t, "both are hot", hot("a")(s) && hot("b c")(s), true)

	_, err = tryCommand(t, s, "x\x00\r\x00\n\x00", "prewarm -")
	rig.Contains(t, err.Error(), "standard input:1", "UTF-16")
	_, err = tryCommand(t, s, "\r\n", "prewarm -")
	rig.Contains(t, err.Error(), "has no keys")
	rig.Expect(t, "hot keys after the bad lists", s.Stats().HotKeys, 2)
}

func TestPrewarmSaysWhatItCouldNotDo(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t, "--requirepass", "unknown to the sidecar").Addr, "--admin-token", rig.AdminToken)
	var list strings.Builder
	for i := range detector.MaxPushed + 4 {
		fmt.Fprintln(&list, i)
	}
	out, err := tryCommand(t, s, list.String(), "prewarm -")
	rig.Contains(t, out, "4096 of 4100 keys are hot for 1h0m0s\n", "4100 not checked", "NOAUTH")
	rig.Contains(t, err.Error(), "4 keys are not hot")
}

func TestTopShowsAnyKeyAsTextAndPrewarmReadsItBack(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := start(t, redis.Addr, "--threshold", "3")
	keys := []string{"plain", "商品:7", "\x1b[2J\a", "a\tb\r\nc", "\xff\x00", "\u009b31m", "\u202eevil", " padded ", `"quoted"`, ""}
	for _, key := range keys {
		read(t, key, 3, s)
	}
	read(t, "cold", 2, s)
	for _, form := range []string{"--once", "--json", "--keys", "--since 1h"} {
		out := command(t, s, "top "+form)
		rig.Contains(t, out, "plain", "商品:7")
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("top %s printed %q", form, out)
		}
	}
	rig.Expect(t, "lines of the table", strings.Count(command(t, s, "top --once"), "\n"), 1+len(keys)+1)
	var reply struct{ Keys []rig.ListedKey }
	rig.Expect(t, "the JSON", json.Unmarshal([]byte(command(t, s, "top --json")), &reply), nil)
	rig.Expect(t, "a key in it", slices.ContainsFunc(reply.Keys, func(k rig.ListedKey) bool { return k.Key == "\u009b31m" }), true)

	other := start(t, redis.Addr)
	_, err := tryCommand(t, other, command(t, s, "top --keys"), "prewarm -")
	rig.Expect(t, "the error", err, nil)
	rig.Expect(t, "prewarmed keys", other.Stats().HotKeys, len(keys))
	for _, key := range keys {
		rig.Expect(t, fmt.Sprintf("%q is hot", key), hot(key)(other), true)
	}
}

// tryCommand runs a command line such as "mode observe" on s, and returns its output.
func tryCommand(t *testing.T, s *sidecar, stdin, line string) (string, error) {
	var out bytes.Buffer
	env := map[string]string{"HEATSINK_ADMIN": s.AdminAddr().String(), "HEATSINK_ADMIN_TOKEN": rig.AdminToken}
	process := cli.Process{Stdin: strings.NewReader(stdin), Stdout: &out, Stderr: &out, Getenv: func(name string) string { return env[name] }}
	words := strings.Fields(line)
	err := cli.Run(t.Context(), process, words[0], words[1:])
	return out.String(), err
}

func command(t *testing.T, s *sidecar, line string) string {
	t.Helper()
	out, err := tryCommand(t, s, "", line)
	if err != nil {
		t.Fatalf("heatsink %s: %v", line, err)
	}
	return out
}
