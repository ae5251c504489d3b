package fleet

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// The names in Redis of the fleet that the tests use.
const (
	home    = "heatsink:fleet:v1:{shop}:"
	channel = "heatsink:fleet:v1:shop:0"
)

// onBoth runs a test on a single server and on a cluster.
func onBoth(t *testing.T, test func(t *testing.T, addr string, servers []*redistest.Server)) {
	t.Parallel()
	t.Run("single", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		test(t, server.Addr, []*redistest.Server{server})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := steadyCluster(t)
		test(t, cluster.Addr, cluster.Servers)
	})
}

// steadyCluster is one whose nodes do not take a busy machine for a failure.
func steadyCluster(t *testing.T) *redistest.Cluster {
	cluster := redistest.StartCluster(t, 3, 0)
	for _, s := range cluster.Servers {
		s.Do("CONFIG", "SET", "cluster-node-timeout", "60000")
	}
	return cluster
}

// start runs a sidecar whose window and max_age no test outlasts.
func start(t *testing.T, upstream string, flags ...string) *sidecar {
	t.Helper()
	return sidecartest.Start(t, upstream, append([]string{"--window", "1m", "--max-age", "1m"}, flags...)...)
}

// join starts a sidecar of the fleet, and waits until it is ready.
func join(t *testing.T, upstream string, flags ...string) *sidecar {
	t.Helper()
	s := start(t, upstream, append([]string{"--fleet", "shop"}, flags...)...)
	redistest.Eventually(t, "the sidecar is ready", s.Ready)
	return s
}

func joinMany(t *testing.T, n int, upstream string, flags ...string) (fleet []*sidecar) {
	t.Helper()
	for range n {
		fleet = append(fleet, join(t, upstream, flags...))
	}
	return fleet
}

func everywhere(t *testing.T, fleet []*sidecar, what string, holds func(*sidecar) bool) {
	t.Helper()
	for _, s := range fleet {
		redistest.Eventually(t, what, func() bool { return holds(s) })
	}
}

// read has each sidecar see a key n times.
func read(t *testing.T, key string, n int, fleet ...*sidecar) {
	t.Helper()
	for _, s := range fleet {
		conn := s.Dial()
		conn.SendRaw(strings.Repeat(redistest.Encode("GET", key), n))
		for range n {
			if reply := conn.Read(); reply[0] != '$' {
				t.Fatalf("GET %q: %q", key, reply)
			}
		}
		conn.Close()
	}
}

// hot returns a test of whether a key is hot at a sidecar.
func hot(key string) func(*sidecar) bool {
	return func(s *sidecar) bool {
		return slices.ContainsFunc(s.Keys(), func(k admin.KeyReport) bool { return k.Key.Name == key && k.Hot })
	}
}

func inTouch(s *sidecar) bool { return s.Stats().FleetUp }

func awaitingMode(s *sidecar) bool {
	fleet := s.Status().Fleet
	return fleet != nil && fleet.AwaitingMode
}

// pins returns the names of the pinned keys, sorted.
func pins(s *sidecar) string {
	var names []string
	for _, pin := range s.Pins() {
		names = append(names, pin.Key.Name)
	}
	return strings.Join(names, " ")
}

// overrides returns the matches of the overrides, in order.
func overrides(s *sidecar) string {
	var matches []string
	for _, o := range s.Rules().Overrides() {
		matches = append(matches, o.Match)
	}
	return strings.Join(matches, " ")
}

// refuseWrites makes Redis refuse every write until allow is called.
func refuseWrites(redis *redistest.Server) (allow func()) {
	if !redis.AtLeast(7, 0) { // before 7.0, scripts ignore min-replicas-to-write
		redis.Do("ACL", "SETUSER", "default", "-@write")
		return func() { redis.Do("ACL", "SETUSER", "default", "+@all") }
	}
	redis.Do("CONFIG", "SET", "min-replicas-to-write", "1")
	return func() { redis.Do("CONFIG", "SET", "min-replicas-to-write", "0") }
}

func awaitListeners(t *testing.T, want int, servers ...*redistest.Server) {
	t.Helper()
	redistest.Eventually(t, "the sidecars listen", func() bool {
		listeners := 0
		for _, s := range servers {
			reply := s.Do("PUBSUB", "NUMSUB", channel)
			n, _ := strconv.Atoi(strings.Trim(reply[strings.LastIndex(reply, ":"):], ":\r\n"))
			listeners += n
		}
		return listeners == want
	})
}

func not(holds func(*sidecar) bool) func(*sidecar) bool {
	return func(s *sidecar) bool { return !holds(s) }
}

// recorded returns a test of whether a sidecar has an event, whose detail starts so.
func recorded(kind events.Kind, key, detail string) func(*sidecar) bool {
	return func(s *sidecar) bool {
		all, _ := s.Events().After(0)
		return slices.ContainsFunc(all, func(e events.Event) bool {
			return e.Kind == kind && e.Key == key && strings.HasPrefix(e.Detail, detail)
		})
	}
}

type response struct {
	status     int
	body, etag string
}

// request sends one such as "PUT /mode {...}" to /api/v1, with headers such as "If-Match: x".
func request(t *testing.T, s *sidecar, line string, headers ...string) response {
	t.Helper()
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	r, err := http.NewRequestWithContext(t.Context(), method, s.AdminURL+"/api/v1"+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	r.Close = true
	r.Header.Set("Authorization", "Bearer "+adminToken)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response{reply.StatusCode, string(text), reply.Header.Get("ETag")}
}

// api is request for one that must succeed.
func api(t *testing.T, s *sidecar, line string) string {
	t.Helper()
	r := request(t, s, line)
	if r.status != http.StatusOK {
		t.Fatalf("%s: %d %s", line, r.status, r.body)
	}
	return r.body
}

type listedKey struct {
	Key, Source string
	Hot         bool
	Reads       float64 `json:"reads_per_sec"`
	Times       int     `json:"times_hot"`
}

// listed returns what /hotkeys with a query says of a key, or the zero value.
func listed(t *testing.T, s *sidecar, query, key string) listedKey {
	t.Helper()
	var list struct{ Keys []listedKey }
	if err := json.Unmarshal([]byte(api(t, s, "GET /hotkeys?"+query)), &list); err != nil {
		t.Fatal(err)
	}
	if i := slices.IndexFunc(list.Keys, func(k listedKey) bool { return k.Key == key }); i >= 0 {
		return list.Keys[i]
	}
	return listedKey{}
}
