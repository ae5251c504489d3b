package persist

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

// goBackInTime has Redis return to a moment at which it held changes that have since been written.
func (w *world) goBackInTime(remember, goBack func()) {
	s := w.start(views(soon) + strings.ReplaceAll(added(soon), "views", "likes"))
	both := func(n int) { send(w.t, s.Dial(), fmt.Sprint("INCRBY views:1 ", n), fmt.Sprint("INCRBY likes:1 ", n)) }
	awaitBoth := func(n int) {
		w.t.Helper()
		w.awaitColumn("views", 1, 200+n)
		w.awaitColumn("likes", 1, n)
		w.awaitNoMarks()
	}
	send(w.t, s.Dial(), "GET views:1")
	unlock := w.lockPost(1)
	both(5)
	remember()
	unlock()
	awaitBoth(5)
	both(500)
	awaitBoth(505)

	goBack()
	w.awaitServed(s, "205")
	both(1)
	awaitBoth(506)
	w.awaitEvent(s, "Redis has gone back in time")
	w.awaitServed(s, "706")
	s.Stop()
	w.expectColumn("views", 1, 706)
	w.expectColumn("likes", 1, 506)
}

// awaitServed waits until a sidecar gives this value for views:1.
func (w *world) awaitServed(s *sidecartest.Sidecar, want string) {
	w.t.Helper()
	w.await("views:1 is "+want, func() bool {
		c := s.Dial()
		defer c.Close()
		got, _ := c.TryDo("GET", "views:1")
		return got == redistest.Bulk(want)
	})
}

func TestARestartFromASnapshotNeitherLowersARowNorAddsTwice(t *testing.T) {
	onEachDatabase(t, func(w *world) { w.goBackInTime(func() { w.direct("SAVE") }, w.nodes[0].Restart) })
}

func TestNorDoesAFailoverToAReplicaThatLags(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica, relay := redistest.StartReplica(t, primary), redistest.StartRelay(t, primary.Addr)
	w := newWorld(t, servers.Database(t, origintest.SQLite), primary)
	w.addr = relay.Addr
	w.goBackInTime(func() {
		w.await("the replica has caught up", func() bool { return replica.Do("GET", "likes:1") == redistest.Bulk("5") })
		replica.Do("REPLICAOF", "NO", "ONE")
	}, func() {
		relay.PointAt(replica.Addr)
		primary.Stop()
		w.nodes[0] = replica
	})
}

// restartRedis takes as long as Redis is assumed to need to lose data and come back.
func (w *world) restartRedis() {
	time.Sleep(time.Second)
	w.nodes[0].Restart()
}

func TestNorDoesARestartAfterAStopHasWrittenEarly(t *testing.T) {
	const posts = 600 // more than the ledger lists
	w := onSQLite(t)
	w.db.Fill("posts", posts-10, func(i int) string { return fmt.Sprintf("%d, 200, 0, 0", 10+i) })
	s := w.start(added(never))
	var commands []string
	for id := 1; id <= posts; id++ {
		commands = append(commands, fmt.Sprint("INCR views:", id))
	}
	send(t, s.Dial(), commands...)
	w.await("all are marked", func() bool { return s.Stats().Persist.Backlog == posts })
	w.direct("SAVE")
	s.Stop()
	w.restartRedis()
	s = w.start(added(never))
	send(t, s.Dial(), commands[100:]...)
	s.Stop()
	w.awaitNoMarks()
	w.awaitText("SELECT COUNT(*) FROM posts WHERE views = CASE WHEN id <= 100 THEN 201 ELSE 202 END", fmt.Sprint(posts))
}

func TestNorDoSubKeysThatASnapshotHasUnfolded(t *testing.T) {
	w := onSQLite(t)
	rule := views(soon) + "    split: 4\n    max_age: 1m\n"
	s, sent := w.start(rule), 0
	c, control := s.Dial(), redistest.Dial(t, w.addr)
	w.await("a snapshot has more in the sub-keys than in the key", func() bool {
		send(t, c, slices.Repeat([]string{"INCR views:1"}, 20)...)
		sent += 20
		defer w.direct("CLIENT UNPAUSE")
		return number(t, send(t, control, "CLIENT PAUSE 10000 WRITE", "SAVE", "GET views:1")) < 200+sent
	})
	s.Stop()
	w.expectColumn("views", 1, 200+sent)
	w.restartRedis()

	s = w.start(rule)
	send(t, s.Dial(), "GET views:1", "INCR views:1")
	s.Stop()
	w.expectColumn("views", 1, 201+sent)
}
