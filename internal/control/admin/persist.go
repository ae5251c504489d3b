package admin

// PersistStats is the figures of persist rules.
type PersistStats struct {
	Backlog, OverdueSeconds, Locks              int
	Written, Unmatched, Missing, Unfit, Retried uint64
	Transactions, Failures, Dropped, Repairs    uint64
}

func (s PersistStats) figures() []figure {
	return []figure{
		gauge("persist_backlog", s.Backlog, "Changed keys that wait to be written back, by any sidecar."),
		gauge("persist_overdue_seconds", s.OverdueSeconds, "How long ago the first of them was to be written."),
		gauge("persist_locks", s.Locks, "Rules whose keys this sidecar writes back."),
		counterBy("persist_keys", "result", "Changed keys that this sidecar has dealt with.",
			sample{"written", s.Written},
			sample{"unmatched", s.Unmatched},
			sample{"missing", s.Missing},
			sample{"unfit", s.Unfit},
			sample{"retried", s.Retried}),
		counter("persist_transactions", s.Transactions, "Transactions committed."),
		counter("persist_failures", s.Failures, "Attempts to mark, write or repair that Redis or the database failed."),
		counter("persist_marks_dropped", s.Dropped, "Changes that found no room in the backlog, and were left to a repair pass."),
		counter("persist_repairs", s.Repairs, "Repair passes that this sidecar has finished."),
	}
}
