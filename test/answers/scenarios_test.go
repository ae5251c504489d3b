package answers

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	// longMaxAge outlasts a test, so that a stale entry cannot pass by expiring.
	longMaxAge = "--max-age=5m"
	// smallCache makes a sidecar quick to start.
	smallCache = "--cache-size=8MiB"
)

func TestScenariosGetTheAnswersOfRedis(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	furtherSetups := map[string][]setup{
		"handshakes": {newClients},
		"streams":    {newClients, unixSockets},
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".txt")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			compareAll(t, string(script), append(furtherSetups[name], everyKeyHot)...)
		})
	}
}

// setup is one way to put a sidecar between the clients and a server.
type setup struct {
	name  string
	start func(*testing.T, *redistest.Server) *player
}

var (
	// The first commands of a client take its own connection.
	newClients = setup{"new clients", func(t *testing.T, server *redistest.Server) *player {
		sidecar := rig.Start(t, server.Addr, longMaxAge, smallCache)
		return &player{t: t, server: server, sidecar: sidecar, addr: sidecar.Addr}
	}}

	// All that can take a lane, be merged or be cached does so from the start.
	everyKeyHot = setup{"every key hot", func(t *testing.T, server *redistest.Server) *player {
		sidecar := rig.Start(t, server.Addr, longMaxAge, smallCache, "--threshold=1")
		return &player{t: t, server: server, sidecar: sidecar, addr: sidecar.Addr, joins: true}
	}}

	unixSockets = setup{"unix sockets", func(t *testing.T, server *redistest.Server) *player {
		path := filepath.Join(filepath.Dir(server.Socket), "sidecar.sock")
		sidecar := rig.Start(t, "unix://"+server.Socket, longMaxAge, smallCache, "--threshold=1", "--listen=unix://"+path)
		return &player{t: t, server: server, sidecar: sidecar, addr: path, joins: true}
	}}
)

// compareAll plays each scenario straight to Redis, and then in each setup.
func compareAll(t *testing.T, script string, setups ...setup) {
	for _, s := range parseScenarios(t, script) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, s.serverArgs...)
			reference := (&player{t: t, server: server, addr: server.Addr}).play(s)
			for _, su := range setups {
				t.Run(su.name, func(t *testing.T) {
					p := su.start(t, redistest.Start(t, s.serverArgs...))
					p.reference = reference
					p.play(s)
				})
			}
		})
	}
}
