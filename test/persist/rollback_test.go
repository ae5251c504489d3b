package persist

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// goBackInTime has Redis return to a moment at which it held changes that have since been written.
func (w *world) goBackInTime(remember, goBack func()) {
	s := w.start(views(soon) + strings.ReplaceAll(added(soon), "views", "likes"))
	both := func(n int) { s.Dial().RunPipeline(fmt.Sprint("INCRBY views:1 ", n), fmt.Sprint("INCRBY likes:1 ", n)) }
	awaitBoth := func(n int) {
		w.T.Helper()
		w.awaitColumn("views", 1, 200+n)
		w.awaitColumn("likes", 1, n)
		w.awaitNoMarks()
	}
	s.Dial().RunPipeline("GET views:1")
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
	s.AwaitEvent("persist", "Redis has gone back in time")
	w.awaitServed(s, "706")
	s.Stop()
	w.expectColumn("views", 1, 706)
	w.expectColumn("likes", 1, 506)
}

// awaitServed waits until a sidecar gives this value for views:1.
func (w *world) awaitServed(s *rig.Sidecar, want string) {
	w.T.Helper()
	w.await("views:1 is "+want, func() bool {
		c := s.Dial()
		defer c.Close()
		got, _ := c.TryDo("GET", "views:1")
		return got == redistest.Bulk(want)
	})
}

func TestARestartFromASnapshotNeitherLowersARowNorAddsTwice(t *testing.T) {
	onEachDatabase(t, func(w *world) { w.goBackInTime(func() { w.Ask("SAVE") }, w.Servers[0].Restart) })
}

func TestNorDoesAFailoverToAReplicaThatLags(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica, relay := redistest.StartReplica(t, primary), redistest.StartRelay(t, primary.Addr)
	w := newWorld(servers.Database(t, origintest.SQLite), rig.On(t, primary))
	w.Addr = relay.Addr
	w.goBackInTime(func() {
		w.await("the replica has caught up", func() bool { return replica.Do("GET", "likes:1") == redistest.Bulk("5") })
		replica.Do("REPLICAOF", "NO", "ONE")
	}, func() {
		relay.PointAt(replica.Addr)
		primary.Stop()
		w.Servers[0] = replica
	})
}

// restartRedis takes as long as Redis is assumed to need to lose data and come back.
func (w *world) restartRedis() {
	time.Sleep(time.Second)
	w.Servers[0].Restart()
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
	s.Dial().RunPipeline(commands...)
	w.await("all are marked", func() bool { return s.Stats().Persist.Backlog == posts })
	w.Ask("SAVE")
	s.Stop()
	w.restartRedis()
	s = w.start(added(never))
	s.Dial().RunPipeline(commands[100:]...)
	s.Stop()
	w.awaitNoMarks()
	w.awaitText("SELECT COUNT(*) FROM posts WHERE views = CASE WHEN id <= 100 THEN 201 ELSE 202 END", fmt.Sprint(posts))
}

func TestNorDoSubKeysThatASnapshotHasUnfolded(t *testing.T) {
	w := onSQLite(t)
	rule := views(soon) + "    split: 4\n    max_age: 1m\n"
	s, sent := w.start(rule), 0
	c, control := s.Dial(), redistest.Dial(t, w.Addr)
	w.await("a snapshot has more in the sub-keys than in the key", func() bool {
		c.RunPipeline(slices.Repeat([]string{"INCR views:1"}, 20)...)
		sent += 20
		defer w.Ask("CLIENT UNPAUSE")
		return redistest.Number(t, control.RunPipeline("CLIENT PAUSE 10000 WRITE", "SAVE", "GET views:1")) < 200+sent
	})
	s.Stop()
	w.expectColumn("views", 1, 200+sent)
	w.restartRedis()

	s = w.start(rule)
	s.Dial().RunPipeline("GET views:1", "INCR views:1")
	s.Stop()
	w.expectColumn("views", 1, 201+sent)
}
