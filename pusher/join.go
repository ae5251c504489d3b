package pusher

import (
	"context"
	"strconv"
	"time"

	"heatsink/internal/control/items"
)

// A roll is what a new sidecar learns of the store and of the others, before it reads.
type roll struct {
	epochAge time.Duration
	whole    bool  // a sidecar that knows the mode has stored its items in this epoch
	mode     int64 // the revision that is stored, or 0
	others   int   // that listen on the channel, as only those that know the mode do; Valkey 9 can say far too many
}

// complete reports whether a sidecar that has read this revision of the mode has the
// fleet's. After a flush the store looks like a new fleet's, but the sidecars still listen,
// and each puts its items back at its next beat. waited bounds the wait if the store is
// lost again and again.
func (r roll) complete(read int64, waited time.Duration) bool {
	longest := 2 * PaceFor(r.others).Beat
	return waited > longest || read >= r.mode && (r.others == 0 || r.whole || r.epochAge > longest)
}

// callRoll returns nil if the mode is known, or if Redis fails. The beat reports that.
func (f *follower) callRoll(ctx context.Context) *roll {
	if f.knowsMode() {
		return nil
	}
	s := f.store
	reply, err := s.ask(ctx, newCall(s.roll, []table{s.state}, s.channel, revisionFields(items.Mode)[0]), 5)
	if err != nil {
		f.waitBegan = time.Time{} // the others may have been kept from the store too
		return nil
	}
	return &roll{
		epochAge: epochAge(reply[1], time.UnixMicro(number(reply[0]))), whole: number(reply[2]) == 1,
		mode: parseRevision(reply[3]), others: int(number(reply[4])),
	}
}

// epochAge returns at least how long ago an epoch began. Its name is that time's seconds, a
// dot, and its microseconds.
func epochAge(epoch string, now time.Time) time.Duration {
	seconds, err := strconv.ParseFloat(epoch, 64)
	if err != nil { // none has begun
		return 0
	}
	return now.Sub(time.Unix(int64(seconds)+1, 0))
}

// offerMode tells the sidecar that the fleet's mode has been read, until that is for sure.
func (f *follower) offerMode(ctx context.Context, r *roll) {
	if r == nil || !f.cfg.Items.HasRead(items.Mode) {
		return
	}
	if f.waitBegan.IsZero() {
		f.waitBegan = time.Now()
	}
	if _, read := f.cfg.Items.Set(items.Mode).Mode(); r.complete(read, time.Since(f.waitBegan)) {
		close(f.modeKnown)
	}
	f.cfg.Sidecar.ModeRead(ctx, f.knowsMode())
}

func (p *Pusher) knowsMode() bool {
	select {
	case <-p.modeKnown:
		return true
	default:
		return false
	}
}

// readOnly gets a new sidecar the items although its beat has failed. Redis may
// refuse only writes, as it does without enough replicas or after a failed save.
func (f *follower) readOnly(ctx context.Context, r *roll) {
	if r == nil {
		return
	}
	for _, kind := range items.Kinds() {
		if _ = f.sync(ctx, kind, ""); !f.cfg.Items.HasRead(kind) { // the beat's error is the one that is shown
			break
		}
	}
	f.offerMode(ctx, r)
}
