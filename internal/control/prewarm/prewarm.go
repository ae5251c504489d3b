// Package prewarm takes a list of keys through the steps that get them ready for
// a crowd, and keeps count. The steps themselves are given to it.
//
// Any goroutine may call anything. Jobs run one at a time, on their caller's.
package prewarm

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// batchSize is how many keys take a step together.
	batchSize = 250
	// maxNamed is how many missing keys a Progress names. It counts them all.
	maxNamed = 100
)

// Job is a list of distinct keys, and how long they are to stay hot.
type Job struct {
	DB   int
	Keys []string
	TTL  time.Duration
}

// Steps are what is done with a job's keys, in this order.
type Steps struct {
	// Heat makes the keys hot, and returns those that it had room for.
	Heat func(ctx context.Context, job Job) (hot map[string]bool, err error)
	// Missing returns those of the keys that Redis lacks.
	Missing func(ctx context.Context, db int, keys []string) ([]string, error)
	// Load stores missing keys from elsewhere, and returns those that are missing
	// still, also with an error. Without it, they all stay missing.
	Load func(ctx context.Context, db int, missing []string) ([]string, error)
	// Fill caches the replies of hot keys.
	Fill func(ctx context.Context, db int, keys []string)
}

// Progress is how far a job has come.
type Progress struct {
	Running    bool
	Keys, Done int
	Hot        int // the rest had no room, or too long a name

	Missing, Loaded int
	MissingKeys     []string // the first few
	Unchecked       int      // Redis did not say whether it has them
	Problem         string   // why keys are unchecked, or were not loaded
}

// Runner runs jobs.
type Runner struct {
	steps Steps
	turn  *semaphore.Weighted

	mu     sync.Mutex
	latest Progress
}

// NewRunner returns a Runner that has had no job.
func NewRunner(steps Steps) *Runner { return &Runner{steps: steps, turn: semaphore.NewWeighted(1)} }

// Progress returns that of the job under way, or else of the last one.
func (r *Runner) Progress() Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *Runner) publish(p Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = p
}

// Run waits for its turn and does the job. It goes on after an error from Heat
// that comes with hot keys, and returns that error at the end.
func (r *Runner) Run(ctx context.Context, job Job) (p Progress, err error) {
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return p, err
	}
	defer r.turn.Release(1)
	hot, err := r.steps.Heat(ctx, job)
	if err != nil && hot == nil {
		return p, err
	}
	p = Progress{Running: true, Keys: len(job.Keys), Hot: len(hot)}
	for batch := range slices.Chunk(job.Keys, batchSize) {
		r.publish(p)
		if r.check(ctx, job.DB, batch, &p) {
			r.steps.Fill(ctx, job.DB, slices.DeleteFunc(slices.Clone(batch), func(key string) bool { return !hot[key] }))
		}
		p.Done += len(batch)
	}
	p.Running = false
	r.publish(p)
	return p, err
}

// check finds and loads the missing keys, and reports whether there is time left
// to fill. After one failure Redis is not asked again: each could take a timeout.
func (r *Runner) check(ctx context.Context, db int, keys []string, p *Progress) bool {
	if p.Unchecked > 0 {
		p.Unchecked += len(keys)
		return ctx.Err() == nil
	}
	missing, err := r.steps.Missing(ctx, db, keys)
	if err != nil {
		p.Unchecked, missing = len(keys), nil
	} else if r.steps.Load != nil && len(missing) > 0 {
		p.Loaded += len(missing)
		missing, err = r.steps.Load(ctx, db, missing)
		p.Loaded -= len(missing)
	}
	if err != nil {
		p.Problem = err.Error()
	}
	p.Missing += len(missing)
	p.MissingKeys = append(p.MissingKeys, missing[:min(len(missing), maxNamed-len(p.MissingKeys))]...)
	return ctx.Err() == nil
}
