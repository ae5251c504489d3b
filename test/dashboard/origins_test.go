package dashboard

import (
	"fmt"
	"testing"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestCountsAreSeenToReachTheirOriginUntilItFails(t *testing.T) {
	t.Parallel()
	var servers origintest.Servers
	t.Cleanup(servers.Close)
	db := servers.Database(t, origintest.Postgres)
	db.Exec("CREATE TABLE counts (likes INTEGER)")
	db.Exec("INSERT INTO counts VALUES (0)")
	config := rig.ConfigFile(t, fmt.Sprintf(`
origins: {shop: {url: %q, timeout: 5s}}
rules: [{match: likes, persist: {origin: shop, query: "UPDATE counts SET likes = $1", args: [value], overwrite: true, every: 100ms}}]
`, db.URL))
	s := start(t, redistest.Start(t), "--config", config)
	send(t, s, 1, "INCR", "likes")
	p := open(t, s.AdminURL)
	p.sees("#checks li", "Origin", "up", "shop")
	p.sees("#checks li", "Persist", "on time", "written by this sidecar")

	db.Stop()
	p.sees("#alerts", "An origin is down.", "shop")
	p.sees("#checks li", "Origin", "down", "failed")
	p.sees("#checks li", "Persist", "late", "1 waiting")
}
