// Package keeper keeps the state directory up to date, and restores it at a start.
// Call New, Follow, Restore and Run in that order. Any goroutine may call the rest.
package keeper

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
	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/control/held"
	"heatsink/internal/control/hotset"
	"heatsink/internal/control/insight"
	"heatsink/internal/control/items"
	"heatsink/internal/control/mode"
	"heatsink/internal/control/state"
	"heatsink/internal/feature/mostread"
	"heatsink/internal/redis/topology"
)

const (
	// saveInterval is how much of a change to the hot set a crash can lose.
	saveInterval = time.Second
	// historyInterval is the same for the history, which is far larger.
	historyInterval = time.Minute
	// trafficInterval is the same for the history of traffic, of which only the latest periods change.
	trafficInterval = 3 * time.Second
	// maxDrift is how far the machine's clock may move against the items' before that is saved.
	maxDrift = time.Second
)

// Config is what a Keeper saves, and restores.
type Config struct {
	Dir      string
	Fleet    string // its name, or ""
	Items    *items.Replica
	Hot      *hotset.Set
	Mode     *mode.Switch
	MostRead *mostread.Lists
	Traffic  *insight.History
	Rules    func() *rules.Set
	Events   *events.Log
	Log      *zap.Logger
}

// Keeper saves what changes. While it cannot, it tries again at every saveInterval.
type Keeper struct {
	cfg    Config
	errors atomic.Uint64
	dir    state.Dir
	nudged chan struct{} // asks for a save

	redis       knownRedis                 // belongs to Run
	savedHotSet uint64                     // the hot set's count of changes; belongs to Run
	readsWait   backoff.ExponentialBackOff // between two saves of the most read keys; belongs to Run
	readsDue    time.Duration              // when the next may be; belongs to Run
	trafficDue  time.Duration              // belongs to Run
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

// New reads only what the topologies need, and Restore the rest.
func New(cfg Config) *Keeper {
	k := &Keeper{cfg: cfg, dir: state.Dir(cfg.Dir), nudged: make(chan struct{}, 1)}
	k.readsWait = backoff.ExponentialBackOff{InitialInterval: saveInterval, Multiplier: 2, MaxInterval: historyInterval}
	saved, err := k.dir.Redis()
	k.ignore(err)
	k.redis.saved, k.redis.followed = saved, map[string]*topology.Topology{}
	k.redis.needsLogin.Store(saved.NeedsLogin)
	return k
}

// Restore puts back what the last process saved. A file that cannot be used is
// reported, and the sidecar starts without it.
func (k *Keeper) Restore() {
	records, err := k.dir.History()
	k.ignore(err)
	k.cfg.Hot.RestoreHistory(records)
	k.ignore(k.dir.Traffic(k.cfg.Traffic.Restore))

	keys, err := k.dir.Keys()
	k.ignore(err)
	saved := k.readItems()
	ahead := cmp.Or(saved.Ahead, keys.Ahead)
	k.cfg.Items.AssumeClock(time.Now().Add(-ahead))
	k.mergeItems(saved)
	if k.savedItems = (itemsStamp{overruled: saved.ObserveOverruled, ahead: ahead}); saved.Fleet == k.cfg.Fleet {
		k.savedItems.changes = k.cfg.Items.Changes()
	}
	k.mergeOldLists(keys)
	k.restoreMostRead()

	now := clock.Now()
	for key := range keys.Hot {
		policy := k.cfg.Rules().For([]byte(key.Name))
		k.cfg.Hot.Push(key, detector.Restored, policy.Hold+policy.Window, now)
	}
	k.unopened = k.dir.Check() != nil
	k.tell(k.saveChanges())
}

func (k *Keeper) restoreMostRead() {
	if !k.hasReads {
		saved, err := k.dir.MostRead()
		k.ignore(err)
		k.cfg.MostRead.Restore(saved)
		k.hasReads = len(saved) > 0
	}
}

func (k *Keeper) readItems() state.Items {
	saved, err := k.dir.Items()
	k.ignore(err)
	k.unread = err != nil
	return saved
}

func (k *Keeper) mergeItems(saved state.Items) {
	ctx := context.Background()
	for _, set := range saved.Sets {
		switch fleet, kind := k.cfg.Fleet, set.Kind(); {
		case saved.Fleet == fleet:
			k.cfg.Items.Merge(ctx, set)
		case fleet == "" || kind == items.Pins || kind == items.Prewarm:
			k.cfg.Items.Merge(ctx, set.Moved())
		default: // or a canary would switch the whole fleet that it joins
			k.cfg.Log.Info("the fleet has changed, so what was saved for the last one is left behind", zap.String("setting", string(kind)))
		}
	}
	if chosen, _ := k.cfg.Items.Set(items.Mode).Mode(); saved.ObserveOverruled && chosen != "" {
		k.cfg.Mode.Overrule(ctx)
	}
}

// mergeOldLists migrates the pins and prewarmed keys that were saved beside the hot set.
func (k *Keeper) mergeOldLists(old state.Keys) {
	for kind, list := range map[items.Kind]held.List{items.Pins: old.Pins, items.Prewarm: old.Prewarm} {
		if len(list) > 0 {
			k.cfg.Items.Merge(context.Background(), items.FromKeys(kind, list.Shifted(-k.ahead())))
			k.oldLists.Store(true)
		}
	}
}

// ahead returns how far the machine's clock is ahead of the one that the items are on.
func (k *Keeper) ahead() time.Duration { return time.Now().Round(0).Sub(k.cfg.Items.Now()) }

// open is called with mu held.
func (k *Keeper) open() error {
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
	k.ignore(k.dir.Traffic(k.cfg.Traffic.Restore))
	return nil
}

func (k *Keeper) ignore(err error) {
	if err != nil {
		k.errors.Add(1)
		k.cfg.Events.Note(events.State, "ignored: "+err.Error())
		k.cfg.Log.Warn("a state file is ignored", zap.Error(err))
	}
}

// Run saves what changes until ctx ends, and then everything.
func (k *Keeper) Run(ctx context.Context) {
	changes, past := time.Tick(saveInterval), time.Tick(historyInterval)
	for {
		select {
		case <-k.nudged:
			_ = k.SaveItems() // which has told of a failure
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

// Errors returns how often a file could not be read or saved.
func (k *Keeper) Errors() uint64 { return k.errors.Load() }

// Nudge has the items saved soon. It never waits.
func (k *Keeper) Nudge() { clock.Wake(k.nudged) }

// SaveItems returns once the items as they are now have been saved.
func (k *Keeper) SaveItems() error {
	err := k.saveItems()
	if err != nil {
		k.tell(err)
	}
	return err
}

func (k *Keeper) saveItems() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.open(); err != nil {
		return err
	}
	// The stamp is taken first, so that it never claims more than the sets have.
	last := k.savedItems
	stamp := itemsStamp{k.cfg.Items.Changes(), k.cfg.Mode.Overruled(), k.ahead()}
	if stamp.changes == last.changes && stamp.overruled == last.overruled && (stamp.ahead-last.ahead).Abs() < maxDrift {
		return nil
	}
	if k.unread {
		if err := k.dir.SetItemsAside(); err != nil {
			return err
		}
		k.unread = false
	}
	saved := state.Items{Fleet: k.cfg.Fleet, Ahead: stamp.ahead, ObserveOverruled: stamp.overruled}
	for _, kind := range items.Kinds() {
		saved.Sets = append(saved.Sets, k.cfg.Items.Set(kind))
	}
	err := k.dir.SaveItems(saved)
	if err == nil {
		k.savedItems = stamp
	}
	return err
}

// saveChanges saves the items first, since saving the keys drops their old lists.
func (k *Keeper) saveChanges() error {
	if err := cmp.Or(k.saveItems(), k.redis.save(k.dir)); err != nil {
		return err
	}
	if clock.Now() >= k.readsDue {
		if err := k.saveMostRead(); err != nil {
			return err
		}
	}
	if now := clock.Now(); now >= k.trafficDue {
		if err := k.cfg.Traffic.Save(k.dir.SaveTraffic); err != nil {
			return err
		}
		k.trafficDue = now + trafficInterval - saveInterval/2
	}
	switch {
	case k.oldLists.Load() || k.cfg.Hot.Changes() != k.savedHotSet:
		return k.saveKeys()
	case k.isFailing():
		return k.dir.Check()
	}
	return nil
}

func (k *Keeper) saveAll() error {
	err := k.saveItems()
	if err == nil {
		err = errors.Join(k.saveKeys(), k.saveMostRead())
	}
	return errors.Join(err, k.redis.save(k.dir), k.dir.SaveHistory(k.cfg.Hot.Since(time.Time{})), k.cfg.Traffic.Save(k.dir.SaveTraffic))
}

func (k *Keeper) saveKeys() error {
	changes := k.cfg.Hot.Changes()
	err := k.dir.SaveKeys(state.Keys{Hot: k.cfg.Hot.ToRestore()})
	if err == nil {
		k.savedHotSet = changes
		k.oldLists.Store(false)
	}
	return err
}

// saveMostRead waits twice as long after each save, up to historyInterval: the lists
// are large, and change less the more reads they have seen.
func (k *Keeper) saveMostRead() error {
	saved, err := k.cfg.MostRead.Save(k.dir.SaveMostRead)
	if saved && err == nil {
		k.readsDue = clock.Now() + k.readsWait.NextBackOff()
	}
	return err
}

func (k *Keeper) isFailing() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.failing
}

// tell reports the first of a run of failures, and its end.
func (k *Keeper) tell(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case err != nil && !k.failing:
		k.cfg.Events.Note(events.State, "not saved: "+err.Error())
		k.cfg.Log.Warn("--state-dir cannot be written; heatsink serves, and saves its state when it can", zap.Error(err))
	case err == nil && k.failing:
		k.cfg.Events.Note(events.State, "can be saved again")
		k.cfg.Log.Info("--state-dir can be written again")
	}
	if k.failing = err != nil; k.failing {
		k.errors.Add(1)
	}
}
