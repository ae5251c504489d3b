package load

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature/origin"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

// A read of a key that is in Redis asks nothing more, so it would never find out that
// the value is unconfirmed. A load therefore enters its key in a journal before it
// stores a value, and strikes it once that is confirmed. Every sidecar sweeps the
// journals for what a failed query or a dead sidecar has left.
//
// A journal is a hash with a field for each such load. Each primary has its own, so
// that a load needs no node but its key's.

const (
	sweepEvery = 3 * time.Second
	// maxSwept is how many entries of a journal one sweep looks at.
	maxSwept = 256
)

// journalEntry has its load's token, so that no other load strikes it.
type journalEntry struct{ journal, field string }

func journalName(firstSlot int) string {
	return "heatsink:load:journal:v1:{" + topology.Tag(firstSlot) + "}"
}

// enter is called under the claim, which keeps a sweep from striking the entry.
func (l *Loader) enter(ctx context.Context, k dbkey.Key, token string) (journalEntry, error) {
	m, err := l.cfg.Topology.Await(ctx)
	if err != nil {
		return journalEntry{}, err
	}
	first, shard := 0, m.Shard(k.Slot())
	for m.Shard(first) != shard {
		first++
	}
	e := journalEntry{journalName(first), fmt.Sprintf("%s %d %s", token, k.DB, k.Name)}
	_, err = script.Do(l.cfg.Own(l.cfg.DB), []string{"HSET", e.journal, e.field, ""})
	return e, err
}

// strike may fail, and then a sweep does it.
func (l *Loader) strike(e journalEntry) {
	_, _ = l.cfg.Own(l.cfg.DB).Do([]string{"HDEL", e.journal, e.field})
}

func (e journalEntry) key() (dbkey.Key, bool) {
	_, rest, _ := strings.Cut(e.field, " ")
	number, name, found := strings.Cut(rest, " ")
	db, err := strconv.Atoi(number)
	return dbkey.Key{DB: db, Name: name}, found && err == nil
}

func confirms(p *rules.Policy) bool { return p.Load != nil }

// runSweeps goes on in observe mode, as loads do.
func (l *Loader) runSweeps(ctx context.Context) {
	// A journal whose slot is no longer a primary's first is swept until it is empty.
	// There is at most one for each slot.
	journals := make(map[string]bool)
	for clock.Sleep(ctx, sweepEvery) {
		m := l.cfg.Topology.Map()
		if m == nil || !l.cfg.Rules().Any(confirms) {
			continue
		}
		for _, slot := range m.FirstSlots() {
			journals[journalName(slot)] = true
		}
		for journal := range journals {
			if l.sweep(ctx, journal) {
				delete(journals, journal)
			}
		}
	}
}

// sweep reports whether the journal is empty.
func (l *Loader) sweep(ctx context.Context, journal string) bool {
	reply, err := script.Ask(l.cfg.Own(l.cfg.DB), "HRANDFIELD", journal, strconv.Itoa(maxSwept))
	if err != nil {
		return false
	}
	var group errgroup.Group
	group.SetLimit(maxReloading)
	for _, field := range script.Elements(reply) {
		group.Go(func() error {
			e := journalEntry{journal, field.String()}
			k, ok := e.key()
			if !ok {
				l.strike(e)
				return nil
			}
			f := flight{l, l.cfg.Own(k.DB), k, l.cfg.Rules().For([]byte(k.Name)), forSidecar}
			if result, err := f.confirmLate(ctx); err != nil && ctx.Err() == nil {
				l.complain(k, err)
			} else if result == stored || result == present {
				l.strike(e)
			}
			return nil
		})
	}
	_ = group.Wait() // failures have been told of
	return reply.Count == 0
}

// confirmLate does the second query of a load that has not. A value that no query can
// confirm is dropped, so that the next read of it says why.
func (f flight) confirmLate(ctx context.Context) (result outcome, err error) {
	ours, lockTime := confirms(f.policy) && f.policy.Binds(f.key.DB, []byte(f.key.Name)), lockMargin
	if ours {
		if lockTime, err = f.lockTime(); err != nil {
			return "", err
		}
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	h, result, err := f.reclaim(lockTime, 0)
	if result != claimed {
		return result, err
	}
	if !ours {
		return h.drop()
	}
	v, err := f.fetch(ctx, f.key.Name, f.policy)
	switch {
	case errors.Is(err, origin.ErrRefused), errors.Is(err, errShape):
		return h.drop()
	case err != nil:
		f.release(h.token)
		return "", err
	}
	return h.end(v.args(f.policy.Load)...)
}
