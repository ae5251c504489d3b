package items

import (
	"time"

	"heatsink/internal/control/held"
	"heatsink/internal/redis/dbkey"
)

// Draft is a Set that an operator's change is being made to.
type Draft struct {
	set  Set
	seen Set // what the operator can have known of it
	now  time.Time
}

// An Edit makes a change, or refuses it with an error. It may be called more than
// once, each time with a fresh Draft.
type Edit func(*Draft) error

// inTransit is how long news of a change may take to reach a sidecar that is in touch.
const inTransit = time.Second

// seenAt returns what an operator can have known of s, who began a change when the
// sidecar had the set had. That includes changes made at other sidecars just before,
// so that a script may use one sidecar after another.
func (s Set) seenAt(began time.Time, had Set) Set {
	seen := had.clone()
	for id, it := range s.items {
		if age := began.UnixMicro() - it.revision; age >= 0 && age < inTransit.Microseconds() {
			seen.items[id] = it
		}
	}
	return seen
}

func (s Set) edited(edit Edit, seen Set, now time.Time) (Set, error) {
	d := Draft{s.clone(), seen, now}
	err := edit(&d)
	return d.set, err
}

func (d *Draft) put(id id, c content) {
	old := d.set.items[id]
	if !old.unshared {
		old.replaced = old.revision
	}
	revision := max(d.now.UnixMicro(), old.revision+1, d.set.horizon+1)
	d.set.items[id] = item{revision, c, true, old.replaced}
}

// SetMode chooses the mode, also if it is the one in force.
func (d *Draft) SetMode(mode string) { d.put(id{}, content{value: mode}) }

// Keys returns the pins or prewarmed keys that are in force.
func (d *Draft) Keys() held.List { return d.set.Keys(d.now) }

// Hold pins or prewarms a key for ttl, or with no end if ttl is 0. The caller
// checks that the key is Valid, and that there is room.
func (d *Draft) Hold(key dbkey.Key, ttl time.Duration) {
	var c content
	if ttl > 0 {
		c.until = d.now.Add(ttl).UnixMilli()
	}
	d.put(id{key.Name, key.DB}, c)
}

// Release removes a pin or a prewarmed key.
func (d *Draft) Release(key dbkey.Key) { d.put(id{key.Name, key.DB}, content{removed: true}) }
