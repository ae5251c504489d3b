package hotset

import (
	"context"
	"errors"
	"fmt"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/events"
	"heatsink/internal/control/held"
	"heatsink/internal/control/items"
	"heatsink/internal/control/prewarm"
	"heatsink/internal/redis/dbkey"
)

// heldKeys is the pins, or the prewarmed keys, as the detector was last told of them.
type heldKeys struct {
	hold    func(key dbkey.Key, ttl time.Duration) // ttl is 0 for no end
	release func(key dbkey.Key)
	last    held.List
}

// Apply takes the pins or the prewarmed keys, and ignores other items. Calls for one kind must not overlap.
func (s *Set) Apply(set items.Set, now time.Time) {
	switch set.Kind() {
	case items.Pins:
		s.pins.apply(set.Keys(now), now)
	case items.Prewarm:
		if keys := set.Keys(now); s.prewarmed.apply(keys, now) {
			s.cfg.Events.Note(events.Prewarm, fmt.Sprintf("%d keys are held hot", len(keys)))
		}
	}
}

// apply carries out the difference from the last list, and reports whether there was one.
func (h *heldKeys) apply(next held.List, now time.Time) (changed bool) {
	for key := range h.last { // first, to make room
		if _, stays := next[key]; !stays {
			h.release(key)
			changed = true
		}
	}
	for key, until := range next {
		if before, was := h.last[key]; !was || !before.Equal(until) {
			ttl, _ := next.Remaining(key, now)
			h.hold(key, ttl)
			changed = true
		}
	}
	h.last = next
	return changed
}

func (s *Set) holdPin(key dbkey.Key, ttl time.Duration) {
	name, detail := []byte(key.Name), "until removed"
	if ttl > 0 {
		detail = "for " + ttl.Round(time.Second).String()
	}
	if err := s.cfg.Detector.Pin(name, s.cfg.Hash(name), key.DB, ttl, clock.Now()); err != nil {
		detail = "failed: " + err.Error()
	}
	s.cfg.Events.Record(events.Pinned, key.DB, key.Name, detail)
}

func (s *Set) releasePin(key dbkey.Key) {
	if name := []byte(key.Name); s.cfg.Detector.Unpin(name, s.cfg.Hash(name), key.DB) {
		s.cfg.Events.Record(events.Unpinned, key.DB, key.Name, "")
	}
}

// Pin makes a key hot by hand.
func (s *Set) Pin(key dbkey.Key, ttl time.Duration) error {
	if len(key.Name) > detector.MaxKeyLen {
		return detector.ErrKeyTooLong
	}
	if !held.Valid(key) {
		return errors.New("the database is out of range")
	}
	return s.cfg.Change(context.Background(), items.Pins, func(d *items.Draft) error {
		if d.Hold(key, ttl); len(d.Keys()) > detector.MaxPins {
			return detector.ErrTooManyPins
		}
		return nil
	})
}

// Unpin ends a pin, and reports whether there was one.
func (s *Set) Unpin(key dbkey.Key) (bool, error) {
	notPinned := errors.New("not pinned")
	err := s.cfg.Change(context.Background(), items.Pins, func(d *items.Draft) error {
		if _, pinned := d.Keys()[key]; !pinned {
			return notPinned
		}
		d.Release(key)
		return nil
	})
	if errors.Is(err, notPinned) {
		return false, nil
	}
	return true, err
}

// Push makes a key hot for a cause, or with a ttl of 0 ends that.
func (s *Set) Push(key dbkey.Key, cause detector.Cause, ttl, now time.Duration) {
	name := []byte(key.Name)
	s.cfg.Detector.Push(name, s.cfg.Hash(name), key.DB, cause, ttl, now) // it counts those that find no room
}

// EndPrewarm lets go of every prewarmed key.
func (s *Set) EndPrewarm(ctx context.Context) (released int, err error) {
	err = s.cfg.Change(ctx, items.Prewarm, func(d *items.Draft) error {
		keys := d.Keys()
		for key := range keys {
			d.Release(key)
		}
		released = len(keys)
		return nil
	})
	return released, err
}

// Heat is the step of a prewarm.Runner.
func (s *Set) Heat(ctx context.Context, job prewarm.Job) (hot map[string]bool, err error) {
	err = s.cfg.Change(ctx, items.Prewarm, func(d *items.Draft) error {
		hot = map[string]bool{}
		keys := d.Keys()
		for _, name := range job.Keys {
			key := dbkey.Key{DB: job.DB, Name: name}
			if _, again := keys[key]; again || held.Valid(key) && len(keys) < detector.MaxPushed {
				d.Hold(key, job.TTL)
				keys[key], hot[name] = time.Time{}, true
			}
		}
		return nil
	})
	return hot, err
}
