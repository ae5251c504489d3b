// Package sidecartest runs a whole sidecar inside a test, on free loopback ports.
package sidecartest

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"heatsink/internal/app"
	"heatsink/internal/config"
	"heatsink/internal/testutil/redistest"
)

// Sidecar is a running sidecar. The test's cleanup stops it.
type Sidecar struct {
	*app.App
	Addr     string // the first address that clients connect to
	AdminURL string
	Logs     *observer.ObservedLogs

	// Stop stops it gracefully and waits. It may be called more than once.
	Stop func()

	t testing.TB
}

// Start runs a sidecar in front of upstream, with further command-line flags.
func Start(t testing.TB, upstream string, flags ...string) *Sidecar {
	t.Helper()
	cfg, err := config.Load(arguments(upstream, flags), noEnvironment)
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.DebugLevel)
	a, err := app.New(cfg, zap.New(core))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- a.Run(ctx) }()

	s := &Sidecar{App: a, Addr: a.Addrs()[0].String(), AdminURL: "http://" + a.AdminAddr().String(), Logs: logs, t: t}
	s.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-stopped; err != nil {
			t.Errorf("the sidecar stopped with %v", err)
		}
	})
	t.Cleanup(func() {
		if s.Stop(); t.Failed() {
			warnings := logs.Filter(func(e observer.LoggedEntry) bool { return e.Level >= zap.WarnLevel }).All()
			for _, e := range warnings[max(len(warnings)-20, 0):] {
				t.Log(e.Time.Format("15:04:05.000"), e.Message, e.ContextMap())
			}
		}
	})
	return s
}

func arguments(upstream string, flags []string) []string {
	return append([]string{"--upstream", upstream, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--drain-timeout", "1s"}, flags...)
}

func noEnvironment(string) (string, bool) { return "", false }

// ConfigFile writes a configuration file, and returns its path for --config.
func ConfigFile(t testing.TB, yaml string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "heatsink.yaml")
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Dial connects a client.
func (s *Sidecar) Dial() *redistest.Conn {
	s.t.Helper()
	return redistest.Dial(s.t, s.Addr)
}

// JoinLane returns when conn's plain commands take a lane, which opens in the
// background. No other client may be sending.
func (s *Sidecar) JoinLane(conn *redistest.Conn) {
	s.t.Helper()
	before := s.Traffic().Lane
	redistest.Eventually(s.t, "a command takes the lane", func() bool {
		conn.Do("PING")
		return s.Traffic().Lane > before
	})
}

// Heat repeats a read until the cache answers it, and returns that answer. No
// other client may be getting hits.
func (s *Sidecar) Heat(conn *redistest.Conn, read ...string) (reply string) {
	s.t.Helper()
	redistest.Eventually(s.t, "the cache answers "+read[0], func() bool {
		for range 20 {
			conn.Do(read...)
		}
		var hit bool
		reply, hit = s.Hit(conn, read...)
		return hit
	})
	return reply
}

// Hit sends a read, and reports whether the cache answered it. No other client
// may be getting hits.
func (s *Sidecar) Hit(conn *redistest.Conn, read ...string) (reply string, hit bool) {
	s.t.Helper()
	before := s.Traffic().Cache
	reply = conn.Do(read...)
	return reply, s.Traffic().Cache > before
}
