package counter

import (
	"cmp"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// maxSettling is how many keys of one command are folded at a time.
const maxSettling = 64

// settle makes the keys of a command whole, so that it can run unchanged.
func (c *Counters) settle(call *feature.Call) {
	if call.Spec.Flags.Has(command.Write) {
		call.AwaitAll() // or else a key that is whole now could be spread by the time of the write
	}
	spread := c.spreadKeys(call)
	if len(spread) > 0 && !servedOld(call) {
		call.Await()
		if err := sideBySide(spread, func(k dbkey.Key) error { return c.gather(k, held) }); err != nil {
			call.Reply = errorReply(err)
			return
		}
	}
	c.guardSales(call)
}

// spreadKeys lists, once each, the keys of a command that may not be whole.
func (c *Counters) spreadKeys(call *feature.Call) (spread []dbkey.Key) {
	var listed map[dbkey.Key]bool
	for _, k := range call.Keys {
		if id := k.ID(); k.Policy.Sharded() && !listed[id] && c.MayBeSpread(id) {
			if listed == nil {
				listed = make(map[dbkey.Key]bool)
			}
			listed[id], spread = true, append(spread, id)
		}
	}
	return spread
}

// servedOld reports whether the cache has the reply, as it can under invalidate: false.
func servedOld(call *feature.Call) bool { return call.Cached() != nil }

// sideBySide runs f for each item, maxSettling at a time, and returns the first error.
func sideBySide[T any](items []T, f func(T) error) error {
	var group errgroup.Group
	group.SetLimit(maxSettling)
	for _, item := range items {
		group.Go(func() error { return f(item) })
	}
	return group.Wait()
}

// gather puts the whole value in k, and keeps it there for as long as the reason says. Concurrent
// callers share that.
func (c *Counters) gather(k dbkey.Key, why unfit) error {
	var err error
	<-c.gathers.Add(gatherID{k, why}, &err)
	return err
}

type gatherID struct {
	key dbkey.Key
	why unfit
}

func (c *Counters) runGather(id gatherID, results []*error) {
	l := c.ledger(id.key)
	r, err := l.look(id.why)
	if c.forbidden(err) {
		return
	}
	if s := c.findSpread(id.key); r != nil {
		if err = l.close(r); s.current() != nil {
			s.signal()
		}
	}
	for _, result := range results {
		*result = err
	}
}

// forbidden reports whether Redis has refused the sidecar's own credentials. It then
// spreads nothing, and takes every key to be whole.
func (c *Counters) forbidden(err error) bool {
	refused := script.Forbidden(err)
	if refused && !c.warned.Swap(true) {
		c.cfg.Log.Warn("split and stock need credentials in --upstream that may run scripts on heatsink:* and on their keys",
			zap.Error(err))
	}
	return refused
}

// Fold brings into a key's record of changes every increment and take that any sidecar
// has acknowledged, for a feature that is about to read it.
func (c *Counters) Fold(k dbkey.Key) error {
	l := c.ledger(k)
	if !c.MayBeSpread(l.key) {
		return nil
	}
	r, err := l.look("")
	if c.forbidden(err) {
		return nil
	}
	return cmp.Or(err, l.fold(r))
}
