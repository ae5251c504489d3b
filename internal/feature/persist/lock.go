package persist

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/script"
)

// Beats use plain commands, since each command inside a script costs Redis as much again.

const (
	// beatInterval is how often the lock is renewed, and asked after while there are marks.
	beatInterval = time.Second
	// idleBeat is how often a sidecar otherwise says that it is alive.
	idleBeat = 2 * time.Second
	// lockLife is how long the lock outlasts a beat.
	lockLife = 3 * time.Second
	// silence is how long a sidecar may miss its beats before it counts as crashed.
	silence = 2*idleBeat + beatInterval/2

	// stopping starts the term of a sidecar that is stopping, which nobody seizes.
	stopping = "stopping:"
	// sidecarField starts the field of the state that counts a sidecar's beats.
	sidecarField = "sidecar:"
)

var errNotHeld = errors.New("another sidecar has the lock")

// term is one spell of holding a shard's lock. It has a name of its own, so a term that has
// lost the lock never has it again.
type term struct {
	*shard
	token  string
	ledger ledger
	repair chan struct{} // holds one; says that a pass is wanted

	slowRow bool // one was put off because it was locked, or the database was slow

	// These belong to keep.
	beats  int
	others roll
}

// beat says that this sidecar is alive, and measures the backlog. It also sends more.
func (s *shard) beat(more ...[]string) (x extent, replies [][]byte, err error) {
	state, asks := s.backlog.name("state"), s.wantsRepair.Swap(false)
	commands := [][]string{{"HINCRBY", state, sidecarField + s.p.id, "1"}}
	if asks {
		commands = append(commands, []string{"HSET", state, "wanted", "1"})
	}
	replies, err = s.backlog.runner().Do(slices.Concat(commands, more, [][]string{s.backlog.anyMark()})...)
	if asks && (err != nil || script.RefusalIn(replies[1]) != nil) {
		s.wantsRepair.Store(true)
	}
	if err != nil {
		return x, nil, err
	}
	x, err = s.remeasure(replies[len(replies)-1])
	return x, replies[len(commands):], err
}

// leave takes the sidecar off the list, unless it has changes that got no mark. Staying
// there, after a failure too, brings a repair about.
func (s *shard) leave() {
	s.state.Lock()
	clean := s.notedAt.IsZero()
	s.state.Unlock()
	if clean && !s.wantsRepair.Load() {
		_, _ = s.backlog.runner().Do([]string{"HDEL", s.backlog.name("state"), sidecarField + s.p.id})
	}
}

// hold takes the lock, renews it for as long as work takes, and then releases it. A
// term whose name starts with stopping also takes it from one whose name does not. If the
// lock is lost, work's context ends, and the error says so.
func (s *shard) hold(ctx context.Context, prefix string, work func(*term, context.Context) error) error {
	s.writer.Lock()
	defer s.writer.Unlock()
	t := &term{shard: s, token: prefix + rand.Text(), repair: make(chan struct{}, 1)}
	reply, err := s.backlog.call(bidScript, "lock state", t.token, script.Millis(lockLife), rand.Text())
	if t.ledger.id = reply.String(); err != nil {
		return err
	} else if t.ledger.id == "" {
		return errNotHeld
	}
	defer s.backlog.call(releaseScript, "lock state", t.token) //nolint:errcheck // the lock then lasts its life

	return feature.HoldLock(ctx, beatInterval, t.keep, func(ctx context.Context) error { return work(t, ctx) })
}

// renew may also lengthen another's lock, once, which does no harm.
func (t *term) renew() error {
	replies, err := t.backlog.runner().Do([]string{"GETEX", t.backlog.name("lock"), "PX", script.Millis(lockLife)})
	switch {
	case err != nil:
		return err
	case !strings.Contains(string(replies[0]), t.token):
		return errors.Join(script.RefusalIn(replies[0]), errNotHeld)
	}
	return nil
}

// keep is one beat of the holder.
func (t *term) keep() error {
	if err := t.renew(); err != nil {
		return err
	}
	t.state.Lock()
	idle := t.firstDue.IsZero() && !t.wantsRepair.Load()
	t.state.Unlock()
	if t.beats++; idle && (t.beats-1)%int(idleBeat/beatInterval) > 0 {
		return nil
	}
	if _, replies, err := t.beat([]string{"HGETALL", t.backlog.name("state")}); err == nil {
		t.review(&t.others, script.Fields(replies[0]))
	}
	return nil
}

// roll is when the holder last saw each sidecar's count of beats change.
type roll map[string]heard

type heard struct {
	beats string
	at    time.Time
}

// review acts on the shard's state. A sidecar that has fallen silent may have had changes
// to mark, so a repair is asked for.
func (t *term) review(others *roll, state map[string]string) {
	next := make(roll)
	for field, beats := range state {
		switch last := (*others)[field]; {
		case !strings.HasPrefix(field, sidecarField):
		case last.beats != beats:
			next[field] = heard{beats, time.Now()}
		case time.Since(last.at) < silence:
			next[field] = last
		default:
			_, _ = t.backlog.runner().Do([]string{"HSET", t.backlog.name("state"), "wanted", "1"}, []string{"HDEL", t.backlog.name("state"), field})
			state["wanted"] = "1"
		}
	}
	if *others = next; state["wanted"] != "" {
		clock.Wake(t.repair)
	}
}
