package load

import (
	"context"
	"crypto/rand"
	"time"

	"heatsink/internal/redis/script"
)

// A load has this race, in which Redis shows no trace of steps 2 and 3:
//
//  1. The load reads the row.
//  2. The application updates the row.
//  3. The application deletes the key, which is still missing.
//  4. The load stores the old row.
//
// So the origin is asked again after step 4, under the same claim. That query has no
// such race: a delete now removes the key, and the claim keeps other loads from
// putting it back.

// hold is a claim on a key that has the value that a load stored.
type hold struct {
	flight
	token       string
	fingerprint string
	mostTTL     string // in milliseconds; a longer TTL shows a write. "" for any
}

// storeAndConfirm stores v with its whole TTL, since writes to the key inherit that.
// If it cannot confirm v, it leaves its entry in the journal for a sweep.
func (f flight) storeAndConfirm(ctx context.Context, token string, v value, lockTime time.Duration) (outcome, error) {
	entry, err := f.enter(ctx, f.key, token)
	sweepable := err == nil
	if err != nil && !script.Forbidden(err) {
		f.release(token)
		return "", err
	}
	reply, err := f.store(token, v, lockTime)
	if err != nil {
		return "", err
	}
	result := outcome(reply)
	if result != present && result != lost {
		h := hold{flight: f, token: token, fingerprint: reply}
		again, err := f.fetch(ctx, f.key.Name, f.policy)
		switch {
		case err != nil && sweepable:
			f.release(token)
			return stored, nil
		case err != nil:
			_, _ = h.drop() // nobody else would look at it again
			return "", err
		}
		if result, err = h.confirm(v, again); err != nil || result == lost {
			return result, err
		}
	}
	if sweepable {
		f.strike(entry)
	}
	return result, nil
}

// confirm ends the claim on a key that had v, now that the origin has said again.
func (h hold) confirm(v, again value) (outcome, error) {
	if again.equal(v) {
		return h.end()
	}
	h.counts.corrected.Add(1)
	result, err := h.end(again.args(h.policy.Load)...)
	if result == stored && again.kind == noValue {
		result = absent
	}
	return result, err
}

// drop deletes the value, and remembers no absence.
func (h hold) drop() (outcome, error) { return h.end(string(noValue), "0") }

// end returns stored, lost, or present if the key has been written or deleted. It
// changes the value if it has the arguments of the scripts' put.
func (h hold) end(put ...string) (outcome, error) {
	keepReceipt := "0"
	if reloads(h.policy) {
		keepReceipt = "1"
	}
	reply, err := h.call(confirmStep, append([]string{h.token, h.fingerprint, h.mostTTL, keepReceipt}, put...)...)
	if err != nil {
		return "", err
	}
	return outcome(reply.String()), nil
}

// reclaim returns claimed, busy, or present if the key is to be left alone. It takes
// a loaded value that expires within before, or with 0 one that is unconfirmed.
func (f flight) reclaim(lockTime, before time.Duration) (hold, outcome, error) {
	h := hold{flight: f, token: rand.Text()}
	args := []string{h.token, script.Millis(lockTime)}
	if before > 0 {
		args = append(args, script.Millis(before))
	}
	reply, err := f.call(reclaimStep, args...)
	if err != nil {
		return h, "", err
	}
	seen := script.Elements(reply)
	result := outcome(seen[0].String())
	if result == claimed {
		if h.fingerprint = seen[1].String(); before > 0 {
			h.mostTTL = seen[2].String()
		}
	}
	return h, result, nil
}
