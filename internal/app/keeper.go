package app

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"heatsink/detector"
	"heatsink/internal/clock"
	"heatsink/internal/control/events"
	"heatsink/internal/control/held"
	"heatsink/internal/control/history"
	"heatsink/internal/control/items"
	"heatsink/internal/control/state"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/topology"
)

const (
	// saveInterval is how much of a change to the hot set a crash can lose.
	saveInterval = time.Second
	// historyInterval is the same for the history, which is far larger.
	historyInterval = time.Minute
	// maxDrift is how far the machine's clock may move against the items' before that is saved.
	maxDrift = time.Second
)

// keeper keeps the state directory up to date. While that cannot be written, it
// tries again at every saveInterval.
type keeper struct {
	app    *App
	dir    state.Dir
	nudged chan struct{} // asks for a save

	redis       knownRedis                 // belongs to run
	savedHotSet uint64                     // the watcher's count of changes; belongs to run
	readsWait   backoff.ExponentialBackOff // between two saves of the most read keys; belongs to run
	readsDue    time.Duration              // when the next may be; belongs to run
	oldLists    atomic.Bool                // the file of keys still has pins or prewarmed keys

	mu         sync.Mutex
	savedItems itemsStamp
	failing    bool
	// unopened is true until the directory has been writable. It may not have been
	// readable either, so it is read again before anything in it is replaced.
	unopened bool
	unread   bool // the file of items is there, and could not be used
	hasReads bool // the most read keys have been restored
}

// An itemsStamp differs from the last one if the items need saving.
type itemsStamp struct {
	changes   uint64
	overruled bool
	ahead     time.Duration
}

// newKeeper returns nil without a state directory. It reads only what the topologies
// need, and restore the rest.
func (a *App) newKeeper() *keeper {
	if a.cfg.StateDir == "" {
		return nil
	}
	k := &keeper{app: a, dir: state.Dir(a.cfg.StateDir), nudged: make(chan struct{}, 1)}
	k.readsWait = backoff.ExponentialBackOff{InitialInterval: saveInterval, Multiplier: 2, MaxInterval: historyInterval}
	saved, err := k.dir.Redis()
	k.ignore(err)
	k.redis.saved, k.redis.followed = saved, map[string]*topology.Topology{}
	k.redis.needsLogin.Store(saved.NeedsLogin)
	return k
}

// restore puts back what the last process saved. A file that cannot be used is
// reported, and the sidecar starts without it.
func (k *keeper) restore() {
	a := k.app
	records, err := k.dir.History()
	k.ignore(err)
	a.watcher.history = history.New(records)

	keys, err := k.dir.Keys()
	k.ignore(err)
	saved := k.readItems()
	ahead := cmp.Or(saved.Ahead, keys.Ahead)
	a.items.AssumeClock(time.Now().Add(-ahead))
	k.mergeItems(saved)
	if k.savedItems = (itemsStamp{overruled: saved.ObserveOverruled, ahead: ahead}); saved.Fleet == a.cfg.Fleet.Name {
		k.savedItems.changes = a.items.Changes()
	}
	k.mergeOldLists(keys)
	k.restoreMostRead()

	now := clock.Now()
	for key := range keys.Hot {
		policy := a.proxy.Rules().For([]byte(key.Name))
		a.push(key, detector.Restored, policy.Hold+policy.Window, now)
	}
	k.unopened = k.dir.Check() != nil
	k.tell(k.saveChanges())
}

func (k *keeper) restoreMostRead() {
	if !k.hasReads {
		saved, err := k.dir.MostRead()
		k.ignore(err)
		k.app.features.mostRead.Restore(saved)
		k.hasReads = len(saved) > 0
	}
}

func (k *keeper) readItems() state.Items {
	saved, err := k.dir.Items()
	k.ignore(err)
	k.unread = err != nil
	return saved
}

func (k *keeper) mergeItems(saved state.Items) {
	a, ctx := k.app, context.Background()
	for _, set := range saved.Sets {
		switch fleet, kind := a.cfg.Fleet.Name, set.Kind(); {
		case saved.Fleet == fleet:
			a.items.Merge(ctx, set)
		case fleet == "" || kind == items.Pins || kind == items.Prewarm:
			a.items.Merge(ctx, set.Moved())
		default: // or a canary would switch the whole fleet that it joins
			a.log.Info("the fleet has changed, so what was saved for the last one is left behind", zap.String("setting", string(kind)))
		}
	}
	if mode, _ := a.items.Set(items.Mode).Mode(); saved.ObserveOverruled && mode != "" {
		a.changeMode(ctx, func(m *modeSwitch) { m.forced.Store(false) })
	}
}

// mergeOldLists migrates the pins and prewarmed keys that were saved beside the hot set.
func (k *keeper) mergeOldLists(old state.Keys) {
	for kind, list := range map[items.Kind]held.List{items.Pins: old.Pins, items.Prewarm: old.Prewarm} {
		if len(list) > 0 {
			k.app.items.Merge(context.Background(), items.FromKeys(kind, list.Shifted(-k.ahead())))
			k.oldLists.Store(true)
		}
	}
}

// ahead returns how far the machine's clock is ahead of the one that the items are on.
func (k *keeper) ahead() time.Duration { return time.Now().Round(0).Sub(k.app.items.Now()) }

// open is called with mu held.
func (k *keeper) open() error {
	if !k.unopened {
		return nil
	}
	if err := k.dir.Check(); err != nil {
		return err
	}
	k.unopened = false
	k.mergeItems(k.readItems())
	keys, err := k.dir.Keys()
	k.ignore(err)
	k.mergeOldLists(keys)
	k.restoreMostRead()
	return nil
}

func (k *keeper) ignore(err error) {
	if err != nil {
		k.app.stateErrors.Add(1)
		k.app.events.Note(events.State, "ignored: "+err.Error())
		k.app.log.Warn("a state file is ignored", zap.Error(err))
	}
}

// run saves what changes until ctx ends, and then everything.
func (k *keeper) run(ctx context.Context) {
	changes, past := time.Tick(saveInterval), time.Tick(historyInterval)
	for {
		select {
		case <-k.nudged:
			_ = k.saveItemsNow() // which has told of a failure
		case <-changes:
			k.tell(k.saveChanges())
		case <-past:
			k.tell(k.saveAll())
		case <-ctx.Done():
			k.tell(k.saveAll())
			return
		}
	}
}

func (k *keeper) nudge() { clock.Wake(k.nudged) }

// saveItemsNow returns once the items as they are now have been saved. Any goroutine may call it.
func (k *keeper) saveItemsNow() error {
	err := k.saveItems()
	if err != nil {
		k.tell(err)
	}
	return err
}

func (k *keeper) saveItems() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.open(); err != nil {
		return err
	}
	// The stamp is taken first, so that it never claims more than the sets have.
	a, last := k.app, k.savedItems
	stamp := itemsStamp{a.items.Changes(), a.observeOverruled(), k.ahead()}
	if stamp.changes == last.changes && stamp.overruled == last.overruled && (stamp.ahead-last.ahead).Abs() < maxDrift {
		return nil
	}
	if k.unread {
		if err := k.dir.SetItemsAside(); err != nil {
			return err
		}
		k.unread = false
	}
	saved := state.Items{Fleet: a.cfg.Fleet.Name, Ahead: stamp.ahead, ObserveOverruled: stamp.overruled}
	for _, kind := range items.Kinds() {
		saved.Sets = append(saved.Sets, a.items.Set(kind))
	}
	err := k.dir.SaveItems(saved)
	if err == nil {
		k.savedItems = stamp
	}
	return err
}

// saveChanges saves the items first, since saving the keys drops their old lists.
func (k *keeper) saveChanges() error {
	if err := cmp.Or(k.saveItems(), k.redis.save(k.dir)); err != nil {
		return err
	}
	if clock.Now() >= k.readsDue {
		if err := k.saveMostRead(); err != nil {
			return err
		}
	}
	switch {
	case k.oldLists.Load() || k.app.watcher.changes.Load() != k.savedHotSet:
		return k.saveKeys()
	case k.isFailing():
		return k.dir.Check()
	}
	return nil
}

func (k *keeper) saveAll() error {
	err := k.saveItems()
	if err == nil {
		err = errors.Join(k.saveKeys(), k.saveMostRead())
	}
	return errors.Join(err, k.redis.save(k.dir), k.dir.SaveHistory(k.app.watcher.since(time.Time{})))
}

func (k *keeper) saveKeys() error {
	keys, changes := state.Keys{Hot: held.List{}}, k.app.watcher.changes.Load()
	for _, hot := range k.app.detector.HotSet(clock.Now()) {
		if hot.Hot || hot.Fleet || hot.Pushed == detector.Restored {
			keys.Hot[dbkey.Key{DB: hot.DB, Name: hot.Key}] = time.Time{}
		}
	}
	err := k.dir.SaveKeys(keys)
	if err == nil {
		k.savedHotSet = changes
		k.oldLists.Store(false)
	}
	return err
}

// saveMostRead waits twice as long after each save, up to historyInterval: the lists
// are large, and change less the more reads they have seen.
func (k *keeper) saveMostRead() error {
	saved, err := k.app.features.mostRead.Save(k.dir.SaveMostRead)
	if saved && err == nil {
		k.readsDue = clock.Now() + k.readsWait.NextBackOff()
	}
	return err
}

func (k *keeper) isFailing() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.failing
}

// tell reports the first of a run of failures, and its end.
func (k *keeper) tell(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	a := k.app
	switch {
	case err != nil && !k.failing:
		a.events.Note(events.State, "not saved: "+err.Error())
		a.log.Warn("--state-dir cannot be written; heatsink serves, and saves its state when it can", zap.Error(err))
	case err == nil && k.failing:
		a.events.Note(events.State, "can be saved again")
		a.log.Info("--state-dir can be written again")
	}
	if k.failing = err != nil; k.failing {
		a.stateErrors.Add(1)
	}
}
