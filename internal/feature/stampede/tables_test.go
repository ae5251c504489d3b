package stampede

import (
	"bytes"
	"strconv"
	"testing"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
)

func idle() *Refresher {
	return New(Config{Env: feature.Env{Events: new(events.Log), Log: zap.NewNop()}})
}

func numbered(n int) feature.Key {
	return feature.Key{Name: []byte(strconv.Itoa(n)), Policy: new(rules.Policy)}
}

func TestEntriesAreBoundedAndForgottenUnlessBusy(t *testing.T) {
	r := idle()
	for n := range maxEntries {
		r.entryFor(numbered(n), 0).extending = n == 7
	}
	if r.entryFor(numbered(-1), 0) != nil || r.Stats().FallbacksFull != 1 {
		t.Error("an entry was added past the limit, or that was not counted")
	}
	if r.entries.sweep(entryLife); len(r.entries.byKey) != 1 || r.entries.find(numbered(7)) == nil {
		t.Errorf("%d entries are kept, want the busy one", len(r.entries.byKey))
	}
}

func TestADebtEndsWithItsTimeOrItsKeysRebuild(t *testing.T) {
	b, x, y := &idle().rebuilders, new(entry), new(entry)
	b.add(1, x, debt{until: 10}, 0)
	b.add(1, y, debt{until: 30}, 0)
	b.add(1, y, debt{until: 20}, 0)
	if early, late := b.owed(1, y, 5), b.owed(1, y, 25); !early.elsewhere || late.elsewhere || !late.here || b.owed(1, y, 30).here || b.owed(2, y, 0).here {
		t.Errorf("got %+v and %+v", early, late)
	}
	y.rebuilds.Add(1)
	if b.sweep(10); len(b.byClient) != 0 {
		t.Errorf("%v is kept", b.byClient)
	}
}

func TestDebtsAndAllowancesAreBounded(t *testing.T) {
	r, e := idle(), new(entry)
	for n := range maxDebts + 1 {
		r.rebuilders.add(uint64(n), e, debt{until: 1}, 0)
		r.allowances.learn(&turn{nils: 1, policy: &rules.Policy{Match: strconv.Itoa(n)}}, 0)
	}
	if len(r.rebuilders.byClient) != maxDebts || len(r.allowances.byRule) > maxAllowances {
		t.Errorf("%d debts and %d allowances", len(r.rebuilders.byClient), len(r.allowances.byRule))
	}
}

func TestOnlyNilsThatDrawFewWritesEarnMore(t *testing.T) {
	least := leastAllowance()
	for _, c := range []struct {
		what         string
		before       allowance
		kind         turnKind
		nils, writes int
		want         allowance
	}{
		{"a second check", least, laterTurn, 2, 1, allowance{2, 4}},
		{"a second caller", least, laterTurn, 2, 2, least},
		{"a stampede", allowance{2, 40}, lapsed, 20, 20, least},
		{"a lock", least, lapsed, 20, 1, allowance{2, 40}},
		{"a lock that was won elsewhere", least, lapsed, 20, 0, allowance{2, 40}},
		{"a lock in each of four processes", least, lapsed, 24, 4, allowance{2, 48}},
		{"a lock, when two nils were too few", allowance{2, 40}, laterTurn, 21, 1, allowance{40, 42}},
		{"second checks with no lock", allowance{2, 40}, lapsed, 39, 20, allowance{2, 2}},
		{"a crowd", allowance{2, maxNils}, lapsed, 5000, 1, allowance{maxNils, maxNils}},
		{"enough nils", allowance{2, 40}, firstTurn, 2, 1, allowance{2, 40}},
		{"one was enough", allowance{2, 40}, firstTurn, 1, 1, least},
		{"writes that pass the sidecar by", allowance{40, 40}, firstTurn, 20, 0, least},
	} {
		if got := c.before.after(c.kind, c.nils, c.writes); got != c.want {
			t.Errorf("%s: got %v, want %v", c.what, got, c.want)
		}
	}
}

func TestAStampedeOnOneKeyOutweighsTheFirstWriteOfAnother(t *testing.T) {
	s, p := &idle().allowances, &rules.Policy{Lease: 10}
	for _, step := range []struct {
		at           time.Duration
		kind         turnKind
		nils, writes int
		want         allowance
	}{
		{0, lapsed, 20, 1, allowance{2, 40}},
		{1, firstTurn, 1, 1, allowance{2, 40}}, // it began before that was learnt
		{2, lapsed, 20, 20, leastAllowance()},
		{21, lapsed, 20, 1, leastAllowance()},
		{22, lapsed, 20, 1, allowance{2, 40}},
	} {
		s.learn(&turn{policy: p, allowance: leastAllowance(), kind: step.kind, nils: step.nils, writes: step.writes}, step.at)
		if got := s.of(p); got != step.want {
			t.Fatalf("%+v: got %v", step, got)
		}
	}
}

func TestTheWritesOfOneHashCountAsOneRebuild(t *testing.T) {
	counted := &turn{policy: &rules.Policy{Lease: 10}, countUntil: 10}
	for _, step := range []struct {
		at     time.Duration
		write  string
		writes int
	}{
		{0, "HSETEX k", 0}, {0, "HSET k a 1 b 2", 1}, {1, "HSET k c a", 1}, {2, "HSETEX k EX 9 FIELDS 1 d a", 1},
		{3, "HMSET k b 2 a 1", 2}, {19, "HSETEX k FIELDS 1 a 1", 3}, {19, "SET k v", 4}, {20, "SET k v", 4},
	} {
		args := bytes.Fields([]byte(step.write))
		if counted.countWrite(command.Lookup(args), args, step.at); counted.writes != step.writes {
			t.Fatalf("%+v: got %d", step, counted.writes)
		}
	}
}
