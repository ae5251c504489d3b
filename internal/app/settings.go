package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/dbkey"
)

// changeTime bounds an operator's change, however the fleet's Redis behaves.
const changeTime = 10 * time.Second

// change makes an operator's change, and saves it. Once begun it is finished, even
// if the operator hangs up.
func (a *App) change(ctx context.Context, kind items.Kind, edit items.Edit) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTime)
	defer cancel()
	err := a.items.Change(ctx, kind, edit)
	if err != nil && !errors.Is(err, items.ErrUnshared) {
		return err
	}
	unsaved := a.save()
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%w; the whole fleet gets it once this sidecar is back in touch", unshared(err))
	if unsaved != nil {
		return fmt.Errorf("%w; until then, %w", err, unsaved)
	}
	return err
}

// save brings the state directory up to date with the items, or says why they end
// with the process.
func (a *App) save() error {
	if a.keeper == nil {
		return errors.New("this change ends with the process; start heatsink with --state-dir to keep it")
	}
	if err := a.keeper.SaveItems(); err != nil {
		return fmt.Errorf("this change ends with the process, since --state-dir cannot be written: %w", err)
	}
	return nil
}

// Temporary says why a change that returned no error ends with the process, or
// returns nil if it is kept.
func (a *App) Temporary() error {
	if a.member.pusher != nil {
		return nil
	}
	return a.save()
}

// unshared puts the fleet's failure in the API's terms.
func unshared(err error) error {
	if errors.Is(err, items.ErrUnshared) {
		return fmt.Errorf("%w (%w)", admin.ErrUnshared, err)
	}
	return err
}

// applier is the App as an items.Sidecar.
type applier struct{ *App }

func (a applier) Apply(ctx context.Context, set items.Set) {
	switch set.Kind() {
	case items.Mode:
		a.mode.Apply(ctx, set)
	case items.Overrides:
		a.applyOverrides(set.Overrides())
	default:
		a.hot.Apply(set, a.items.Now())
	}
	if a.keeper != nil {
		a.keeper.Nudge()
	}
}

func (a applier) Dropped(kind items.Kind, names []dbkey.Key) {
	var listed []string
	for i, name := range names {
		a.events.RecordOneOf(i, len(names), events.Fleet, name.DB, name.Name, fmt.Sprintf("dropped from %s: at most %d can be set", kind, kind.Limit()))
		if i < events.MaxAlike {
			listed = append(listed, name.Name)
		}
	}
	a.log.Warn("changes made at different sidecars exceed a limit together, so the latest are dropped",
		zap.String("setting", string(kind)), zap.Int("limit", kind.Limit()), zap.Int("dropped", len(names)), zap.Strings("names", listed))
}

// Rules returns the rules and overrides in force, with their match counts up to date.
func (a *App) Rules() *rules.Set {
	a.proxy.FlushMatches()
	return a.proxy.Rules()
}

// Settings returns the configuration without its credentials.
func (a *App) Settings() map[string]string {
	set := a.proxy.Rules()
	return a.cfg.Redacted(set.Rule(set.Len()))
}

// SetOverrides replaces the overrides that this sidecar has, if expected accepts the ones there are.
func (a *App) SetOverrides(ctx context.Context, list []rules.Override, expected func([]rules.Override) bool) error {
	return a.change(ctx, items.Overrides, func(d *items.Draft) error {
		if !d.SetOverrides(list, expected) {
			return admin.ErrChanged
		}
		return nil
	})
}

func (a *App) applyOverrides(list []rules.Override) {
	a.changingRules.Lock()
	defer a.changingRules.Unlock()
	set := a.proxy.Rules()
	if slices.EqualFunc(list, set.Overrides(), rules.Override.Equal) {
		return
	}
	set, _ = set.WithOverrides(list) // every item has been checked
	a.proxy.SetRules(set)
	a.events.Note(events.Overrides, fmt.Sprintf("%d in force", len(list)))
}

// setRules replaces the file's rules, and keeps the overrides.
func (a *App) setRules(set *rules.Set) {
	a.changingRules.Lock()
	defer a.changingRules.Unlock()
	set, _ = set.WithOverrides(a.proxy.Rules().Overrides()) // they were checked when they were set
	a.rulesDigest.Store(new(set.Digest()))
	a.proxy.SetRules(set)
}
