package load

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"slices"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

const (
	// maxListBytes bounds the names that one prewarm holds. The rest of a list is left out.
	maxListBytes = 64 << 20
	// batchSize is how many keys are looked for in one round trip.
	batchSize = 256
)

var errListFull = errors.New("the list is full")

// keyList is the keys of a prewarm. The list is read to its end before any is
// loaded: a query kept open at the pace of the loads would hold a connection that
// they need, and SQLite's lock.
type keyList struct {
	recent []dbkey.Key
	db     int
	packed []byte // each listed name, after its length
	listed int
	cut    bool
}

// wants reports whether the prewarm's rule loads a key that clients have used.
func (w *prewarm) wants(set *rules.Set, k dbkey.Key) bool {
	p, ok := w.ruleOf(set, k)
	return ok && !w.loader.unknown(k.Name, p)
}

// ruleOf returns a key's policy, and whether the key is loaded by the prewarm's rule.
func (w *prewarm) ruleOf(set *rules.Set, k dbkey.Key) (*rules.Policy, bool) {
	name := []byte(k.Name)
	p := set.For(name)
	return p, p.Match == w.policy.Match && p.Binds(k.DB, name)
}

// gather puts the recently hot keys first, since they are the ones being missed.
func (w *prewarm) gather(ctx context.Context) (*keyList, error) {
	l, pattern, source := w.loader, w.policy.Pattern, w.policy.Prewarm.Source
	set := l.cfg.Rules()

	keys, recent := &keyList{db: w.policy.DB}, make(map[dbkey.Key]bool)
	for _, k := range l.cfg.Recent(ctx) {
		if !recent[k] && w.wants(set, k) {
			recent[k], keys.recent = true, append(keys.recent, k)
		}
	}
	if source.Query == "" && source.Path == "" {
		return keys, nil
	}
	err := l.list(ctx, source, pattern, func(id []string) error {
		name, ok := pattern.Key(id)
		if _, ours := w.ruleOf(set, dbkey.Key{DB: keys.db, Name: name}); ok && ours && !recent[dbkey.Key{DB: keys.db, Name: name}] {
			return keys.add(name)
		}
		return nil
	})
	if keys.cut {
		err = nil
	}
	return keys, err
}

func (k *keyList) add(name string) error {
	if len(k.packed)+len(name) > maxListBytes {
		k.cut = true
		return errListFull
	}
	k.packed = append(binary.AppendUvarint(k.packed, uint64(len(name))), name...)
	k.listed++
	return nil
}

func (k *keyList) len() int { return len(k.recent) + k.listed }

func (k *keyList) batches() iter.Seq[[]dbkey.Key] { return batchesOf(k.all) }

// batchesOf gives the keys in order. Those of a batch have one database, and are borrowed.
func batchesOf(keys iter.Seq[dbkey.Key]) iter.Seq[[]dbkey.Key] {
	return func(yield func([]dbkey.Key) bool) {
		var batch []dbkey.Key
		for key := range keys {
			if len(batch) == batchSize || len(batch) > 0 && batch[0].DB != key.DB {
				if !yield(batch) {
					return
				}
				batch = batch[:0]
			}
			batch = append(batch, key)
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}

// batchesByDB first sorts keys by database, since a mixed list would make tiny batches.
func batchesByDB(keys []dbkey.Key) iter.Seq[[]dbkey.Key] {
	slices.SortStableFunc(keys, func(a, b dbkey.Key) int { return cmp.Compare(a.DB, b.DB) })
	return batchesOf(slices.Values(keys))
}

func (k *keyList) all(yield func(dbkey.Key) bool) {
	for _, key := range k.recent {
		if !yield(key) {
			return
		}
	}
	for rest := k.packed; len(rest) > 0; {
		size, n := binary.Uvarint(rest)
		if rest = rest[n:]; !yield(dbkey.Key{DB: k.db, Name: string(rest[:size])}) {
			return
		}
		rest = rest[size:]
	}
}
