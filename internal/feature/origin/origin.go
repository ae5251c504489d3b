// Package origin reaches the databases and HTTP services that stand behind Redis.
//
// Every operation takes one of the origin's turns, passes its circuit breaker and
// runs under its timeout. Text from a key is given as an argument, and reaches SQL
// only bound and a URL only escaped. No error holds a password. Any goroutine may
// call anything.
package origin

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"heatsink/internal/expiring"
)

const (
	// The breaker opens after tripAfter failures in a row, and then lets one
	// operation through every retryAfter.
	tripAfter  = 5
	retryAfter = time.Second

	// What is learnt about queries is kept for memoLife, so that a changed table or grant is
	// noticed. They come from the rules, so only many reloads get to maxMemos.
	maxMemos, memoLife = 1024, time.Minute
)

var (
	// ErrAbsent says that the origin has no such row or page.
	ErrAbsent = errors.New("no such row")
	// ErrOpen says that the origin was not asked, because it has been failing.
	ErrOpen = errors.New("it has been failing, and is left alone for a moment")
	// ErrBusy says that the origin was not asked, because no turn came in time.
	ErrBusy = errors.New("all of its connections are busy")
	// ErrTimeout says that the origin did not answer in time.
	ErrTimeout = errors.New("it did not answer in time")
	// ErrRefused says that the origin works, and that the fault is in the query or the data.
	ErrRefused = errors.New("refused")
	// ErrLocked says that a transaction met another, and can be tried again.
	ErrLocked = errors.New("locked by another transaction")
	// ErrUnwritable says that the database is read-only or full, or denies the
	// right to write. No row is to blame, and loads may still work.
	ErrUnwritable = errors.New("it takes no writes")
	// ErrUncertain says that a COMMIT was sent, and that its outcome is unknown.
	ErrUncertain = errors.New("the commit may or may not have happened")
	// ErrNoLedger says that the ledger is missing and cannot be created, or may not be used.
	ErrNoLedger = errors.New("the table " + ledgerTable + " cannot be used")
	// ErrOvertaken says that the ledger's row has moved on.
	ErrOvertaken = errors.New("another writer has taken over")
)

// Origin is an open origin. It connects when it is first used.
type Origin struct {
	cfg      Config
	db       *sql.DB // nil for HTTP
	web      *web    // nil for SQL
	turns    chan struct{}
	breaker  *gobreaker.CircuitBreaker[struct{}]
	scrubber *strings.Replacer

	loadQueries   *expiring.Map[string, loadQuery]
	strictOpeners *expiring.Map[string, bool] // first statements of transactions that turned out to need Tx.strict
	jsonColumns   *expiring.Map[string, bool] // by query and position

	requests, failures, rejected atomic.Uint64
}

// Open makes no connection. changed, if not nil, is told when the breaker opens
// and when it closes again, and must not use the Origin.
func Open(cfg Config, changed func(name string, up bool)) (*Origin, error) {
	o := &Origin{cfg: cfg, turns: make(chan struct{}, cfg.MaxConns), scrubber: cfg.Address.scrubber()}
	o.loadQueries = expiring.New[string, loadQuery](maxMemos, memoLife)
	o.strictOpeners, o.jsonColumns = expiring.New[string, bool](maxMemos, memoLife), expiring.New[string, bool](maxMemos, memoLife)
	o.breaker = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Name:         cfg.Name,
		Timeout:      retryAfter,
		ReadyToTrip:  func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= tripAfter },
		IsSuccessful: func(err error) bool { return err == nil || answered(err) },
		IsExcluded:   func(err error) bool { return errors.Is(err, context.Canceled) || errors.Is(err, errStalled) },
		OnStateChange: func(name string, from, to gobreaker.State) {
			if changed != nil && (from == gobreaker.StateClosed || to == gobreaker.StateClosed) {
				changed(name, to == gobreaker.StateClosed)
			}
		},
	})
	if cfg.Address.kind == HTTP {
		o.web = newWeb(cfg)
		return o, nil
	}
	var err error
	if o.db, err = openDB(cfg); err != nil {
		return nil, o.describe(err)
	}
	return o, nil
}

// Close lets operations under way finish.
func (o *Origin) Close() {
	if o.web != nil {
		o.web.client.CloseIdleConnections()
	} else {
		o.db.Close()
	}
}

// Kind returns what the origin speaks.
func (o *Origin) Kind() Kind { return o.cfg.Address.kind }

// MaxConns returns how many operations can run at once.
func (o *Origin) MaxConns() int { return o.cfg.MaxConns }

// Timeout returns the longest wait for a turn, which is also that for an answer.
func (o *Origin) Timeout() time.Duration { return o.cfg.Timeout }

// Ping reports whether the origin can be reached, and accepts the credentials.
func (o *Origin) Ping(ctx context.Context) error {
	return o.do(ctx, func(ctx context.Context, _ func()) error {
		if o.web != nil {
			return o.web.ping(ctx)
		}
		return o.read(ctx, func(s *session) error { return s.conn.PingContext(ctx) })
	})
}

// Stats is the state of an origin, and counts since it was opened.
type Stats struct {
	Name, Address string
	Up            bool   // the breaker is closed
	Busy          int    // operations under way
	Requests      uint64 // operations that were sent
	Failures      uint64 // those of them that ended in an error
	Rejected      uint64 // operations that were not sent
}

// Stats returns the origin's figures.
func (o *Origin) Stats() Stats {
	return Stats{
		Name: o.cfg.Name, Address: o.cfg.Address.String(), Up: o.breaker.State() == gobreaker.StateClosed, Busy: len(o.turns),
		Requests: o.requests.Load(), Failures: o.failures.Load(), Rejected: o.rejected.Load(),
	}
}

// operation calls progress after each answer of a series, which restarts the timeout.
type operation func(ctx context.Context, progress func()) error

func (o *Origin) do(ctx context.Context, op operation) error {
	return o.admit(ctx, func() error { return o.timed(ctx, op) })
}

// admit calls run on one of the origin's turns, if the breaker lets it.
func (o *Origin) admit(ctx context.Context, run func() error) error {
	if err := o.takeTurn(ctx); err != nil {
		o.rejected.Add(1)
		return o.describe(err)
	}
	defer func() { <-o.turns }()

	_, err := o.breaker.Execute(func() (struct{}, error) {
		o.requests.Add(1)
		return struct{}{}, run()
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrAbsent):
		return ErrAbsent
	case errors.Is(err, gobreaker.ErrOpenState), errors.Is(err, gobreaker.ErrTooManyRequests):
		o.rejected.Add(1)
		return o.describe(ErrOpen)
	}
	o.failures.Add(1)
	return o.describe(err)
}

func (o *Origin) takeTurn(ctx context.Context) error {
	if o.breaker.State() == gobreaker.StateOpen {
		return ErrOpen
	}
	patience := time.NewTimer(o.cfg.Timeout)
	defer patience.Stop()
	select {
	case o.turns <- struct{}{}:
		return nil
	case <-patience.C:
		return ErrBusy
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o *Origin) timed(parent context.Context, op operation) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	watchdog := time.AfterFunc(o.cfg.Timeout, cancel)
	defer watchdog.Stop()

	switch err := op(ctx, func() { watchdog.Reset(o.cfg.Timeout) }); {
	case err == nil:
		return nil
	case parent.Err() != nil:
		return context.Canceled // the caller gave up, which says nothing of the origin
	case ctx.Err() != nil:
		return ErrTimeout
	default:
		return err
	}
}

// described is an error that names its origin, with the passwords taken out.
type described struct {
	origin, text string
	cause        error
}

func (d described) Error() string { return d.text }
func (d described) Unwrap() error { return d.cause }

func (o *Origin) describe(err error) error {
	if _, done := errors.AsType[described](err); done {
		return err
	}
	return described{o.cfg.Name, fmt.Sprintf("origin %s: %s", o.cfg.Name, o.scrubber.Replace(err.Error())), err}
}

// Brief words an error for clients and the API. It leaves out what an origin has
// said, which can quote its data.
func Brief(err error) string {
	d, ok := errors.AsType[described](err)
	m, isMarked := errors.AsType[marked](err)
	switch {
	case ok && isMarked:
		return "origin " + d.origin + ": " + m.kind.Error() + "; the sidecar's log says more"
	case !ok, errors.Is(err, ErrOpen), errors.Is(err, ErrBusy), errors.Is(err, ErrTimeout), errors.Is(err, ErrOvertaken):
		return err.Error()
	case errors.Is(err, ErrRefused):
		return "origin " + d.origin + ": the request or its answer was refused; the sidecar's log says why"
	}
	return "origin " + d.origin + ": it has failed; the sidecar's log says how"
}

// refusal is an ErrRefused that reads as its cause.
type refusal struct{ error }

func (r refusal) Unwrap() []error { return []error{ErrRefused, r.error} }

func refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }
