package load

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/config/rules"
	"heatsink/internal/feature/change"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

const (
	// lockMargin is what a claim outlasts the longest query by.
	lockMargin = time.Second
	// A sidecar that waits for another's load looks after firstPoll, and then less often.
	firstPoll, lastPoll = time.Millisecond, 50 * time.Millisecond
)

var errGaveUp = errors.New("another load of it is taking too long")

// outcome is how a key stands after it has been looked for.
type outcome string

// They are spelled as the scripts return them.
const (
	present outcome = "present" // Redis had it, or got it from someone else
	absent  outcome = "absent"  // the origin lacks it
	busy    outcome = "busy"    // someone else has claimed it
	claimed outcome = "claimed"
	lost    outcome = "lost" // the claim ran out, or a write through a sidecar ended it
	stored  outcome = "stored"
)

// flight is one attempt to have a key in Redis.
type flight struct {
	*Loader
	runner script.Runner
	key    dbkey.Key
	policy *rules.Policy
	reason reason
}

// reason is who a flight is for.
type reason uint8

const (
	forClient     reason = iota
	forSidecar           // the origin is asked whatever absent_ttl and known say
	forPersisting        // likewise: a write is waiting, and its row will be read again to be written
)

func flightName(k dbkey.Key, why reason) string { return fmt.Sprintf("%d %d %s", k.DB, why, k.Name) }

// ensure loads a key unless Redis has it. Concurrent callers share one flight.
// client, which may be nil, does the work if Redis will not let the sidecar.
func (l *Loader) ensure(k dbkey.Key, p *rules.Policy, why reason, client script.Runner) (result outcome, err error) {
	defer func() {
		if result == absent {
			l.cfg.Lacks(p, k)
		}
	}()
	if why == forClient && l.unknown(k.Name, p) && !l.exempt([]dbkey.Key{k}, client)[0] {
		return absent, nil
	}
	f := flight{l, l.cfg.Own(k.DB), k, p, why}
	result, led, err := f.share(client)
	if err == nil && !led {
		// What that flight saw may be older than the caller's command. The next is not.
		result, _, err = f.share(client)
	}
	return result, err
}

// share joins the key's flight, or else leads one.
func (f flight) share(client script.Runner) (_ outcome, led bool, _ error) {
	result, err, _ := f.flights.Do(flightName(f.key, f.reason), func() (any, error) {
		led = true
		result, err := script.AsSidecar(f.runner, client, script.Forbidden, func(as script.Runner) (outcome, error) {
			f.runner = as
			return f.run(f.ctx)
		})
		if script.Forbidden(err) {
			err = fmt.Errorf("load needs credentials in --upstream that may run scripts on heatsink:* and on the key: %w", err)
		}
		if err != nil {
			f.complain(f.key, err)
		}
		return result, err
	})
	return result.(outcome), led, err
}

// run returns present, stored or absent.
func (f flight) run(ctx context.Context) (outcome, error) {
	lockTime, err := f.lockTime()
	if err != nil {
		return "", err
	}
	// It is long enough to outlast the claim of a sidecar that has died.
	deadline := time.Now().Add(2 * lockTime)
	for wait := firstPoll; ; wait = min(2*wait, lastPoll) {
		result, err := f.attempt(ctx, lockTime)
		if err != nil || result != busy && result != lost {
			return result, err
		}
		if time.Now().After(deadline) || !clock.Sleep(ctx, wait) {
			return "", errGaveUp
		}
	}
}

func (f flight) lockTime() (time.Duration, error) {
	o, err := f.cfg.Origins.Get(f.policy.Load.Origin)
	if err != nil {
		return 0, err
	}
	return 2*o.Timeout() + lockMargin, nil
}

func (f flight) attempt(ctx context.Context, lockTime time.Duration) (outcome, error) {
	if result, err := f.peek(); err != nil || result != "" {
		return result, err
	}
	token, believe := rand.Text(), "1"
	if f.reason != forClient {
		believe = "0"
	}
	reply, err := f.call(claimStep, token, script.Millis(lockTime), believe)
	if result := outcome(reply.String()); err != nil || result != claimed {
		return result, err
	}

	v, err := f.fetch(ctx, f.key.Name, f.policy)
	if err != nil {
		f.release(token)
		return "", err
	}
	if v.kind == noValue || f.reason == forPersisting {
		reply, err := f.store(token, v, 0)
		return outcome(reply), err
	}
	return f.storeAndConfirm(ctx, token, v, lockTime)
}

// store returns an outcome, or with holdFor the fingerprint in place of stored. The
// claim then goes on for that long.
func (f flight) store(token string, v value, holdFor time.Duration) (string, error) {
	reply, err := f.call(storeStep, append([]string{token, script.Millis(holdFor)}, v.args(f.policy.Load)...)...)
	switch result := outcome(reply.String()); {
	case err != nil:
		f.release(token)
		return "", err
	case result == absent:
		f.counts.absent.Add(1)
	case result != present && result != lost:
		f.counts.loaded.Add(1)
	}
	return reply.String(), nil
}

// release spares others the wait for a claim to run out.
func (f flight) release(token string) { _, _ = f.call(releaseStep, token) }

// peek returns "" if there is something to claim. It only reads, where a script
// would count as a write of the key and end its cached replies.
func (f flight) peek() (outcome, error) {
	replies, err := script.Do(f.runner, []string{"GET", stateName(f.key)}, []string{"EXISTS", f.key.Name})
	switch {
	case len(replies) > 0 && resp.HasPrefix(replies[1], ":1"): // even if the state may not be read
		return present, nil
	case err != nil:
		return "", err
	case resp.IsNil(replies[0]):
		return "", nil
	case string(replies[0]) != "$6\r\nabsent\r\n":
		return busy, nil
	case f.reason != forClient:
		return "", nil
	}
	f.counts.remembered.Add(1)
	return absent, nil
}

func (f flight) call(s step, args ...string) (redcon.RESP, error) {
	k := f.key
	call := script.Call{Script: s.plain, Keys: []string{k.Name}, Args: args}
	if change.Of(k, f.policy).Persisted() {
		own := []string{strconv.FormatBool(f.reason == forPersisting), strconv.FormatBool(s == confirmStep), strconv.Itoa(s.putAt)}
		call = change.Of(k, f.policy).Call(s.persisted, append(own, args...)...)
	}
	call.Keys = append(call.Keys, stateName(k), receiptName(k), exemptionName(k))
	return call.Run(f.runner)
}

// doAsSidecar is script.Do with the sidecar's credentials, or with those of client, which
// may be nil, if Redis refuses them.
func (l *Loader) doAsSidecar(db int, client script.Runner, commands ...[]string) ([][]byte, error) {
	return script.AsSidecar(l.cfg.Own(db), client, script.Forbidden, func(as script.Runner) ([][]byte, error) {
		return script.Do(as, commands...)
	})
}
