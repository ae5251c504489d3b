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
	// longWindow lets a key reach the default threshold on a slow machine.
	longWindow = "--window=1m"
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
		"handshakes": {newClients, newPooledClients},
		"streams":    {newClients, newPooledClients, unixSockets},
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".txt")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			compareAll(t, string(script), append(furtherSetups[name], everyKeyHot, pooled)...)
		})
	}
}

// notWithAPool gives the reason for each scenario that is left out with --pool.
var notWithAPool = map[string]string{
	"deleting a user closes its idle client": "Redis has no connection of that client to close, so it ends at its next command",
}

// setup is one way to put a sidecar between the clients and a server.
type setup struct {
	name  string
	flags []string
	joins bool // see player
	unix  bool // on both sides of the sidecar
}

var (
	// The first commands of a client are the scenario's, and no lane is open for them.
	newClients       = setup{name: "new clients", flags: []string{longWindow}}
	newPooledClients = setup{name: "new pooled clients", flags: []string{longWindow, rig.Pool}}

	// All that can take a lane, be merged or be cached does so from the start.
	everyKeyHot = setup{name: "every key hot", flags: []string{"--threshold=1"}, joins: true}
	pooled      = setup{name: "pooled", flags: []string{"--threshold=1", rig.Pool}, joins: true}
	unixSockets = setup{name: "unix sockets", flags: []string{"--threshold=1"}, joins: true, unix: true}
)

func (su setup) plays(s scenario) bool {
	return notWithAPool[s.name] == "" || !rig.Pools(su.flags...)
}

func (su setup) start(t *testing.T, server *redistest.Server) *player {
	p := &player{t: t, server: server, joins: su.joins}
	flags := append([]string{longMaxAge, smallCache}, su.flags...)
	if su.unix {
		p.addr = filepath.Join(filepath.Dir(server.Socket), "sidecar.sock")
		p.sidecar = rig.Start(t, "unix://"+server.Socket, append(flags, "--listen=unix://"+p.addr)...)
	} else {
		p.sidecar = rig.Start(t, server.Addr, flags...)
		p.addr = p.sidecar.Addr
	}
	return p
}

// compareAll plays each scenario straight to Redis, and then in each setup.
func compareAll(t *testing.T, script string, setups ...setup) {
	for _, s := range parseScenarios(t, script) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, s.serverArgs...)
			reference := (&player{t: t, server: server, addr: server.Addr}).play(s)
			for _, su := range setups {
				if !su.plays(s) {
					continue
				}
				t.Run(su.name, func(t *testing.T) {
					p := su.start(t, redistest.Start(t, s.serverArgs...))
					p.reference = reference
					p.play(s)
				})
			}
		})
	}
}
