package demo

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"heatsink/internal/control/admin"
	"heatsink/internal/redis/dbkey"
)

func TestKeysCannotDriveATerminal(t *testing.T) {
	const name = "\x1b[2J\r\n\t\x9b\u009b\u202e\xff"
	text := report{
		interval: time.Second,
		trouble:  errors.New("NOPERM " + name),
		keys:     []admin.KeyReport{{Key: dbkey.Key{Name: name}, Hot: true}},
	}.String()
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }) {
		t.Errorf("not plain text: %q", text)
	}
	if strings.Count(text, `\x1b[2J\r\n\t\x9b\u009b\u202e\xff"`) != 2 {
		t.Errorf("the key is not shown, quoted, in the table and the error:\n%s", text)
	}
}

func TestReportListsTheBusiestHotKeys(t *testing.T) {
	r := report{interval: time.Second, keys: []admin.KeyReport{{Key: dbkey.Key{Name: "cold"}, ReadsPerSec: 99}}}
	for i := range listedKeys + 2 {
		r.keys = append(r.keys, admin.KeyReport{Key: dbkey.Key{Name: fmt.Sprint("k", i)}, Hot: true, WritesPerSec: float64(i)})
	}
	rows := strings.Split(strings.TrimSpace(r.String()), "\n")[2:]
	if len(rows) != listedKeys+1 || !strings.Contains(rows[0], fmt.Sprint("k", listedKeys+1)) || rows[listedKeys] != "  and 2 more" {
		t.Errorf("got %s", r)
	}
}

func TestFillsCountAgainstTheShare(t *testing.T) {
	l := measure(admin.Stats{
		ProxyStats: admin.ProxyStats{CommandsCache: 700, CommandsLane: 250, CommandsOwn: 50, FillCommands: 30},
		MergeSaved: 130,
	})
	if l.reached() != 200 || l.percentKeptOff() != 80 {
		t.Errorf("%d commands reached Redis and %v%% did not, want 200 and 80%%", l.reached(), l.percentKeptOff())
	}
}

func TestLinesToTryFitTheSettings(t *testing.T) {
	text := introduction(settings(t, "--admin-token", "a-token-that-stays-secret"),
		&net.UnixAddr{Net: "unix", Name: "/run/h.sock"}, reachable(&net.TCPAddr{IP: net.IPv6unspecified, Port: 1}))
	for _, want := range []string{"redis-cli -s /run/h.sock GET", `curl -H "Authorization: Bearer $TOKEN" http://127.0.0.1:1/`,
		`heatsink top --admin 127.0.0.1:1 --admin-token "$TOKEN" --key settings`} {
		if !strings.Contains(text, want) || strings.Contains(text, "secret") {
			t.Errorf("want %s and no token in:\n%s", want, text)
		}
	}
}

func TestRedisCLIAsksForAPasswordThatCameFromAFile(t *testing.T) {
	addr := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}
	if text := introduction(settings(t, "--upstream", addr.String(), "--upstream-password-file", "password"), addr, addr); !strings.Contains(text, "--askpass") {
		t.Error(text)
	}
}

func TestCrowdAlwaysMovesToAnotherProduct(t *testing.T) {
	s := newShop(nil, "", false)
	for range 10 * products {
		before := s.crowd.Load()
		s.moveCrowd()
		if after := s.crowd.Load(); after == before || after >= products {
			t.Fatalf("moved from %d to %d", before, after)
		}
	}
}
