// Package alerts tests alerts from a client's commands to a webhook, on real servers.
package alerts

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"heatsink/internal/control/alerts"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// The tests mostly wait for timers.
func TestMain(m *testing.M) { rig.Main(m, 8) }

type alert struct {
	Text, Status, Incident, Key, Reason, Scope, Sidecar string
	alerts.Details
	Base64 []byte `json:"key_base64"`
}

// A hook is a webhook that refuses all paths but one.
type hook struct {
	url string

	mu  sync.Mutex
	got []alert
}

func newHook(t *testing.T) *hook {
	h := new(hook)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var a alert
		if err := json.NewDecoder(r.Body).Decode(&a); err != nil || r.URL.Path != "/s3cret" {
			http.Error(w, r.URL.String(), http.StatusNotFound)
			return
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.got = append(h.got, a)
	}))
	t.Cleanup(server.Close)
	h.url = server.URL + "/s3cret"
	return h
}

func (h *hook) alerts() []alert {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.got
}

// expectIncident wants exactly a start and its end, and returns them.
func (h *hook) expectIncident(t *testing.T) (start, end alert) {
	t.Helper()
	got := h.alerts()
	if len(got) != 2 || got[0].Status != "started" || got[1].Status != "ended" || got[0].Incident != got[1].Incident {
		t.Fatalf("the webhook got %+v", got)
	}
	return got[0], got[1]
}

// flags has timeouts that a busy machine does not reach.
func flags(more ...string) []string {
	return append([]string{"--alert-threshold", "20", "--drain-timeout", "1m", "--connect-timeout", "1m"}, more...)
}

// spike reads a key at each sidecar until done.
func spike(t *testing.T, key string, done func() bool, sidecars ...rig.Ports) {
	t.Helper()
	var conns []*redistest.Conn
	for _, s := range sidecars {
		conn := s.Dial()
		defer conn.Close()
		conns = append(conns, conn)
	}
	redistest.Eventually(t, "the spike is noticed", func() bool {
		for _, conn := range conns {
			conn.Do("MGET", key, key, key, key, key)
		}
		return done()
	})
}

func (h *hook) rang() bool { return len(h.alerts()) > 0 }

func TestAKeyThatIsNotHotAlertsInObserveModeAndAStopEndsIt(t *testing.T) {
	t.Parallel()
	const key = "<!channel>\n\xff"
	h := newHook(t)
	s := rig.Single(t).Start(flags("--notify", h.url, "--observe", "--threshold", "1000000")...)
	spike(t, key, h.rang, s.Ports)
	s.AwaitEvent(alerts.Started, "accesses a second")
	s.Stop()
	start, _ := h.expectIncident(t)
	rig.Expect(t, "the key", string(start.Base64), key)
	rig.Contains(t, start.Text, "`\\x3c!channel\\x3e\\x0a\\xff`")
	rig.Expect(t, "the details", fmt.Sprint(*start.Command, start.Client.User, start.Client.Share, *start.KeptOffRedis), "{MGET 1}default1 0")
	rig.Expect(t, "log lines", s.Logs.FilterMessageSnippet(start.Incident).Len(), 2)
}

func TestAKeyWithALongNameAlertsToo(t *testing.T) {
	t.Parallel()
	h := newHook(t)
	s := rig.Single(t).Start(flags("--notify", h.url)...)
	spike(t, strings.Repeat("k", 2000), h.rang, s.Ports)
	rig.Contains(t, h.alerts()[0].Key, "kkk…(2000 bytes")
}

func TestTheURLIsNeverShownAndItsFileIsReloaded(t *testing.T) {
	t.Parallel()
	h, redis := newHook(t), rig.Single(t)
	file := rig.ConfigFile(t, h.url+"/old\r\n")
	fleet := rig.Fleet{redis.Start(flags("--notify-file", file)...), redis.Start(flags("--notify", h.url+"/old")...)}
	for _, s := range fleet {
		spike(t, "k", func() bool { return s.Stats().Alerts.Failed > 0 }, s.Ports)
		shown := s.API("GET /config") + s.API("GET /events") + s.API("GET /status") + s.Metrics()
		for _, line := range s.Logs.All() {
			shown += fmt.Sprintln(line.Message, line.ContextMap())
		}
		rig.Contains(t, shown, "it answered 404", `heatsink_webhook_messages_total{result="failed"}`)
		rig.Expect(t, "the URL is shown", strings.Contains(shown, "s3cret"), false)
	}
	rig.Must(t, os.WriteFile(file, []byte(h.url), 0o600))
	fleet[0].Reload()
	spike(t, "other", h.rang, fleet[0].Ports)
}

func TestAFleetAlertsOnceAndASidecarThatNeverSawTheKeyEndsIt(t *testing.T) {
	t.Parallel()
	h := newHook(t)
	fleet := rig.Single(t).StartMany(3, flags("--notify", h.url, "--fleet", "shop")...)
	fleet.Everywhere("it is ready", (*rig.Sidecar).Ready)
	idle := fleet[2]
	spike(t, "k", func() bool { return h.rang() && idle.Stats().Alerts.Open == 1 }, fleet[0].Ports, fleet[1].Ports)
	fleet[:2].Stop()
	idle.Eventually("the incident ends", func() bool { return len(h.alerts()) > 1 })
	idle.Stop()
	start, end := h.expectIncident(t)
	rig.Expect(t, "the messages", fmt.Sprint(start.Key, " ", start.Scope, " ", end.Reason), "k fleet calm")
}

func TestTheLastSidecarOfAFleetOnAClusterEndsTheIncidentAsItStops(t *testing.T) {
	t.Parallel()
	h := newHook(t)
	fleet := rig.Cluster(t, 1, 0).StartMany(2, flags("--notify", h.url, "--fleet", "shop")...)
	fleet.Everywhere("it is ready", (*rig.Sidecar).Ready)
	spike(t, "k", func() bool { return fleet[0].Stats().Alerts.Open+fleet[1].Stats().Alerts.Open == 2 }, fleet[0].Ports, fleet[1].Ports)
	fleet.Stop()
	start, _ := h.expectIncident(t)
	rig.Expect(t, "scope", start.Scope, "fleet")
}

func TestASidecarThatCannotReachItsFleetAlertsByItsOwnCounts(t *testing.T) {
	t.Parallel()
	h, relay := newHook(t), redistest.StartRelay(t, redistest.Start(t).Addr)
	relay.Hold(redistest.All, redistest.ToServer)
	s := rig.Single(t).Start(flags("--notify", h.url, "--fleet", "shop", "--fleet-url", relay.Addr, "--connect-timeout", "1s")...)
	spike(t, "k", h.rang, s.Ports)
	s.Stop()
	start, _ := h.expectIncident(t)
	rig.Expect(t, "scope", start.Scope, "local")
}
