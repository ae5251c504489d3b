package promises

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// stranger uses a sidecar's admin port with no token.
type stranger struct{ *rig.Sidecar }

func strangerAt(t *testing.T, upstream string, flags ...string) stranger {
	return stranger{rig.Start(t, upstream, flags...)}
}

func (s stranger) open(method, path, body, accept string) *http.Response {
	s.T.Helper()
	request, err := http.NewRequestWithContext(s.T.Context(), method, s.AdminURL+path, strings.NewReader(body))
	if err != nil {
		s.T.Fatal(err)
	}
	request.Close = true
	request.Header.Set("Accept", accept)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.T.Fatal(err)
	}
	return response
}

func (s stranger) call(method, path, body string) (status int, answer string) {
	s.T.Helper()
	response := rig.Request(s.T, method+" "+s.AdminURL+path+" "+body, "Accept: */*")
	return response.Status, response.Body
}

// await waits until asking for the hot keys gets that status.
func (s stranger) await(want int) {
	s.T.Helper()
	redistest.Eventually(s.T, http.StatusText(want), func() bool {
		status, _ := s.call("GET", "/api/v1/hotkeys", "")
		return status == want
	})
}

func (s stranger) awaitWarning() {
	s.T.Helper()
	redistest.Eventually(s.T, "the warning", func() bool { return s.Logs.FilterMessage(admin.TokenNeeded).Len() > 0 })
}

func (s stranger) expectRefused() {
	s.T.Helper()
	status, answer := s.call("PUT", "/api/v1/mode", `{"mode": "observe"}`)
	if status != http.StatusForbidden || !strings.Contains(answer, "--admin-token-file") || s.Mode() != admin.ModeActive {
		s.T.Errorf("got %d %s, and the mode is %s", status, answer, s.Mode())
	}
}

func TestRedissPasswordKeepsKeyNamesFromStrangers(t *testing.T) {
	t.Parallel()
	s := strangerAt(t, redistest.Start(t, "--requirepass", "secret").Addr, "--threshold", "5")
	c := s.Dial()
	c.Do("AUTH", "secret")
	s.Heat(c, "GET", "session:4711")
	s.awaitWarning()
	s.expectRefused()
	s.await(http.StatusForbidden)
	for _, path := range []string{"/", "/healthz", "/readyz", "/metrics"} {
		if status, answer := s.call("GET", path, ""); status != http.StatusOK || strings.Contains(answer, "session:4711") {
			t.Errorf("%s: got %d %s", path, status, answer)
		}
	}
}

func TestEveryKindOfLoginClosesTheAdminAPI(t *testing.T) {
	t.Parallel()
	withDefaultUser := func(rights ...string) func(*testing.T) stranger {
		return func(t *testing.T) stranger {
			redis := redistest.Start(t)
			redis.Do(append([]string{"ACL", "SETUSER", "default"}, rights...)...)
			return strangerAt(t, redis.Addr)
		}
	}
	for name, start := range map[string]func(*testing.T) stranger{
		"the default user is off":         withDefaultUser("off"),
		"it may do nothing":               withDefaultUser("-@all"),
		"it may not read":                 withDefaultUser("-@read"),
		"it may read only heatsink's own": withDefaultUser("resetkeys", "~heatsink:*"),
		"a password that heatsink has": func(t *testing.T) stranger {
			return strangerAt(t, "redis://:secret@"+redistest.Start(t, "--requirepass", "secret").Addr)
		},
		"a cluster whose password heatsink lacks": func(t *testing.T) stranger {
			return strangerAt(t, rig.Cluster(t, 1, 0, "--requirepass", "secret").Addr)
		},
		"a primary behind open sentinels": func(t *testing.T) stranger {
			sentinels := redistest.StartSentinels(t, redistest.Start(t, "--requirepass", "secret"), "main", 1, "")
			return strangerAt(t, "redis+sentinel://"+sentinels.Addrs[0]+"/main")
		},
		"a client certificate": func(t *testing.T) stranger { return overTLS(t, "yes") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			s.awaitWarning()
			s.expectRefused()
		})
	}
}

func overTLS(t *testing.T, authClients string) stranger {
	certs := redistest.Certificates(t)
	redis := redistest.Start(t, certs.Args("--tls-auth-clients", authClients)...)
	return strangerAt(t, "rediss://"+redis.Addr,
		"--upstream-tls-ca", certs.CA, "--upstream-tls-cert", certs.ClientCert, "--upstream-tls-key", certs.ClientKey)
}

func TestCredentialsThatRedisDoesNotAskForCloseNothing(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--user", "sidecar", "on", ">pw", "~*", "+@all")
	strangerAt(t, "redis://sidecar:pw@"+redis.Addr).await(http.StatusOK)
	overTLS(t, "optional").await(http.StatusOK)
	if reads := redis.Calls("get"); reads > 0 {
		t.Errorf("asking made Redis count %d reads", reads)
	}
}

func TestAPasswordOnOneNodeClosesTheAdminAPIUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	cluster := rig.Cluster(t, 2, 0).Cluster
	s, node := strangerAt(t, cluster.Addr), redistest.Dial(t, cluster.Servers[1].Addr)
	for range 2 {
		s.await(http.StatusOK)
		node.Do("CONFIG", "SET", "requirepass", "secret")
		s.await(http.StatusForbidden)
		node.Do("CONFIG", "SET", "requirepass", "")
	}
	if warnings := s.Logs.FilterMessage(admin.TokenNeeded).Len(); warnings != 1 {
		t.Errorf("got %d warnings, want 1", warnings)
	}
}

func TestANewPasswordEndsAnEventStream(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	stream := strangerAt(t, redis.Addr).open("GET", "/api/v1/events", "", "text/event-stream")
	defer stream.Body.Close()
	if stream.StatusCode != http.StatusOK {
		t.Fatal(stream.Status)
	}
	ended := make(chan error, 1)
	go func(events io.Reader) {
		_, err := io.Copy(io.Discard, events)
		ended <- err
	}(stream.Body)
	redis.Do("CONFIG", "SET", "requirepass", "secret")
	redistest.Eventually(t, "the stream to end", func() bool { return len(ended) > 0 })
}

func TestWithNoAnswerFromRedisItsCredentialsDecide(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Freeze()
	defer redis.Thaw()
	strangerAt(t, "redis://:secret@"+redis.Addr).expectRefused()
	if status, answer := strangerAt(t, redis.Addr).call("PUT", "/api/v1/mode", `{"mode": "observe"}`); status != http.StatusOK {
		t.Errorf("with no credentials, got %d %s", status, answer)
	}
}

func TestWithNoAnswerFromRedisItsLastBeforeARestartDecides(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t, "--requirepass", "secret"), t.TempDir()
	first := strangerAt(t, redis.Addr, "--state-dir", dir)
	first.awaitWarning()
	first.Stop()
	redis.Stop()
	strangerAt(t, redis.Addr, "--state-dir", dir).expectRefused()
}
