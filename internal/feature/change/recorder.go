package change

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"heatsink/internal/expiring"
	"heatsink/internal/feature"
	"heatsink/internal/feature/batch"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
)

// Recorder is the feature.Feature that guards clients' writes. It sees a command last, so
// that it gets only those which no other feature has taken over.
type Recorder struct {
	feature.FollowsEnv
	cfg     feature.Env
	workers sync.WaitGroup
	rights  *expiring.Map[rightID, bool] // whether a scope may run a rule's guards
	warned  atomic.Bool                  // that one may not

	// These hold only what clients are waiting for, and are bounded as that is.
	writes        batch.Queues[queueID, *write]
	announcements batch.Queues[announcement, struct{}]
}

// NewRecorder returns a Recorder.
func NewRecorder(cfg feature.Env) *Recorder {
	r := &Recorder{cfg: cfg, rights: expiring.New[rightID, bool](maxRights, rightLife)}
	r.writes.Run, r.writes.Workers = r.runWrites, &r.workers
	r.announcements.Run, r.announcements.Workers = r.runAnnouncement, &r.workers
	return r
}

// Run implements feature.Lifecycle. A Recorder works only for commands.
func (r *Recorder) Run(context.Context) {}

// Stop implements feature.Lifecycle.
func (r *Recorder) Stop() { r.workers.Wait() }

// target is a key, and what a command may do to it.
type target struct {
	Key
	kind kind
}

// guard returns a command. The first of a transaction is sent as text, which loads the
// script for the rest: a NOSCRIPT there would not keep the write from running.
func (t target) guard(step string, first bool) []string {
	call := t.Call(guardScript, step, string(t.kind))
	if first {
		return call.Eval()
	}
	return call.EvalSHA()
}

// targetsOf lists each persisted key that a command writes once.
func targetsOf(call *feature.Call) (targets []target) {
	var listed map[dbkey.Key]bool
	for _, k := range call.Keys {
		if !k.Written || !Persisted(k.Policy, k.DB, k.Name) || listed[k.ID()] {
			continue
		}
		t := target{Key{k.ID(), k.Policy}, runsScript}
		if call.Spec.Effect != command.Exec {
			t.kind = kindOf(call.Spec, call.Args, k.Name)
		}
		if targets = append(targets, t); len(call.Keys) > 1 {
			if listed == nil {
				listed = make(map[dbkey.Key]bool)
			}
			listed[t.Key.Key] = true
		}
	}
	return targets
}

// Serve implements feature.Feature.
func (r *Recorder) Serve(call *feature.Call) {
	targets, spec := targetsOf(call), call.Spec
	if len(targets) == 0 {
		return
	}
	mayGuard := !slices.ContainsFunc(targets, func(t target) bool { return !r.MayGuard(call.Identity(t.DB), t.Key) })
	switch {
	case call.Queued:
		for i, t := range targets {
			if mayGuard && call.MayEnclose {
				call.Enclose = append(call.Enclose, feature.Enclosure{Before: t.guard("begin", call.Enclosed+i == 0), After: target{Key: t.Key}.guard("finish", false)})
			}
		}
	case spec.Effect == command.Exec && mayGuard && call.Enclosed > 0:
	case spec.Effect == command.Exec || !mayGuard || !r.serveWrite(call, targets):
		r.serveAnnounced(call, targets)
	}
}
