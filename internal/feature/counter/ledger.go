package counter

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/change"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/script"
)

// leastStock is the fewest units that are worth buckets.
const leastStock = 256

// unfit is why a key is better left whole.
type unfit string

// The reasons that a hold can give.
const (
	held        unfit = "held"
	costly      unfit = "costly"
	otherWriter unfit = "writer"
)

func (u unfit) Error() string {
	return cmp.Or(map[unfit]string{
		costly:           "that would cost Redis more than it saves: the key is read too often, or changed too seldom",
		otherWriter:      "another writer changes it, such as a direct client or a sidecar without the rule",
		"type":           "it is missing, or is not a counter",
		"ttl":            "it has a TTL",
		"few":            "too few units are left",
		"many":           "too many keys are split already",
		"evicts":         "Redis's maxmemory-policy may evict any key",
		"unknown-policy": "Redis does not let the sidecar read its maxmemory-policy with INFO",
	}[u], "another command has just needed its whole value")
}

// life is how long a hold keeps the next epoch from opening.
func (u unfit) life() time.Duration {
	if u == held {
		return 500 * time.Millisecond
	}
	return 10 * time.Second
}

// ledger is the steps that any sidecar may take on one key, at any time and any number
// of times. Each can be cut short, and is finished by whoever comes next.
type ledger struct {
	*Counters
	runner script.Runner
	key    dbkey.Key
	policy *rules.Policy
}

func (c *Counters) ledger(k dbkey.Key) ledger { return ledger{c, c.cfg.Own(k.DB), k, c.policyOf(k)} }

func (l ledger) changeKey() change.Key { return change.Of(l.key, l.policy) }

// look returns the key's record. If there is one and a reason is given, it also makes a hold.
func (l ledger) look(hold unfit) (*record, error) {
	look := script.Call{Script: lookScript, Keys: []string{recordName(l.key), holdName(l.key), format1Name(l.key)}}
	if hold != "" {
		look.Args = []string{string(hold), script.Millis(hold.life())}
	}
	reply, err := look.Run(l.runner)
	for err == nil && reply.Type == redcon.Bulk {
		if err = l.closeFormat1(); err == nil {
			reply, err = look.Run(l.runner)
		}
	}
	return parseRecord(l.key, reply), err
}

// report adds to an epoch's credit, and returns the record, which may be of another epoch.
func (l ledger) report(epoch string, earned cost, used bool) (*record, error) {
	reply, err := call(reportScript, recordName(l.key), epoch, itoa(int64(earned)), itoa(int64(trialCredit)), flag(used)).Run(l.runner)
	return parseRecord(l.key, reply), err
}

// open returns the key's record, having opened an epoch if there was none. The
// sub-keys exist before the record names them, so one that is missing afterwards
// is gone for good. The index names them before they exist.
func (l ledger) open(credit cost) (*record, error) {
	k, stock := l.key, l.policy.Stock > 0
	open := script.Call{Script: openScript, Keys: []string{recordName(k), holdName(k), format1Name(k), k.Name}, Args: []string{"0"}}
	if stock {
		open.Args[0] = itoa(leastStock)
	}
	if r, err := l.tryOpen(open); r != nil || err != nil {
		return r, err
	}

	mine := layout{k, newID(), place(l.cfg.Topology.Map(), k, shardsOf(l.policy), stock)}
	if len(mine.tags) == 0 {
		return nil, script.Refusal("CLUSTERDOWN Hash slot not served")
	}
	if err := l.list(mine); err != nil {
		return nil, err
	}
	replies, err := script.RunAll(l.runner, mine.eachSubKey(createScript)...)
	for _, reply := range replies {
		if err == nil && len(reply.Data) > 0 {
			err = unfit(reply.Data)
		}
	}
	var r *record
	if err == nil {
		open.Args = append(open.Args, mine.epoch, strings.Join(mine.tags, " "), itoa(int64(credit)))
		r, err = l.tryOpen(open)
	}
	if _, refused := errors.AsType[unfit](err); refused || r != nil && r.epoch != mine.epoch {
		_ = l.remove(mine) // or else the index has them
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

// totals has, by member, the highest that any sub-key has of what each writer has added.
type totals map[string]int64

// add takes a sub-key's members and scores, and reports whether it exists.
func (t totals) add(snapshot redcon.RESP) bool {
	elements := script.Elements(snapshot)
	for pair := range slices.Chunk(elements, 2) {
		if member := strings.TrimPrefix(pair[0].String(), "="); member != "open" {
			t[member] = max(t[member], int64(pair[1].Float()))
		}
	}
	return len(elements) > 0
}

func (t totals) args() (args []string) {
	for member, total := range t {
		args = append(args, member, itoa(total))
	}
	return args
}

// snapshot returns what it could read, and an error if that is not all.
func (l ledger) snapshot(r *record) (totals, error) {
	commands := make([][]string, len(r.tags))
	for shard := range commands {
		commands[shard] = []string{"ZRANGE", r.subKey(shard), "0", "-1", "WITHSCORES"}
	}
	t := make(totals)
	replies, err := script.Do(l.runner, commands...)
	for _, raw := range replies {
		_, reply := redcon.ReadNextRESP(raw)
		t.add(reply)
	}
	return t, err
}

// fold brings into the key, or the record of a stock, all that was added before the call.
func (l ledger) fold(r *record) error {
	if r == nil || r.closed {
		return nil
	}
	t, unread := l.snapshot(r)
	_, spoiled, err := l.absorb(r.epoch, "", t)
	if spoiled && unread == nil {
		return l.close(r)
	}
	return cmp.Or(unread, err)
}

// close ends an epoch, and leaves the whole value in the key. Nothing is deleted
// before the record says that it is absorbed.
func (l ledger) close(r *record) error {
	if r == nil {
		return nil
	}
	if !r.closed {
		t, final := make(totals), "all"
		snapshots, unread := script.RunAll(l.runner, r.eachSubKey(sealScript)...)
		for _, snapshot := range snapshots {
			if !t.add(snapshot) {
				final = "lost"
			}
		}
		if unread != nil {
			final = ""
		}
		if _, _, err := l.absorb(r.epoch, final, t); cmp.Or(unread, err) != nil {
			return cmp.Or(unread, err)
		}
	}
	if _, err := call(finishScript, recordName(l.key), r.epoch).Run(l.runner); err != nil {
		return err
	}
	_ = l.remove(r.layout) // or else the index has them
	return nil
}

// absorb reports whether the epoch was open, and so has the totals now, and whether
// it should close because the key was changed behind its back.
func (l ledger) absorb(epoch, final string, t totals) (open, spoiled bool, err error) {
	keys := []string{recordName(l.key), holdName(l.key), l.key.Name}
	loaded := l.policy.Persist == nil && l.policy.Loads(l.key.DB, []byte(l.key.Name))
	args := append([]string{epoch, final, script.Millis(otherWriter.life()), flag(loaded)}, t.args()...)
	return l.runFold(foldScript.Call(l.changeKey(), keys, args))
}

func (l ledger) runFold(fold script.Call) (open, spoiled bool, err error) {
	reply, err := fold.Run(l.runner)
	result := script.Elements(reply)
	if len(result) < 4 {
		return false, false, err
	}
	l.counts.folds.Add(1)
	l.counts.dropped.Add(uint64(result[1].Int()))
	spoiled = result[0].Int() == 1
	if units := result[3].Int(); units > 0 {
		why := "Redis has lost one of its buckets"
		if spoiled {
			why = otherWriter.Error()
		}
		l.cfg.Changed(l.key, l.policy)
		l.counts.givenUp.Add(uint64(units))
		l.warn(l.key, fmt.Sprintf("%d units were given up, so that none is sold twice: %s", units, why))
	}
	return true, spoiled, nil
}

// remove deletes the sub-keys of an epoch that has ended, and takes it out of the index.
func (l ledger) remove(epoch layout) error {
	if err := l.deleteSubKeys(epoch); err != nil {
		return err
	}
	return l.unlist(indexName, epoch.member())
}

func (l ledger) deleteSubKeys(epoch layout) error {
	commands := make([][]string, len(epoch.tags))
	for shard := range commands {
		commands[shard] = []string{"DEL", epoch.subKey(shard)}
	}
	_, err := script.Do(l.runner, commands...)
	return err
}

// newID has only letters and digits.
func newID() string { return rand.Text()[:12] }

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}
