package app

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"heatsink/internal/config"
	"heatsink/internal/control/events"
	"heatsink/internal/feature"
)

// Reload reads the rules, passwords and certificates again, all or nothing.
func (a *App) Reload() {
	if err := a.reload(); err != nil {
		a.reloadsFailed.Add(1)
		a.events.Note(events.Reload, "failed; the log says why")
		a.log.Error("rules not reloaded; the old ones stay", zap.Error(err))
		return
	}
	a.reloadsOK.Add(1)
	a.events.Note(events.Reload, "ok")
}

func (a *App) reload() (err error) {
	set := &config.Reloaded{Set: a.cfg.Rules, Origins: a.cfg.Origins}
	var needRestart []string
	if a.cfg.File != "" {
		if set, needRestart, err = a.cfg.ReloadRules(); err != nil {
			return fmt.Errorf("reading the configuration: %w", err)
		}
	}
	if err := a.secrets.Reload(); err != nil {
		return err
	}
	if err := a.origins.Update(set.Origins); err != nil {
		return err
	}
	a.reloadFeatures(context.Background(), feature.NewRules, func() { a.setRules(set.Set) })
	a.topology.Nudge() // the rules may now want replicas, and the password may now work
	a.log.Info("rules reloaded", zap.Int("rules", set.Len()))
	if len(needRestart) > 0 {
		a.log.Warn("changed settings take effect only after a restart", zap.Strings("settings", needRestart))
	}
	return nil
}
