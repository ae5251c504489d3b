package feature

import (
	"context"

	"go.uber.org/zap"

	"heatsink/internal/config/rules"
	"heatsink/internal/control/events"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

// Env is what the sidecar gives every feature.
type Env struct {
	Own       func(db int) script.Runner // with the sidecar's own credentials
	Rules     func() *rules.Set          // those in force
	Observing func() bool
	Topology  *topology.Topology
	Events    *events.Log
	Log       *zap.Logger
}

// Lifecycle is the start, reload and stop of a feature that has goroutines. Its
// constructor starts none.
type Lifecycle interface {
	// Run does the background work until ctx ends, which is when clients begin to drain.
	// They are still served after it returns.
	Run(ctx context.Context)
	// Reload comes just before a change takes effect, and done just after. It may come
	// before Run. Changes of the mode do not overlap, and alternate from ToObserve on.
	Reload(ctx context.Context, change Change) (done func())
	// Stop returns when all work has ended. It comes after every feature's Run and the
	// last Serve, while Runners still work.
	Stop()
}

// Change is the cause of a Reload.
type Change uint8

// The changes.
const (
	NewRules Change = iota
	ToObserve
	ToActive
)

// FollowsEnv is the Reload of a feature that reads the rules and the mode from its Env as it goes.
type FollowsEnv struct{}

// Reload does nothing.
func (FollowsEnv) Reload(context.Context, Change) (done func()) { return func() {} }
