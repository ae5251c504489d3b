// Package held is a list of keys that are kept hot, such as the pins, and the
// form in which a state file, and a fleet in format 1, store one.
package held

import (
	"encoding/json"
	"errors"
	"math"
	"time"

	"heatsink/detector"
	"heatsink/internal/redis/dbkey"
)

// Valid reports whether the key can be hot.
func Valid(k dbkey.Key) bool {
	return k.DB >= 0 && k.DB <= math.MaxInt32 && len(k.Name) <= detector.MaxKeyLen
}

// List has the time at which each key is let go, or the zero time for never.
type List map[dbkey.Key]time.Time

// Remaining returns how long the key is still held, which is 0 for a key with no
// end, and whether it is held.
func (l List) Remaining(key dbkey.Key, now time.Time) (time.Duration, bool) {
	until, listed := l[key]
	if !listed || until.IsZero() {
		return 0, listed
	}
	return until.Sub(now), until.After(now)
}

// Shifted returns a copy for a clock that is ahead by d.
func (l List) Shifted(d time.Duration) List {
	shifted := make(List, len(l))
	for key, until := range l {
		if !until.IsZero() {
			until = until.Add(d)
		}
		shifted[key] = until
	}
	return shifted
}

type entryJSON struct {
	Name  []byte `json:"key"`
	DB    int    `json:"db"`
	Until int64  `json:"until_ms,omitempty"`
}

// MarshalJSON writes names in base64, and times in Unix milliseconds.
func (l List) MarshalJSON() ([]byte, error) {
	entries := make([]entryJSON, 0, len(l))
	for key, until := range l {
		e := entryJSON{Name: []byte(key.Name), DB: key.DB}
		if !until.IsZero() {
			e.Until = until.UnixMilli()
		}
		entries = append(entries, e)
	}
	return json.Marshal(entries)
}

// UnmarshalJSON replaces the list, unless any key in data is not Valid.
func (l *List) UnmarshalJSON(data []byte) error {
	var entries []entryJSON
	if err := json.Unmarshal(data, &entries); err != nil {
		return err
	}
	list := make(List, len(entries))
	for _, e := range entries {
		key := dbkey.Key{DB: e.DB, Name: string(e.Name)}
		if !Valid(key) {
			return errors.New("a key is too long, or its database is out of range")
		}
		if list[key] = (time.Time{}); e.Until != 0 {
			list[key] = time.UnixMilli(e.Until)
		}
	}
	*l = list
	return nil
}
