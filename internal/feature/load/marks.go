package load

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

const (
	// prewarmLock is how long a prewarm stays locked after its sidecar has died.
	prewarmLock = 3 * time.Second
	finished    = "done"
)

var errLockLost = errors.New("the lock was lost")

// prewarmDigest names a prewarm by what it loads, so a changed rule has a new one.
// top is left out, so sidecars that differ only in that share one run of the list.
func prewarmDigest(p *rules.Policy) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{p.UntypedMatch(), p.Prewarm.Origin, p.Prewarm.Query, p.Prewarm.Path}))
	return hex.EncodeToString(sum[:8])
}

// marks is what Redis holds of one prewarm: a lock, and a mark on each primary. A
// mark has the token of the run under way, and then says that it has finished. A
// primary that comes back empty has lost its mark, also in the middle of a run.
//
// A rule with top has a second lock, and an epoch on each primary. Marks cannot tell
// a sidecar that Redis was emptied, since another may have finished before it looks.
// An epoch is random, and is set only where there is none.
type marks struct {
	runner        script.Runner
	lock, topLock string
	names, epochs []string
}

// marks are in the rule's database, so they go when that is emptied.
func (w *prewarm) marks(ctx context.Context) (marks, error) {
	l := w.loader
	m, err := l.cfg.Topology.Await(ctx)
	if err != nil {
		return marks{}, err
	}
	prefix := "heatsink:prewarm:v1:" + w.digest
	found := marks{runner: l.cfg.Own(w.policy.DB), lock: prefix + ":lock", topLock: prefix + ":top:lock"}
	for _, slot := range m.FirstSlots() {
		tag := "{" + topology.Tag(slot) + "}"
		found.names, found.epochs = append(found.names, prefix+":"+tag), append(found.epochs, prefix+":top:"+tag)
	}
	if len(found.names) == 0 {
		return marks{}, errors.New("the cluster serves no slots")
	}
	return found, nil
}

// each runs a command on every key.
func (m marks) each(keys []string, name string, args ...string) ([][]byte, error) {
	commands := make([][]string, len(keys))
	for i, key := range keys {
		commands[i] = append([]string{name, key}, args...)
	}
	return script.Do(m.runner, commands...)
}

func (m marks) finished() (bool, error) {
	replies, err := m.each(m.names, "GET")
	all := err == nil
	for _, reply := range replies {
		all = all && string(reply) == "$4\r\n"+finished+"\r\n"
	}
	return all, err
}

// epoch returns text that is new whenever a primary has been emptied.
func (m marks) epoch() (string, error) {
	replies, err := m.each(m.epochs, "GET")
	if err == nil && slices.ContainsFunc(replies, resp.IsNil) {
		if _, err = m.each(m.epochs, "SET", rand.Text(), "NX"); err == nil {
			replies, err = m.each(m.epochs, "GET")
		}
	}
	return string(bytes.Join(replies, nil)), err
}

func (m marks) held(lock string) (bool, error) {
	replies, err := script.Do(m.runner, []string{"GET", lock})
	return err == nil && !resp.IsNil(replies[0]), err
}

// locked returns what work does, or false if another sidecar has the lock. work's
// context ends if the lock is lost.
func (m marks) locked(ctx context.Context, lock string, work func(ctx context.Context, token string) (bool, error)) (bool, error) {
	token := rand.Text()
	if replies, err := script.Do(m.runner, []string{"SET", lock, token, "NX", "PX", script.Millis(prewarmLock)}); err != nil || resp.IsNil(replies[0]) {
		return false, err
	}
	defer m.swap([]string{lock}, token, "", 0) //nolint:errcheck // the lock then expires

	renew := func() error {
		held, err := m.swap([]string{lock}, token, token, prewarmLock)
		if err == nil && !held {
			return errLockLost
		}
		return err
	}
	done := false
	err := feature.HoldLock(ctx, prewarmLock/6, renew, func(ctx context.Context) (err error) {
		done, err = work(ctx, token)
		done = done && ctx.Err() == nil
		return err
	})
	return done, err
}

// swap changes the keys that hold from, and reports whether all did.
func (m marks) swap(keys []string, from, to string, ttl time.Duration) (bool, error) {
	calls := make([]script.Call, len(keys))
	for i, key := range keys {
		calls[i] = script.Call{Script: swapScript, Keys: []string{key}, Args: []string{from, to, script.Millis(ttl)}}
	}
	replies, err := script.RunAll(m.runner, calls...)
	all := err == nil
	for _, reply := range replies {
		all = all && reply.Int() == 1
	}
	return all, err
}
