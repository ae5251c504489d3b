package counter

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

// indexName is a sorted set in database 0 of the epochs that may have sub-keys, by when a
// sidecar last said that it looks after them. It is on the slot of format1Index, so that
// one command reads both.
var indexName = "heatsink:counters:v2:{" + topology.Tag(topology.Slot([]byte(format1Index))) + "}"

const (
	indexInterval = time.Second
	strayAfter    = 3 * time.Second
	// maxListed bounds the epochs in the index, and the strays that are taken over at a time.
	maxListed = 1024
)

// member names an epoch in the index. With that, its sub-keys are found even if its record is lost.
func (l layout) member() string {
	return "epoch " + l.epoch + " " + strings.Join(l.tags, ",") + " " + l.key.Member()
}

// parseMember also takes one of format 1, which has only the key.
func parseMember(member string) (l layout, ok bool) {
	if parts := strings.SplitN(member, " ", 4); len(parts) == 4 && parts[0] == "epoch" {
		l.epoch, l.tags, member = parts[1], strings.Split(parts[2], ","), parts[3]
	}
	l.key, ok = dbkey.ParseMember(member)
	return l, ok
}

// Run folds the keys that nobody looks after any more, and watches for lost sales, until ctx
// ends. It then folds this sidecar's keys, and splits no more.
func (c *Counters) Run(ctx context.Context) {
	var folding sync.WaitGroup
	defer folding.Wait()
	folding.Go(func() { // beside the loop, which may be waiting for Redis
		<-ctx.Done()
		c.pauseInTime(context.WithoutCancel(ctx))
	})
	c.workers.Go(func() { c.watchSales(ctx) })
	checked, listed, failing := false, false, false
	for tick := time.Tick(indexInterval); ctx.Err() == nil; {
		// Without a rule there is only what an earlier run may have left.
		switch {
		case listed || c.cfg.Rules().Any((*rules.Policy).Sharded):
			empty, err := c.tendIndex()
			if err != nil && !failing && ctx.Err() == nil {
				c.cfg.Log.Warn("cannot fold split keys that another sidecar has left", zap.Error(err))
			}
			checked, listed, failing = true, !empty, err != nil
		case !checked:
			exists, err := c.cfg.Topology.Exists(ctx, indexName, format1Index)
			if checked, listed = err == nil, exists; listed {
				continue
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
}

// Stop implements feature.Lifecycle.
func (c *Counters) Stop() {
	for _, s := range c.allSpreads() {
		s.stop()
	}
	c.workers.Wait()
}

// touch marks members as looked after, and takes over at most so many strays.
func (c *Counters) touch(index string, strays int, members ...string) (taken []string, err error) {
	args := append([]string{itoa(strayAfter.Microseconds()), strconv.Itoa(strays)}, members...)
	reply, err := call(indexTouchScript, index, args...).Run(c.cfg.Own(0))
	for _, member := range script.Elements(reply) {
		taken = append(taken, member.String())
	}
	return taken, err
}

func (c *Counters) list(epoch layout) error {
	_, err := c.touch(indexName, 0, epoch.member())
	return err
}

func (c *Counters) unlist(index, member string) error {
	_, err := script.Ask(c.cfg.Own(0), "ZREM", index, member)
	return err
}

// tendIndex marks this sidecar's epochs, and ends those of nobody.
func (c *Counters) tendIndex() (empty bool, err error) {
	var mine []string
	for _, s := range c.allSpreads() {
		if e := s.current(); e != nil {
			mine = append(mine, e.member())
		}
	}
	l := c.latestListing()
	if <-l.done; len(l.keys)+len(mine) == 0 {
		return l.err == nil || script.Forbidden(l.err), l.err
	}
	if err = c.foldStrays(indexName, mine); l.format1 {
		err = errors.Join(err, c.foldStrays(format1Index, nil))
	}
	return false, err
}

func (c *Counters) foldStrays(index string, mine []string) error {
	strays, err := c.touch(index, maxListed, mine...)
	return cmp.Or(err, sideBySide(strays, func(member string) error {
		if stray, ok := parseMember(member); ok {
			found, err := c.ledger(stray.key).retire(stray)
			if err != nil {
				return err
			} else if found {
				c.counts.strays.Add(1)
			}
		}
		return c.unlist(index, member)
	}))
}

// retire ends an epoch, whatever state it is in, and reports whether the key still had it.
func (l ledger) retire(epoch layout) (found bool, err error) {
	switch r, err := l.look(""); {
	case err != nil || epoch.epoch == "": // the look has closed one of format 1
		return true, err
	case r != nil && r.epoch == epoch.epoch:
		return true, l.close(r)
	}
	return false, l.remove(epoch)
}
