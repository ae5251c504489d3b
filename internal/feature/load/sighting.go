package load

import (
	"slices"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

// sighting is how a key stood while it was read. Most replies cannot tell: HGET gives
// nil for a missing field too.
type sighting uint8

const (
	notSeen sighting = iota
	seenMissing
	seenThere
	seenRefused // the client may not run EXISTS
)

// enough reports whether a reply is that of a key that is there. For a client that
// may not ask, a load's word has to do.
func (s sighting) enough(loads int) bool { return s == seenThere || s == seenRefused && loads > 0 }

// doWatching runs reads with an EXISTS of each key on both sides, since a delete can
// come before them and another load's value after. A lane takes no MULTI, and a client
// need not have the right to scripts.
func doWatching(r script.Runner, keys []dbkey.Key, reads ...[]string) ([][]byte, map[dbkey.Key]sighting, error) {
	if len(keys) == 0 {
		replies, err := r.Do(reads...)
		return replies, nil, err
	}
	looks := make([][]string, len(keys))
	for i, k := range keys {
		looks[i] = []string{"EXISTS", k.Name}
	}
	replies, err := r.Do(slices.Concat(looks, reads, looks)...)
	if err != nil {
		return nil, nil, err
	}
	before, after := replies[:len(keys)], replies[len(keys)+len(reads):]
	seen := make(map[dbkey.Key]sighting, len(keys))
	for i, k := range keys {
		switch {
		case resp.HasPrefix(before[i], ":1") && resp.HasPrefix(after[i], ":1"):
			seen[k] = seenThere
		case resp.HasPrefix(before[i], "-NOPERM"):
			seen[k] = seenRefused
		default:
			seen[k] = seenMissing
		}
	}
	return replies[len(keys):][:len(reads)], seen, nil
}
