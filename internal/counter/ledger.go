package counter

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/change"
	"heatsink/internal/resp"
	"heatsink/internal/rules"
	"heatsink/internal/script"
)

const (
	// holdLife is how long a hold lasts if it is not released.
	holdLife = 10 * time.Second
	// unusedLife is how long a sub-key lasts if nothing is ever added to it.
	unusedLife = 2 * epochLife
	// leastQuota is the smallest bucket that is worth having.
	leastQuota = 8
)

// ledger is the steps that anyone may take on one key, at any time and any number
// of times. Each can be cut short, and is finished by whoever comes next.
type ledger struct {
	runner rules.Runner
	key    key
	policy *rules.Policy
	counts *counts
}

func (l ledger) look() (*record, error) {
	reply, err := call(lookScript, l.key.recordName()).Run(l.runner)
	return parseRecord(l.key, reply), err
}

// hold is look, and also keeps a new epoch from opening until release.
func (l ledger) hold(id string) (*record, error) {
	reply, err := call(holdScript, l.key.recordName(), "hold:"+id, script.Millis(holdLife)).Run(l.runner)
	return parseRecord(l.key, reply), err
}

// release can fail without harm: the hold then lasts its life.
func (l ledger) release(id string) {
	_, _ = l.runner.Do([]string{"HDEL", l.key.recordName(), "hold:" + id})
}

// unfit is why a key is better left whole.
type unfit string

func (u unfit) Error() string {
	return map[unfit]string{
		"held":           "another command is changing it",
		"type":           "it is missing, or is not a counter",
		"ttl":            "it has a TTL",
		"few":            "too few units are left",
		"evicts":         "Redis's maxmemory-policy may evict any key",
		"unknown-policy": "Redis does not let the sidecar read its maxmemory-policy with INFO",
	}[u]
}

// open returns the key's record, having opened an epoch if there was none. The
// sub-keys exist before the record names them, so one that is missing afterwards
// is gone for good.
func (l ledger) open(shards int, stock bool, place func() []string) (*record, error) {
	open := script.Call{Script: openScript, Keys: []string{l.key.recordName(), l.key.name}, Args: []string{"0", itoa(leastQuota)}}
	if stock {
		open.Args[0] = strconv.Itoa(shards)
	}
	if r, err := l.tryOpen(open); r != nil || err != nil {
		return r, err
	}

	mine := &record{key: l.key, epoch: newID(), tags: place()}
	if len(mine.tags) == 0 {
		return nil, script.Refusal("CLUSTERDOWN Hash slot not served")
	}
	replies, err := script.RunAll(l.runner, mine.eachSubKey(createScript, script.Millis(unusedLife))...)
	for _, reply := range replies {
		if err == nil && len(reply.Data) > 0 {
			err = unfit(reply.Data)
		}
	}
	var r *record
	if err == nil {
		open.Args = append(open.Args, mine.epoch, strings.Join(mine.tags, " "))
		r, err = l.tryOpen(open)
	}
	if _, refused := errors.AsType[unfit](err); refused || r != nil && r.epoch != mine.epoch {
		_ = l.deleteSubKeys(mine) // or else they expire
	}
	return r, err
}

func (l ledger) tryOpen(open script.Call) (*record, error) {
	reply, err := open.Run(l.runner)
	if err == nil && reply.Type == redcon.Bulk && len(reply.Data) > 0 {
		return nil, unfit(reply.Data)
	}
	return parseRecord(l.key, reply), err
}

// fold brings into the key all that was added before the call.
func (l ledger) fold(r *record) error {
	if r == nil || r.closed {
		return nil
	}
	spoiled, err := l.absorb(r, false)
	if spoiled && err == nil {
		return l.close(r)
	}
	return err
}

// close ends an epoch, and leaves the whole value in the key. Nothing is deleted
// before the record says that it is absorbed, and the record goes last.
func (l ledger) close(r *record) error {
	if r == nil {
		return nil
	}
	if !r.closed {
		if _, err := l.absorb(r, true); err != nil {
			return err
		}
	}
	if err := l.deleteSubKeys(r); err != nil {
		return err
	}
	_, err := call(finishScript, l.key.recordName(), r.epoch, script.Millis(holdLife)).Run(l.runner)
	return err
}

// absorb folds the sub-keys that can be read, and gives an error if any cannot.
func (l ledger) absorb(r *record, final bool) (spoiled bool, err error) {
	snapshots, unread := script.RunAll(l.runner, r.eachSubKey(snapshotScript, flag(final))...)
	args := []string{r.epoch, flag(final && unread == nil)}
	for shard, snapshot := range snapshots {
		var seq string
		var sums []string
		for pair := range slices.Chunk(script.Elements(snapshot), 2) {
			switch name, value := pair[0].String(), pair[1].String(); {
			case name == "seq":
				seq = value
			case name == stringField || strings.HasPrefix(name, hashField):
				sums = append(sums, name, value)
			}
		}
		if len(sums) > 0 {
			args = append(append(args, strconv.Itoa(shard), seq, strconv.Itoa(len(sums)/2)), sums...)
		}
	}
	k := change.Key{DB: l.key.db, Name: l.key.name, Policy: l.policy}
	reply, err := foldScript.Call(k, []string{l.key.recordName(), l.key.name}, args).Run(l.runner)
	if result := script.Elements(reply); len(result) >= 2 {
		l.counts.folds.Add(1)
		l.counts.dropped.Add(uint64(result[0].Int()))
		spoiled = result[1].Int() == 1
	}
	return spoiled, cmp.Or(unread, err)
}

func (l ledger) deleteSubKeys(r *record) error {
	commands := make([][]string, len(r.tags))
	for shard := range commands {
		commands[shard] = []string{"DEL", r.subKey(shard)}
	}
	replies, err := l.runner.Do(commands...)
	if i := slices.IndexFunc(replies, resp.IsError); i >= 0 {
		return script.RefusalIn(replies[i])
	}
	return err
}

func (r *record) eachSubKey(s *script.Script, args ...string) []script.Call {
	calls := make([]script.Call, len(r.tags))
	for shard := range calls {
		calls[shard] = call(s, r.subKey(shard), args...)
	}
	return calls
}

func newID() string { return rand.Text()[:16] }

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}
