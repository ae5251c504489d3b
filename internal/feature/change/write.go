package change

import (
	"errors"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

// queueID is the writes that can share a transaction. Outside a cluster the slot is 0,
// and so a client's writes keep their order whatever their keys.
type queueID struct {
	runner script.Transactor
	slot   int
}

// write is commands that change some persisted keys. It is a feature.Pending.
type write struct {
	commands [][]string
	targets  []target
	flags    command.Flags // of a client's command

	done    <-chan struct{}
	replies [][]byte
	err     error
}

func (w *write) Done() <-chan struct{} { return w.done }

func (w *write) Reply() ([]byte, error) {
	if w.err != nil {
		return nil, w.err
	}
	return w.replies[0], nil
}

// serveWrite reports whether it has taken the command over.
func (r *Recorder) serveWrite(call *feature.Call, targets []target) bool {
	cluster, id := r.cfg.Topology.Map().Cluster, queueID{}
	if cluster {
		id.slot = targets[0].Slot()
	}
	spreads := cluster && call.Spec.Name == "mset" && len(call.Args) > 3 && len(call.Args)%2 == 1
	id.runner = call.Delegate(func(p feature.Pending) bool {
		_, ours := p.(*write)
		return ours && !spreads
	})
	if id.runner == nil {
		return false
	}
	w := &write{commands: [][]string{resp.Words(call.Args)}, targets: targets, flags: call.Spec.Flags}
	if spreads {
		r.setEachSlot(id.runner, w)
	} else {
		w.done = r.writes.Add(id, w)
	}
	if _, amount, ok := call.Spec.Increment.Parse(call.Args); ok && !Summable(amount) {
		<-w.done // or the client's next increment, which is summed elsewhere, could pass it
	}
	call.Pending = w
	return true
}

// Summable reports whether an increment is small enough for a sum of many to be exact.
func Summable(amount int64) bool { return -1<<32 <= amount && amount <= 1<<32 }

// setEachSlot runs an MSET as a cluster does: one slot at a time.
func (r *Recorder) setEachSlot(runner script.Transactor, whole *write) {
	bySlot := make(map[int]*write)
	for pair := range slices.Chunk(whole.commands[0][1:], 2) {
		slot := topology.Slot([]byte(pair[0]))
		if bySlot[slot] == nil {
			bySlot[slot] = &write{commands: [][]string{{"MSET"}}}
		}
		bySlot[slot].commands[0] = append(bySlot[slot].commands[0], pair...)
	}
	for _, t := range whole.targets {
		bySlot[t.Slot()].targets = append(bySlot[t.Slot()].targets, t)
	}
	for slot, w := range bySlot {
		w.done = r.writes.Add(queueID{runner, slot}, w)
	}
	for _, w := range bySlot {
		if <-w.done; whole.err == nil && (whole.replies == nil || w.err != nil || resp.IsError(w.replies[0])) {
			whole.done, whole.replies, whole.err = w.done, w.replies, w.err
		}
	}
}

// runWrites runs a batch in one transaction. If Redis will not queue it, each write is tried
// alone, unless the batch has waited for its slot in vain.
func (r *Recorder) runWrites(id queueID, writes []*write) {
	commands, places := guarded(writes)
	replies, err := id.runner.Transact(commands...)
	refusal, refused := errors.AsType[script.Refusal](err)
	switch {
	case !refused:
		for i, w := range writes {
			if w.err = err; err == nil {
				w.replies = replies[places[i]:][:len(w.commands)]
			}
		}
	case len(writes) > 1 && refusal.Code() != "TRYAGAIN":
		for alone := range slices.Chunk(writes, 1) {
			r.runWrites(id, alone)
		}
	case writes[0].cannotBeGuarded(refusal):
		r.runAnnounced(id.runner, writes[0])
	default:
		for _, w := range writes {
			w.replies = slices.Repeat([][]byte{redcon.AppendError(nil, string(refusal))}, len(w.commands))
		}
	}
}

// cannotBeGuarded reports whether Redis may have refused a write only for its transaction or
// its guards. Any other refusal is the write's reply. Most come from a state that can end at
// any moment, so the write would run unguarded if it were sent again as it is.
func (w *write) cannotBeGuarded(refusal script.Refusal) bool {
	code := refusal.Code()
	return code == "CROSSSLOT" || code == "OOM" && w.flags.Has(command.RunsWhenFull) || script.Forbidden(refusal)
}

// guarded returns the commands of writes with their guards, and where each write starts.
// A run that only raises a key, or only deletes it, shares its guard. In any other, a
// deletion and the next write would look like a fall.
func guarded(writes []*write) (commands [][]string, places []int) {
	var begun []target
	kinds := make(map[string]kind)
	for _, w := range writes {
		for _, t := range w.targets {
			last, step := kinds[t.Name], "next"
			if last == "" {
				begun, step = append(begun, t), "begin"
			}
			if kinds[t.Name] = t.kind; last != t.kind || last != raises && last != deletes {
				commands = append(commands, t.guard(step, len(commands) == 0))
			}
		}
		places, commands = append(places, len(commands)), append(commands, w.commands...)
	}
	for _, t := range begun {
		commands = append(commands, t.guard("finish", false))
	}
	return commands, places
}

// Runner returns a Runner that records what its commands do to one key, for a feature
// that writes the key itself. If the key is not persisted, that is as.
func (r *Recorder) Runner(as script.Transactor, k Key) script.Transactor {
	if !k.Persisted() {
		return as
	}
	return recording{r, as, target{k, changes}}
}

type recording struct {
	*Recorder
	as     script.Transactor
	target target
}

func (r recording) Do(commands ...[]string) ([][]byte, error) {
	w := &write{commands: commands, targets: []target{r.target}}
	if r.MayGuard(r.as, r.target.Key) {
		r.runWrites(queueID{runner: r.as}, []*write{w})
	} else {
		r.runAnnounced(r.as, w)
	}
	return w.replies, w.err
}

// Transact is Do, which is one step for a user who may keep the record.
func (r recording) Transact(commands ...[]string) ([][]byte, error) { return r.Do(commands...) }
