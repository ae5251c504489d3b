package persist

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

// Format 1 has no records. Its marks say that a key has changed, and its sidecars copy the
// key over the row, with whatever this version has recorded and has yet to add. So:
//
//   - Such a mark becomes a batch that is written as the key's whole value.
//   - So is the first batch of every key whose record is from a time when such a sidecar ran.
//   - While one runs, its lock is kept from it, except that it takes that to stop.

const (
	// oldParts is how many backlogs a rule has in format 1, evenly spread over the slots.
	oldParts = 8
	// oldHolder starts the value that keeps their lock. The rest is new each time that it is taken.
	oldHolder = "upgrade:"
)

// upgrade is a job's dealings with format 1.
type upgrade struct {
	*job
	seen  atomic.Bool            // what that has left is taken over, and ended is known
	ended atomic.Int64           // when its last sidecar went, by Redis's clock; 0 for never, and the most for not yet
	hold  atomic.Pointer[string] // the value of its lock, as last seen; nil unless ended is the most

	looking sync.Mutex
}

func (u *upgrade) backlog(part int) backlog {
	slot := (topology.Slot([]byte(u.id.digest)) + part*topology.Slots/oldParts) % topology.Slots
	return newBacklog(u.p.cfg.Own, "v1", jobID{0, u.id.digest}, slot)
}

func (u *upgrade) until() (ended int64, active bool) {
	ended = u.ended.Load()
	return ended, ended == math.MaxInt64
}

// watch notices a sidecar of format 1 that starts later, as in a downgrade.
func (u *upgrade) watch(ctx context.Context) {
	failing := trouble{p: u.p, task: "taking over the older marks of " + u.rule.Load().Match}
	for pause, justEnded := time.Duration(0), false; clock.Sleep(ctx, pause); {
		if justEnded { // a pass shows which records have no change from that time
			u.askRepair()
		}
		_, was := u.until()
		pause = idleBeat
		if home := u.backlog(0); u.seen.Load() && !was {
			if replies, err := home.runner().Do([]string{"EXISTS", home.name("sidecars")}); err != nil || !isYes(replies[0]) {
				justEnded = false
				continue
			}
		}
		err := u.look()
		_, is := u.until()
		if justEnded = was && !is; is || err != nil {
			pause = beatInterval / 2
		}
		if ctx.Err() == nil {
			failing.report(err)
		}
	}
}

// ensureSeen must succeed before anything is written.
func (u *upgrade) ensureSeen() error {
	if u.seen.Load() {
		return nil
	}
	return u.look()
}

func (u *upgrade) look() error {
	u.looking.Lock()
	defer u.looking.Unlock()
	reply, err := u.backlog(0).call(upgradeScript, "lock sidecars repair upgrade", oldHolder+rand.Text(), script.Millis(lockLife))
	if err != nil {
		return err
	}
	ended := reply.Int()
	if reply.Type == redcon.Bulk {
		ended = math.MaxInt64
		u.hold.Store(new(reply.String()))
	}
	u.ended.Store(max(ended, u.ended.Load())) // it is not over while their last marks are left
	for part := range oldParts {
		if err := u.backlog(part).empty(u.adopt); err != nil {
			return err
		}
	}
	if u.ended.Store(ended); ended != math.MaxInt64 {
		u.hold.Store(nil)
	}
	u.seen.Store(true)
	return nil
}

// adopt takes keys of any database, as format 1 has.
func (u *upgrade) adopt(keys []dbkey.Key) error {
	r := u.rule.Load()
	keys = slices.DeleteFunc(keys, func(k dbkey.Key) bool { return !r.covers(k.Name) })
	var failure error
	eachKey(u.p.cfg.Own, keys, func(k dbkey.Key) script.Call { return r.key(k).Adopt() }, func(_ dbkey.Key, _ redcon.RESP, err error) {
		failure = errors.Join(failure, err)
	})
	if failure != nil {
		return failure
	}
	return u.markNow(keys)
}

// confirm fails if a sidecar of format 1 may have written since hold was loaded.
func (u *upgrade) confirm(hold *string) error {
	if hold == nil {
		return nil
	}
	home := u.backlog(0)
	replies, err := home.runner().Do([]string{"GET", home.name("lock")})
	if err != nil || *hold != "" && strings.Contains(string(replies[0]), *hold) {
		return err
	}
	return errors.Join(errNotHeld, u.look())
}
