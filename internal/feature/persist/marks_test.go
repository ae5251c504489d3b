package persist

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

func TestAHotKeyHasOneNoteAndAllocatesNothing(t *testing.T) {
	n, name := newNotes(new(counts)), []byte("views:"+strings.Repeat("7", 100))
	if allocs := testing.AllocsPerRun(100, func() { n.add(0, name, nil)() }); allocs > 0 || len(n.byKey) != 1 {
		t.Errorf("%v allocations, and %d notes", allocs, len(n.byKey))
	}
}

func TestChangesPastTheLimitAskForARepair(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(merging, 0)
	var keys []dbkey.Key
	for i := range maxNotes + 3 {
		keys = append(keys, dbkey.Key{DB: 0, Name: "views:" + strconv.Itoa(i)})
		a.p.notes.add(0, []byte(keys[i].Name), nil)
	}
	a.expect(keys)
	if got := a.p.Stats(); len(a.p.notes.byKey) != maxNotes || !a.p.notes.lost.Load() || len(a.unmarked) != maxNotes || got.Dropped != 6 {
		t.Errorf("%d notes, and %+v", len(a.p.notes.byKey), got)
	}
	_, _, err := a.beat()
	if a.must(err); r.redis.Do("HEXISTS", a.backlog.name("state"), "wanted") != ":1\r\n" {
		t.Error("no repair is wanted")
	}
}

func TestNotesAreKeptWhileRedisIsAwayAndFallOverdue(t *testing.T) {
	a := onSQLite(t).sidecar(merging, 0)
	a.expect([]dbkey.Key{{DB: 0, Name: "views:1"}})
	a.remote.before = func([]string) error { return errors.New("down") }
	_, _ = a.flush()
	a.notedAt = a.notedAt.Add(-2 * time.Hour)
	if got := a.p.Stats(); got.OverdueSeconds < 3600 || got.Failures != 1 {
		t.Errorf("got %+v", got)
	}
	a.remote.before = nil
	_, err := a.flush()
	if a.must(err); a.extent().marks != 1 || a.extent().last < 59*time.Minute || a.p.Stats().OverdueSeconds > 0 {
		t.Errorf("got %+v, and %+v", a.extent(), a.p.Stats())
	}
}

func TestAFullBacklogTakesNoNewMarkAndBringsOldOnesForward(t *testing.T) {
	a := onSQLite(t).sidecar(merging, 0)
	a.backlog.limit = 2
	in := func(db int, delay time.Duration) mark { return mark{dbkey.Key{DB: db, Name: "views:1"}, delay} }
	dropped, err := a.backlog.add([]mark{in(0, time.Hour), in(1, time.Hour), in(2, 0), in(1, 0), in(1, time.Hour)})
	a.must(err)
	c, err := a.backlog.claim(a.token, &a.ledger, 0)
	if a.must(err); dropped != 1 || len(c.keys) != 1 || c.keys[0].DB != 1 || a.extent().marks != 2 {
		t.Errorf("%d dropped, and %v due", dropped, c.keys)
	}
}

func TestALateSettlementLeavesALaterClaim(t *testing.T) {
	a := onSQLite(t).sidecar(merging, 0)
	a.do("SET views:1 5")
	first, err := a.backlog.claim(a.token, &a.ledger, 0)
	a.must(err)
	_, err = a.backlog.claim(a.token, &a.ledger, 0)
	a.must(err)
	if a.must(a.backlog.settle(first, marksOf(first.keys, ended))); a.extent().marks != 1 {
		t.Error("the mark has gone")
	}
}

func TestWhoGetsTheLock(t *testing.T) {
	a := onSQLite(t).sidecar(merging, 0)
	for i, step := range []struct {
		term string
		held bool
	}{{"b", false}, {stopping + "c", true}, {"b", false}, {stopping + "d", false}} {
		_, err := a.backlog.call(releaseScript, "lock state", "nobody")
		a.must(err)
		if ledger, err := a.backlog.call(bidScript, "lock state", step.term, "60000", "new"); err != nil || (ledger.String() == a.ledger.id) != step.held {
			t.Errorf("step %d, %+v: got %q, %v", i, step, ledger.String(), err)
		}
	}
	if _, err := a.backlog.claim(a.token, &a.ledger, 0); !errors.Is(err, errNotHeld) || !errors.Is(a.renew(), errNotHeld) {
		t.Errorf("the first holder got %v", err)
	}
}

func TestAPassResumesAndThenWaitsUnlessAHolderCrashed(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(merging, 0)
	resume := func() string {
		reply, err := a.backlog.call(resumeScript, "state", script.Millis(time.Hour))
		a.must(err)
		return string(reply.Raw)
	}
	advance := func(from, to string) {
		_, err := a.backlog.call(advanceScript, "state", from, to)
		a.must(err)
	}
	resume()
	advance("0", "77")
	if advance("5", "0"); resume() != "$2\r\n77\r\n" {
		t.Fatalf("the pass is at %q", resume())
	}
	advance("77", "0")
	if r.redis.Do("HINCRBY", a.backlog.name("state"), "ended", "-60000"); resume()[0] != ':' {
		t.Fatal("another pass began at once")
	}
	if a.takeOver(); resume() != "$1\r\n0\r\n" {
		t.Fatal("no pass began after a crash")
	}
}

func TestStoredNamesDoNotChange(t *testing.T) {
	a := onSQLite(t).sidecar(merging, 0)
	got := a.backlog.name("due") + " " + dbkey.Key{DB: 3, Name: "views:1"}.Member()
	var old string
	for part := range oldParts {
		old += a.upgrade.backlog(part).name("due") + " "
	}
	if got != "heatsink:persist:v2:32797cd8ff9d:{3560}:due 3:views:1" || !strings.Contains(old, "heatsink:persist:v1:32797cd8ff9d:{6079}:due ") {
		t.Errorf("got %s and %s", got, old)
	}
}

func TestARefusedCommitIsNarrowedToItsRow(t *testing.T) {
	r := onSQLite(t)
	r.db.Exec("INSERT INTO owners VALUES (1)")
	a := r.sidecar(owning, 0)
	a.do("SET owner:1 1", "SET owner:2 1", "SET owner:3 404", "SET owner:4 1", "SET owner:5 1")
	a.must(a.writeDue())
	if got := r.db.Text("SELECT GROUP_CONCAT(id) FROM posts WHERE owner IS NOT NULL"); got != "1,2,4,5" || a.extent().marks != 1 {
		t.Errorf("the rows %s were written, and %+v is left", got, a.extent())
	}
}

func TestRetriesBackOffAndAreBounded(t *testing.T) {
	r := round{term: onSQLite(t).sidecar(merging, 0).term}
	delayOf := func(db int) time.Duration {
		r.retry(dbkey.Key{DB: db, Name: "k"}, refusedDelays, "", nil)
		return r.marks[len(r.marks)-1].delay
	}
	for _, want := range []time.Duration{1, 2, 4, 8, 16, 32, 60, 60} {
		if got := delayOf(0); got != want*time.Second {
			t.Fatalf("got %v, want %d s", got, want)
		}
	}
	for db := range maxRetries {
		delayOf(db)
	}
	if got := delayOf(maxRetries); got != time.Minute || len(r.retries) != maxRetries {
		t.Errorf("past the limit: %v, with %d remembered", got, len(r.retries))
	}
}

func TestTheMarkerOfAnAbsentRowIsNotWritten(t *testing.T) {
	r := onSQLite(t)
	a := r.sidecar(merging, 0)
	for _, value := range []string{"1000", "none"} {
		a.do("SET views:1 " + value)
		a.finish()
	}
	r.expectViews(1000, "after the marker")
}
