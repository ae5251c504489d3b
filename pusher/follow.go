package pusher

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"heatsink/internal/control/items"
	"heatsink/internal/redis/script"
)

// position is a place in the fleet's messages.
type position struct {
	epoch string
	seq   int64
}

// continues reports whether p is at or after an earlier position, with no loss
// of the store and no rollback between them.
func (p position) continues(earlier position) bool {
	return p.epoch == earlier.epoch && p.seq >= earlier.seq
}

// follower is the goroutine that keeps the sidecar in step with the fleet.
type follower struct {
	*Pusher
	at       position // all up to here has been applied; zero before the first catchUp
	caughtUp time.Time

	// check fires when at should have reached heard, and is nil if nothing is awaited.
	check <-chan time.Time
	heard position

	waitBegan time.Time // since when Redis has answered every roll
	storedIn  string    // the latest epoch in which it knew the mode and stored all its items

	beatErr, catchUpErr error
}

func (f *follower) run(ctx context.Context) {
	beat := time.NewTimer(0)
	defer beat.Stop()
	for {
		select {
		case text := <-f.inbox:
			f.receive(ctx, text)
		case <-f.nudged:
			beat.Reset(0)
		case <-beat.C:
			// The beat lists the sidecar for as long as the pace known before it needs.
			before := f.pace().Beat
			f.beatErr = f.beat(ctx)
			f.tell(ctx)
			pause := min(f.pace().Beat, 2*before)
			if f.beatErr == nil && !f.knowsMode() {
				pause = f.pace().Report
			}
			beat.Reset(jitter(pause))
		case <-f.check:
			if f.check = nil; !f.at.continues(f.heard) {
				f.caughtUp, f.catchUpErr = time.Now(), f.catchUp(ctx)
			}
			f.tell(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// tell makes known how the follower fares.
func (f *follower) tell(ctx context.Context) {
	err := errors.Join(f.beatErr, f.catchUpErr)
	if err == nil && f.at == (position{}) {
		return
	}
	f.note(ctx, following, err)
	select {
	case <-f.joined:
	default:
		if err == nil && f.knowsMode() {
			close(f.joined)
		}
	}
}

// expect has the hot set read unless messages bring the follower to heard within
// wait. Two readings are a report's interval apart, whatever is heard.
func (f *follower) expect(heard position, wait time.Duration) {
	if f.check == nil || f.at.continues(f.heard) {
		f.heard = heard
		f.check = time.After(max(wait, f.pace().Report-time.Since(f.caughtUp)))
	}
}

func (f *follower) receive(ctx context.Context, text string) {
	n, ok := parseMessage(text)
	switch {
	case !ok:
		f.store.malformed.Add(1)
		return
	case n.mode != nil:
		f.cfg.Items.Merge(ctx, *n.mode)
	case n.position == position{f.at.epoch, f.at.seq + 1}:
		f.at.seq++
		if len(n.hot) > 0 {
			f.heat(n.hot)
		}
		if len(n.evict) > 0 {
			f.cfg.Sidecar.Evict(n.evict)
		}
	case !f.at.continues(n.position):
		f.expect(n.position, 0)
	}
	if n.setting != "" {
		f.nudge() // one beat reads a burst of changes
	}
}

func (f *follower) sync(ctx context.Context, kind items.Kind, stamp string) error {
	wrote, err := f.cfg.Items.Sync(ctx, kind, stamp)
	if wrote {
		f.repairs.Add(1)
	}
	return err
}

// beat lists the sidecar as a peer, and compares what it has with what is stored.
func (f *follower) beat(ctx context.Context) error {
	s, kinds, r := f.store, items.Kinds(), f.callRoll(ctx)
	details, _ := json.Marshal(f.cfg.Sidecar.Describe()) // has nothing that can fail
	args := []string{f.cfg.ID, string(details), script.Millis(3*f.pace().Beat + 2*time.Second), strconv.Itoa(maxPeers), f.storedIn}
	for _, kind := range kinds {
		args = append(args, revisionFields(kind)...)
	}
	args = append(args, openField)
	reply, err := s.ask(ctx, newCall(s.beat, []table{s.state, s.peers, s.peerDetails}, args...), 5+2*len(kinds))
	if err != nil {
		f.readOnly(ctx, r)
		f.publishMode(ctx)
		return err
	}
	now, stored, revisions := time.UnixMicro(number(reply[0])), position{reply[1], number(reply[2])}, reply[4:]
	f.cfg.Items.SetClock(ctx, now)
	f.incidentOpen.Store(reply[len(reply)-1] != "")
	// After a loss the peers come back one by one, and a fleet that took itself
	// for small would flood Redis.
	f.peers.Store(max(number(reply[3]), f.peers.Load()/2))

	for i, kind := range kinds {
		err = errors.Join(err, f.sync(ctx, kind, stampOf(revisions[2*i], revisions[2*i+1])))
	}
	if f.offerMode(ctx, r); err == nil && f.knowsMode() {
		f.storedIn = stored.epoch
	}

	switch {
	case !stored.continues(f.at) || f.catchUpErr != nil:
		f.expect(position{epoch: "lost"}, 0) // no message can lead there
	case stored != f.at:
		f.expect(stored, f.pace().Report) // they are most likely on their way
	}
	return err
}
