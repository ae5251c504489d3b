package persist

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/redcon"
	"golang.org/x/sync/errgroup"

	"heatsink/internal/feature/change"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

const (
	// maxFolding is how many keys are folded at a time.
	maxFolding = 32
	// maxRetries bounds the rows whose delay is remembered. Others get the longest.
	maxRetries = 4096
)

// A row that fails is tried again after a delay that doubles, from the first of these to the second.
var (
	refusedDelays = [2]time.Duration{time.Second, time.Minute}
	lockedDelays  = [2]time.Duration{tick, 2 * time.Second}
)

// round is the writing of one claim.
type round struct {
	*term
	rule   *rule
	parts  []change.Part
	origin *origin.Origin
	claim  claim
	writer change.Writer
	ahead  time.Duration // if not 0, all changes are taken, and no mark is kept for sooner than this

	oldLock   *string // upgrade.hold, from before the changes were taken
	readsBack bool    // the rule's load reads the rows in this origin
	prepared  bool    // the database is known to accept the query
	locked    []*row
	marks     []mark // what becomes of each key that has been dealt with
}

// write deals with the marks that are due within ahead, and keeps none for sooner.
// After an error, the keys that it did not get to stay claimed.
func (t *term) write(ctx context.Context, ahead time.Duration) (claim, error) {
	r := round{term: t, rule: t.rule.Load(), ahead: ahead}
	if err := r.begin(ctx); err != nil || len(r.claim.keys) == 0 {
		return r.claim, err
	}
	rows, err := r.take(ctx)
	if err == nil && len(rows) > 0 && r.ledger.kept {
		err = r.backlog.stamp(r.claim, &r.ledger)
	}
	if err == nil {
		err = r.storeAll(ctx, rows)
	}
	r.settle(rows)
	return r.claim, cmp.Or(err, t.backlog.settle(r.claim, r.marks))
}

func (r *round) begin(ctx context.Context) (err error) {
	if r.origin, err = r.p.cfg.Origins.Get(r.rule.Persist.Origin); err != nil {
		return err
	}
	if err := cmp.Or(r.upgrade.ensureSeen(), r.open(ctx, r.rule, r.origin)); err != nil {
		return err
	}
	if r.settleListed(); len(r.ledger.unsettled) >= maxUnsettled {
		return errors.New("too many changes are written, and not yet settled in Redis")
	}
	r.claim, err = r.backlog.claim(r.token, &r.ledger, r.ahead)
	if r.parts, r.writer = change.Parts(r.rule.Policy), (change.Writer{Ledger: r.ledger.id, Round: r.claim.id}); r.claim.lost {
		r.rolledBack = true
		r.wantsRepair.Store(true)
		r.p.cfg.Events.Note(change.Event, "Redis has gone back in time; changes of "+r.rule.Match+" that were written before are passed over")
	}
	return err
}

// eachKey runs a script on keys, which may be in several databases, and gives done each reply.
func eachKey(own func(int) script.Runner, keys []dbkey.Key, call func(dbkey.Key) script.Call, done func(dbkey.Key, redcon.RESP, error)) {
	byDB := make(map[int][]dbkey.Key)
	for _, k := range keys {
		byDB[k.DB] = append(byDB[k.DB], k)
	}
	for db, keys := range byDB {
		calls := make([]script.Call, len(keys))
		for i, k := range keys {
			calls[i] = call(k)
		}
		replies, err := script.RunAll(own(db), calls...)
		for i, k := range keys {
			switch {
			case replies == nil:
				done(k, redcon.RESP{}, err)
			case replies[i].Type == redcon.Error:
				done(k, redcon.RESP{}, script.Refusal(replies[i].Data))
			default:
				done(k, replies[i], nil)
			}
		}
	}
}

// settleListed settles what an earlier round has committed and could not.
func (r *round) settleListed() {
	var keys []dbkey.Key
	for k := range r.ledger.unsettled {
		keys = append(keys, k)
	}
	eachKey(r.p.cfg.Own, keys, func(k dbkey.Key) script.Call { return r.rule.key(k).Settle(r.ledger.unsettled[k], nil, nil) }, func(k dbkey.Key, _ redcon.RESP, err error) {
		if err == nil {
			delete(r.ledger.unsettled, k)
		}
	})
}

// take returns the rows to write, in order, and deals with the other keys.
func (r *round) take(ctx context.Context) (rows []*row, err error) {
	r.oldLock = r.upgrade.hold.Load()
	until, active := r.upgrade.until()
	asks, keys := make(map[dbkey.Key]change.Ask), r.fold(r.ours())
	for _, k := range keys {
		asks[k] = change.Ask{Writer: r.writer, Written: r.ledger.written[k], Void: r.claim.void, All: r.ahead > 0 || active, Upgraded: until}
	}
	for try := 0; len(keys) > 0 && err == nil; try++ {
		foreign := make(map[change.Writer][]dbkey.Key)
		eachKey(r.p.cfg.Own, keys, func(k dbkey.Key) script.Call { return r.rule.key(k).Take(asks[k]) }, func(k dbkey.Key, reply redcon.RESP, err error) {
			if err != nil {
				r.retry(k, refusedDelays, "Redis did not give its changes", err)
				return
			}
			switch taken := change.ParseTaken(r.parts, reply); {
			case taken.Finding == change.Changed:
				rows = append(rows, &row{Key: k, Batch: taken.Batch})
			case taken.Finding != change.Foreign:
				r.passOver(k, taken)
			case try == 0:
				foreign[taken.Holder] = append(foreign[taken.Holder], k)
			default: // the other is still at work
				r.remark(k, beatInterval)
			}
		})
		keys, err = r.fenceOff(ctx, foreign, asks)
	}
	slices.SortFunc(rows, func(a, b *row) int { return cmp.Or(strings.Compare(a.Name, b.Name), a.DB-b.DB) })
	return rows, err
}

// ours leaves out the keys that a reload has given to another persist rule.
func (r *round) ours() []dbkey.Key {
	return slices.DeleteFunc(slices.Clone(r.claim.keys), func(k dbkey.Key) bool {
		p := r.rule.set.For([]byte(k.Name))
		if p.Persist == nil || p.DB != r.rule.DB || idOf(p) == r.id {
			return false
		}
		r.p.notes.add(k.DB, []byte(k.Name), p)
		r.keep(k, ended)
		return true
	})
}

// fold returns the keys that now hold their whole value.
func (r *round) fold(keys []dbkey.Key) (whole []dbkey.Key) {
	if !r.rule.Sharded() {
		return keys
	}
	var folding errgroup.Group
	folding.SetLimit(maxFolding)
	errs := make([]error, len(keys))
	for i, k := range keys {
		folding.Go(func() error {
			errs[i] = r.p.cfg.Fold(k)
			return nil
		})
	}
	_ = folding.Wait() // each key has its own error
	for i, k := range keys {
		if errs[i] == nil {
			whole = append(whole, k)
		} else {
			r.retry(k, refusedDelays, "Redis did not give its changes", errs[i])
		}
	}
	return whole
}

// fenceOff learns from other ledgers what became of the batches that were taken with them.
func (r *round) fenceOff(ctx context.Context, foreign map[change.Writer][]dbkey.Key, asks map[dbkey.Key]change.Ask) (again []dbkey.Key, err error) {
	for holder, keys := range foreign {
		other := ledger{id: holder.Ledger}
		if r.ledger.kept {
			if err := other.fence(ctx, r.origin); err != nil {
				return nil, err
			}
		}
		for _, k := range keys {
			ask := asks[k]
			ask.Fenced, ask.Written = holder.Round, max(ask.Written, other.written[k])
			asks[k] = ask
		}
		again = append(again, keys...)
	}
	return again, nil
}

func (r *round) passOver(k dbkey.Key, taken change.Taken) {
	switch r.keep(k, taken.Wait); {
	case taken.Wait >= 0:
	case taken.Finding == change.Missing:
		r.p.counts.missing.Add(1)
	case taken.Finding == change.Unfit:
		r.p.counts.unfit.Add(1)
		r.complain(k, "its type does not suit args, or a value is over 64 KiB", nil)
	}
}

// settle tells Redis what became of each batch. One that may or may not have been
// committed stays taken, until the ledger or the row has shown which.
func (r *round) settle(rows []*row) {
	byKey := make(map[dbkey.Key]*row)
	var keys []dbkey.Key
	for _, w := range rows {
		if w.outcome != unknown && (w.outcome != failed || !w.Again || r.ledger.kept) {
			byKey[w.Key], keys = w, append(keys, w.Key)
		}
	}
	eachKey(r.p.cfg.Own, keys, func(k dbkey.Key) script.Call {
		if w := byKey[k]; w.outcome == written || w.outcome == needless {
			return r.rule.key(k).Settle(w.ID, w.before, w.after)
		}
		return r.rule.key(k).Release(r.writer, byKey[k].outcome != failed, byKey[k].lacking)
	}, func(k dbkey.Key, reply redcon.RESP, err error) {
		switch outcome := byKey[k].outcome; {
		case err != nil || outcome == failed: // its mark stays claimed, unless it has a retry
		case outcome != written && outcome != needless: // a later change, or a repair, tries again
			r.keep(k, change.Wait(reply))
		case byKey[k].Again: // it was taken alone, and as of an earlier time
			delete(r.ledger.unsettled, k)
			r.marks, r.claim.more = append(r.marks, mark{k, 0}), true
		default:
			delete(r.ledger.unsettled, k)
			r.keep(k, change.Wait(reply))
		}
	})
}

func (r *round) keep(k dbkey.Key, delay time.Duration) {
	delete(r.retries, k)
	r.remark(k, delay)
}

func (r *round) remark(k dbkey.Key, delay time.Duration) {
	if delay != ended && r.ahead > 0 {
		delay = max(delay, r.ahead+clockSlack)
	}
	if delay != ended && (r.claim.next < 0 || delay < r.claim.next) {
		r.claim.next = delay
	}
	r.marks = append(r.marks, mark{k, delay})
}

// retry tells nothing of a row that is locked only for a moment.
func (r *round) retry(k dbkey.Key, delays [2]time.Duration, why string, err error) {
	delay := delays[1]
	if last, known := r.retries[k]; known || len(r.retries) < maxRetries {
		delay = min(max(2*last, delays[0]), delays[1])
		r.retries[k] = delay
	}
	if r.remark(k, delay); delay >= time.Second {
		r.p.counts.retried.Add(1)
		r.complain(k, why, err)
	}
}
