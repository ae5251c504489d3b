package cluster

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestALostNode(t *testing.T) {
	runAll(t, 0, []behaviour{
		{"fails its own slots, and the clients with state on it", lostNodeFailsOnlyItsOwn},
	}, "--cluster-require-full-coverage", "no")
}

func lostNodeFailsOnlyItsOwn(r *routed) {
	c := r.client("MSET @a 1 @b 2 @c 3")
	worker, elsewhere := r.client(), r.client("WATCH @b", "GET @c")
	events, tracker := r.client("SUBSCRIBE __keyevent@0__:set"), r.client("HELLO 3", "CLIENT TRACKING on", "GET @c")
	watcher, queuing := r.client("WATCH @c"), r.client("MULTI", "INCR @c")
	r.send(worker, "BLPOP @c:jobs 0")
	rig.AwaitBlocked(r.T, 1, r.primaries[2])

	r.primaries[2].Stop()
	worker.ExpectClosed()
	events.ExpectClosed()
	tracker.ExpectClosed()
	r.send(queuing, "EXEC")
	r.send(watcher, "MULTI", "INCR @c", "EXEC")
	for name, read := range map[string]func() (string, error){"an open transaction": queuing.TryRead, "a watcher": watcher.TryRead} {
		if reply, err := read(); err == nil && !strings.HasPrefix(reply, "-CLUSTERDOWN") {
			r.T.Errorf("%s got %q", name, reply)
		}
	}
	queuing.ExpectClosed()
	watcher.ExpectClosed()

	for _, command := range []string{"STRLEN @c", "INCR @c", "EXISTS @a @c", "DBSIZE", "KEYS *", "SCRIPT FLUSH"} {
		r.expect(c, command, "-CLUSTERDOWN")
	}
	r.expect(c, "MGET @a @b", redistest.Encode("1", "2"))
	r.send(elsewhere, "MULTI", "INCR @b", "EXEC")
	elsewhere.ExpectNext(rig.OK, rig.Queued, rig.Array(rig.Integer(3)))
}
