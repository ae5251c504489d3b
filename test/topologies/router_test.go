package topologies_test

import (
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// router is a sidecar in front of any topology.
type router struct{ *rig.Sidecar }

// start runs a sidecar with rig.EasilyHot. A failed test shows all its log.
func start(t *testing.T, upstream string, flags ...string) *router {
	t.Helper()
	sidecar := rig.Start(t, upstream, rig.EasilyHot(flags...)...)
	t.Cleanup(func() {
		if t.Failed() {
			for _, entry := range sidecar.Logs.All() {
				t.Log(entry.Time.Format("15:04:05.000"), entry.Message, entry.ContextMap())
			}
		}
	})
	return &router{sidecar}
}

// tagOn returns a hash tag, with its braces, whose slot a primary serves.
func tagOn(cluster *redistest.Cluster, primary *redistest.Server) string {
	return "{" + cluster.KeyOn(primary, "tag") + "}"
}

// expectCached fails unless the cache comes to answer a GET of key with value.
func (r *router) expectCached(c *redistest.Conn, key, value string) {
	r.T.Helper()
	if got := r.Heat(c, "GET", key); got != rig.Bulk(value) {
		r.T.Fatalf("GET %s: the cache answered %q, want %q", key, got, value)
	}
}

// awaitAnew is await with a new client for each try, which may be turned away.
func (r *router) awaitAnew(command, want string) {
	r.T.Helper()
	r.Eventually(command+" to give a new client "+strconv.Quote(want), func() bool {
		c := r.Dial()
		defer c.Close()
		reply, _ := c.TryDo(strings.Fields(command)...)
		return reply == want
	})
}

// awaitPrimary waits until the sidecar takes a server for a primary with slots.
func (r *router) awaitPrimary(address string) {
	r.T.Helper()
	r.Eventually("the sidecar to follow "+address, func() bool {
		for _, n := range r.Nodes() {
			if n.Address == address && n.Slots > 0 {
				return true
			}
		}
		return false
	})
}
