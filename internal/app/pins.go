package app

import (
	"context"
	"errors"
	"time"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/control/held"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
)

// heldKeys is the pins, or the prewarmed keys, as the detector was last told of them.
type heldKeys struct {
	hold    func(key dbkey.Key, ttl time.Duration) // ttl is 0 for no end
	release func(key dbkey.Key)
	last    held.List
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

func (a *App) holdPin(key dbkey.Key, ttl time.Duration) {
	name, detail := []byte(key.Name), "until removed"
	if ttl > 0 {
		detail = "for " + ttl.Round(time.Second).String()
	}
	if err := a.detector.Pin(name, a.cache.Hash(name), key.DB, ttl, clock.Now()); err != nil {
		detail = "failed: " + err.Error()
	}
	a.events.Record(events.Pinned, key.DB, key.Name, detail)
}

func (a *App) releasePin(key dbkey.Key) {
	if name := []byte(key.Name); a.detector.Unpin(name, a.cache.Hash(name), key.DB) {
		a.events.Record(events.Unpinned, key.DB, key.Name, "")
	}
}

// Pins returns the pins in force.
func (a *App) Pins() []admin.Pin {
	var pins []admin.Pin
	for _, p := range a.detector.Pins(clock.Now()) {
		pin := admin.Pin{Key: admin.Key{DB: p.DB, Name: p.Key}}
		if p.Remaining > 0 {
			pin.Expires = time.Now().Add(p.Remaining)
		}
		pins = append(pins, pin)
	}
	return pins
}

// Pin makes a key hot by hand.
func (a *App) Pin(key admin.Key, ttl time.Duration) error {
	if len(key.Name) > detector.MaxKeyLen {
		return detector.ErrKeyTooLong
	}
	if !held.Valid(dbkey.Key(key)) {
		return errors.New("the database is out of range")
	}
	return a.change(context.Background(), items.Pins, func(d *items.Draft) error {
		if d.Hold(dbkey.Key(key), ttl); len(d.Keys()) > detector.MaxPins {
			return detector.ErrTooManyPins
		}
		return nil
	})
}

// Unpin ends a pin, and reports whether there was one.
func (a *App) Unpin(key admin.Key) (bool, error) {
	notPinned := errors.New("not pinned")
	err := a.change(context.Background(), items.Pins, func(d *items.Draft) error {
		if _, pinned := d.Keys()[dbkey.Key(key)]; !pinned {
			return notPinned
		}
		d.Release(dbkey.Key(key))
		return nil
	})
	if errors.Is(err, notPinned) {
		return false, nil
	}
	return true, err
}

// push makes a key hot for a cause, or with a ttl of 0 ends that.
func (a *App) push(key dbkey.Key, cause detector.Cause, ttl, now time.Duration) {
	name := []byte(key.Name)
	a.detector.Push(name, a.cache.Hash(name), key.DB, cause, ttl, now) // it counts those that find no room
}
