package fleet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"heatsink/detector"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func TestPrewarmMakesAListHotEverywhereAndCountsWhatIsMissing(t *testing.T) {
	onBoth(t, func(t *testing.T, addr string, _ []*redistest.Server) {
		fleet := joinMany(t, 2, addr, "--connect-timeout", "1m") // which bounds the look for missing keys
		var list strings.Builder
		conn := fleet[0].Dial()
		for i := range 1200 {
			fmt.Fprintf(&list, "item:%d\n", i)
			if i%100 != 0 {
				conn.Do("SET", fmt.Sprint("item:", i), "v")
			}
		}
		out := command(t, fleet[0], "prewarm --ttl 2h "+sidecartest.ConfigFile(t, list.String()))
		contains(t, out, "1000 of 1200 keys, 10 missing\n", "1200 of 1200 keys are hot for 2h0m0s; 12 missing in Redis\n", "missing: item:100\n", "and 2 more")
		firstReadHits(t, fleet[0], conn, redistest.Bulk("v"), "GET", "item:1199")
		everywhere(t, fleet, "the keys are hot", func(s *sidecar) bool { return s.Stats().HotKeys == 1200 })
		contains(t, api(t, fleet[1], "GET /prewarm"), `"held":1200`)

		contains(t, api(t, fleet[1], "DELETE /prewarm"), `"released":1200`)
		everywhere(t, fleet, "the keys are let go", func(s *sidecar) bool { return s.Stats().HotKeys == 0 })
	})
}

func TestPrewarmReadsListsAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t).Addr)
	out, err := tryCommand(t, s, "\ufeffa\r\n\r\n  b c \r\na\r\n", "prewarm -")
	expect(t, "the error", err, nil)
	contains(t, out, "2 of 2 keys")
	expect(t, "both are hot", hot("a")(s) && hot("b c")(s), true)

	_, err = tryCommand(t, s, "x\x00\r\x00\n\x00", "prewarm -")
	contains(t, err.Error(), "standard input:1", "UTF-16")
	_, err = tryCommand(t, s, "\r\n", "prewarm -")
	contains(t, err.Error(), "has no keys")
	expect(t, "hot keys after the bad lists", s.Stats().HotKeys, 2)
}

func TestPrewarmSaysWhatItCouldNotDo(t *testing.T) {
	t.Parallel()
	s := start(t, redistest.Start(t, "--requirepass", "unknown to the sidecar").Addr, "--admin-token", adminToken)
	var list strings.Builder
	for i := range detector.MaxPushed + 4 {
		fmt.Fprintln(&list, i)
	}
	out, err := tryCommand(t, s, list.String(), "prewarm -")
	contains(t, out, "4096 of 4100 keys are hot for 1h0m0s\n", "4100 not checked", "NOAUTH")
	contains(t, err.Error(), "4 keys are not hot")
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
		contains(t, out, "plain", "商品:7")
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("top %s printed %q", form, out)
		}
	}
	expect(t, "lines of the table", strings.Count(command(t, s, "top --once"), "\n"), 1+len(keys)+1)
	var reply struct{ Keys []listedKey }
	expect(t, "the JSON", json.Unmarshal([]byte(command(t, s, "top --json")), &reply), nil)
	expect(t, "a key in it", slices.ContainsFunc(reply.Keys, func(k listedKey) bool { return k.Key == "\u009b31m" }), true)

	other := start(t, redis.Addr)
	_, err := tryCommand(t, other, command(t, s, "top --keys"), "prewarm -")
	expect(t, "the error", err, nil)
	expect(t, "prewarmed keys", other.Stats().HotKeys, len(keys))
	for _, key := range keys {
		expect(t, fmt.Sprintf("%q is hot", key), hot(key)(other), true)
	}
}
