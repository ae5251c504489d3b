package persist

import (
	"sync/atomic"

	"go.uber.org/zap"

	"heatsink/internal/feature/change"
)

// Stats is the state of the backlogs, which all sidecars of a rule see alike, and
// what this one has done.
// The tags declare the metrics, as admin.Stats describes.
type Stats struct {
	Backlog        int `gauge:"persist_backlog" help:"Changed keys that wait to be written back, by any sidecar."`
	OverdueSeconds int `gauge:"persist_overdue_seconds" help:"How long ago the first of them was to be written."`
	Locks          int `gauge:"persist_locks" help:"Rules whose keys this sidecar writes back."`

	// Each key that is dealt with is in one of these.
	Written   uint64 `counter:"persist_keys" label:"result=written" help:"Changed keys that this sidecar has dealt with."`
	Unmatched uint64 `counter:"persist_keys" label:"result=unmatched"`
	Missing   uint64 `counter:"persist_keys" label:"result=missing"`
	Unfit     uint64 `counter:"persist_keys" label:"result=unfit"`
	Retried   uint64 `counter:"persist_keys" label:"result=retried"`

	Transactions uint64 `counter:"persist_transactions" help:"Transactions committed."`
	Failures     uint64 `counter:"persist_failures" help:"Attempts to mark, write or repair that Redis or the database failed."`
	Dropped      uint64 `counter:"persist_marks_dropped" help:"Changes that found no room in the backlog, and were left to a repair pass."`
	Repairs      uint64 `counter:"persist_repairs" help:"Repair passes that this sidecar has finished."`
}

type counts struct {
	written, unmatched, missing, unfit, retried atomic.Uint64
	transactions, failures, dropped, repairs    atomic.Uint64
}

// Stats returns the figures. Those of the backlogs can be two seconds old.
func (p *Persister) Stats() Stats {
	n := &p.counts
	stats := Stats{
		Written: n.written.Load(), Unmatched: n.unmatched.Load(), Missing: n.missing.Load(), Unfit: n.unfit.Load(),
		Retried: n.retried.Load(), Transactions: n.transactions.Load(), Failures: n.failures.Load(),
		Dropped: n.dropped.Load(), Repairs: n.repairs.Load(),
	}
	for _, j := range p.allJobs() {
		leads := false
		for _, s := range j.allShards() {
			marks, overdue := s.status()
			stats.Backlog += marks
			stats.OverdueSeconds = max(stats.OverdueSeconds, int(overdue.Seconds()))
			leads = leads || s.leading.Load()
		}
		if leads {
			stats.Locks++
		}
	}
	return stats
}

// trouble counts a task's failures, and tells when they start and when they end.
type trouble struct {
	p       *Persister
	task    string
	failing atomic.Bool
}

func (t *trouble) report(err error) {
	if err != nil {
		t.p.counts.failures.Add(1)
	}
	switch cfg := &t.p.cfg; {
	case t.failing.Swap(err != nil) == (err != nil):
	case err != nil:
		cfg.Events.Note(change.Event, t.task+" fails; the log says why")
		cfg.Log.Warn("persist: "+t.task+" fails, and is tried again", zap.Error(err))
	default:
		cfg.Events.Note(change.Event, t.task+" works again")
		cfg.Log.Info("persist: " + t.task + " works again")
	}
}
