package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// version1 returns a file of testdata/version1, with its times moved as if it had
// been written a minute ago. A release that kept each list whole wrote them: two are
// its state directory, and fleet.json has the commands that restore its fleet's keys.
func version1(t *testing.T, name string) []byte {
	text, err := os.ReadFile(filepath.Join("testdata", "version1", name))
	rig.Expect(t, name, err, nil)
	age := time.Since(time.Unix(1798541682, 0)) - time.Minute
	return regexp.MustCompile(`\d{13,16}|2026-[^"]+`).ReplaceAllFunc(text, func(old []byte) []byte {
		if date, err := time.Parse(time.RFC3339, string(old)); err == nil {
			return date.Add(age).AppendFormat(nil, time.RFC3339)
		}
		n, _ := strconv.ParseInt(string(old), 10, 64) // only digits are left
		if len(old) == 13 {
			return strconv.AppendInt(nil, n+age.Milliseconds(), 10)
		}
		return strconv.AppendInt(nil, n+age.Microseconds(), 10)
	})
}

func writeVersion1Files(t *testing.T, dir string) {
	for _, name := range []string{"hot.json", "history.json"} {
		rig.Expect(t, name, os.WriteFile(filepath.Join(dir, name), version1(t, name), 0o600), nil)
	}
}

func writeVersion1Fleet(t *testing.T, redis *redistest.Server) {
	var commands [][]string
	rig.Expect(t, "fleet.json", json.Unmarshal(version1(t, "fleet.json"), &commands), nil)
	for _, command := range commands {
		rig.Contains(t, redis.Do(command...), ":")
	}
}

func hasVersion1Keys(t *testing.T, s *sidecar) {
	t.Helper()
	rig.Expect(t, "the pins", pins(s), "forever removed \xff\x00")
	pin := s.Pins()[2]
	rig.Expect(t, "a pin's database and end", fmt.Sprint(pin.Key.DB, time.Until(pin.Expires).Round(time.Hour)), "3 8760h0m0s")
	rig.Expect(t, "the hot set and the prewarmed keys", hot("busy")(s) && hot("sale:1")(s) && hot("sale:2")(s), true)
	rig.Expect(t, "the history", s.Listed("busy", "since=1h").Reads, 50)
}

func TestAVersion1StateDirectoryOpensWhole(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	writeVersion1Files(t, dir)
	process := rig.Spawn(t, redis.Addr, "--state-dir", dir) // migrates, and no more
	process.Kill()
	s := start(t, redis.Addr, "--state-dir", dir)
	hasVersion1Keys(t, s)
	rig.Expect(t, "errors", s.Stats().StateErrors, 0)

	s.API(`DELETE /pins {"key": "removed"}`)
	s.API(`DELETE /prewarm`)
	s.Stop()
	writeVersion1Files(t, dir)
	s = start(t, redis.Addr, "--state-dir", dir)
	rig.Expect(t, "the pins, with the old files back", pins(s), "forever \xff\x00")
	rig.Expect(t, "a released key is hot", hot("sale:1")(s), false)
}

func TestAVersion1FleetOpensWhole(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	writeVersion1Fleet(t, redis)
	s := join(t, redis.Addr)
	hasVersion1Keys(t, s)
	rig.Expect(t, "observing", observing(s), true)
	rig.Expect(t, "the overrides", strings.TrimSpace(s.API("GET /overrides")),
		`{"overrides":[{"match":"z:*","cache":false},{"match":"a:*","threshold":5,"window":"2s","hold":"0s"},{"match":"z:*","threshold":9}]}`)
	rig.Expect(t, "malformed items", s.Stats().FleetMalformed, 0)

	for _, change := range []string{`DELETE /pins {"key": "removed"}`, `DELETE /prewarm`, putOverrides("z:*"), `PUT /mode {"mode": "active"}`} {
		s.API(change)
	}
	rig.Expect(t, "the mode, where format 1 has it", redis.Do("HGET", home+"state", "mode"), redistest.Bulk(`"active"`))
	writeVersion1Fleet(t, redis)
	writeVersion1Files(t, dir)
	rig.Fleet{join(t, redis.Addr, "--state-dir", dir), s}.Everywhere("nothing comes back from the old data", func(s *sidecar) bool {
		return pins(s) == "forever \xff\x00" && overrides(s) == "z:*" && !hot("sale:1")(s) && !observing(s)
	})
}
