package counter

import (
	"slices"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/feature/batch"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

const (
	// How a sub-key names what is added to: a string, and the prefix of a hash field.
	stringField = "s"
	hashField   = "f:"

	// An epoch of such deltas cannot make such a value overflow. Anything larger goes to the key itself.
	maxDelta = 1 << 24
	maxValue = 1 << 62
	// maxFieldSize is the longest hash field that is spread.
	maxFieldSize = 1024
)

// serveIncrement spreads an increment if it can. Any other may go to the key as it
// is, since additions commute, unless it is large enough to overflow the whole value.
func (c *Counters) serveIncrement(call *feature.Call, k feature.Key) {
	field, delta, ok := parseIncrement(call.Spec.Increment, call.Args)
	if delta < -maxDelta || delta > maxDelta {
		c.settle(call)
		return
	}
	s := c.findSpread(k.ID())
	if !ok || s == nil || call.Runner == nil {
		return
	}
	if e, _ := s.use(permit{call.Runner, call.Spec, field}); e != nil {
		call.Await()
		o := &op{Command: batch.Command{Args: resp.Words(call.Args)}, spec: call.Spec, field: field, n: delta, spread: s}
		o.Ready = c.increments.Add(queueID{call.Runner, s.key}, o)
		call.Pending = o
	}
}

// parseIncrement names the field of a sub-key that an increment goes to.
func parseIncrement(kind command.Increment, args [][]byte) (field string, delta int64, ok bool) {
	name, amount, ok := kind.Parse(args)
	switch {
	case !ok || len(name) > maxFieldSize:
		return "", 0, false
	case kind == command.HIncrBy:
		return hashField + string(name), amount, true
	}
	return stringField, kind.Delta(amount), true
}

// add runs a batch of increments. One of each kind goes to the key itself if a
// permit is due, and the rest are summed into one sub-key.
func (c *Counters) add(id queueID, ops []*op) {
	s, writer := ops[0].spread, c.recording(id)
	e := earnPermits(s, id.runner, writer, ops)

	var spreadable []*op
	granted := make(map[permit]bool)
	for _, o := range unanswered(ops) {
		p := permit{id.runner, o.spec, o.field}
		if _, asked := granted[p]; !asked {
			granted[p] = s.granted(e, p)
		}
		if granted[p] && o.n != 0 {
			spreadable = append(spreadable, o)
		}
	}
	if len(spreadable) > 0 {
		c.addToSubKey(s, e, id.runner, spreadable)
	}
	batch.Send(writer.Do, unanswered(ops))
	if e != nil {
		s.estimate(e, id.runner, ops)
	}
}

// earnPermits returns the epoch that the batch can use, or nil.
func earnPermits(s *spread, runner script.Runner, writer script.Runner, ops []*op) (e *epoch) {
	var probes []*op
	asked := make(map[permit]bool)
	for _, o := range ops {
		if p := (permit{runner, o.spec, o.field}); !asked[p] {
			asked[p] = true
			if usable, permitted := s.use(p); usable != nil && (e == nil || e == usable) {
				if e = usable; !permitted {
					probes = append(probes, o)
				}
			}
		}
	}
	sent := clock.Now()
	batch.Send(writer.Do, probes)
	for _, o := range probes {
		value, ok := resp.Integer(o.Result)
		s.judge(e, permit{runner, o.spec, o.field}, ok && -maxValue < value && value < maxValue, sent)
	}
	return e
}

// addToSubKey leaves ops unanswered if it is certain that nothing was added.
func (c *Counters) addToSubKey(s *spread, e *epoch, runner script.Runner, ops []*op) {
	w, amounts := s.writerOf(e, runner), make(totals)
	for _, o := range ops {
		amounts[w.member(o.field, o.n < 0)] += max(o.n, -o.n)
	}
	stored, err := c.store(s, e, runner, amounts)
	if answerAll(ops, nil, err); !stored {
		return
	}
	c.counts.increments.Add(uint64(len(ops)))
	for _, o := range ops {
		o.inSubKey = true
	}
	if len(ops) > 1 {
		s.earn(e, batchGain)
	} else {
		s.earn(e, loneGain)
	}
}

func unanswered(ops []*op) []*op {
	return slices.DeleteFunc(slices.Clone(ops), func(o *op) bool { return o.Result != nil || o.Err != nil || o.inSubKey })
}
