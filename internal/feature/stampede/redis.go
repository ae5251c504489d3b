package stampede

import (
	"errors"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// patience is the longest that a client waits for the sidecars to agree. A script on
// a key and its record can take seconds while their slot moves.
const patience = time.Second

var errSlow = errors.New("no answer within " + patience.String())

// step is one exchange with Redis. An error reply is a script.Refusal.
type step func(script.Runner) (redcon.RESP, error)

func scriptStep(s *script.Script, keys []string, args ...string) step {
	return script.Call{Script: s, Keys: keys, Args: args}.Run
}

func commandStep(args ...string) step {
	return func(runner script.Runner) (redcon.RESP, error) { return script.Ask(runner, args...) }
}

// ask takes a step as the sidecar, or as the client if Redis refuses the sidecar.
// A failure is reported, and rests the client's scope.
func (r *Refresher) ask(e *entry, client script.Runner, s step) (reply redcon.RESP, ok bool) {
	reply, err := script.AsSidecar(r.cfg.Own(e.key.DB), client, script.Refused, s)
	if err != nil {
		r.fail(e, client, err)
	}
	return reply, err == nil
}

// askInTime is ask for when a client is waiting. The rest that follows a late answer
// bounds the steps that are left running.
func (r *Refresher) askInTime(e *entry, client script.Runner, s step) (redcon.RESP, bool) {
	var reply redcon.RESP
	done := make(chan bool, 1)
	r.workers.Go(func() {
		var ok bool
		reply, ok = r.ask(e, client, s)
		done <- ok
	})
	select {
	case ok := <-done:
		return reply, ok
	case <-time.After(patience):
		r.fail(e, client, errSlow)
		return redcon.RESP{}, false
	}
}

func (r *Refresher) fail(e *entry, client script.Runner, err error) {
	e.rest(client, clock.Now())
	r.report.failure(e.key, err)
}

// pttl asks for a key's TTL. A script would end the key's cached replies.
func pttl(k dbkey.Key) step { return commandStep("PTTL", k.Name) }

// The PTTL of a key that does not exist, and of one that has no TTL.
const (
	missing  = -2 * time.Millisecond
	noExpiry = -time.Millisecond
)

func duration(millis redcon.RESP) time.Duration {
	return time.Duration(millis.Int()) * time.Millisecond
}
