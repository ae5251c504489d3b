package counter

import (
	"errors"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/command"
	"heatsink/internal/resp"
	"heatsink/internal/rules"
	"heatsink/internal/script"
)

const (
	// The fields of a sub-key that hold sums: a string's, and the prefix of a hash field's.
	stringField = "s"
	hashField   = "f:"

	// Lua counts exactly up to 2^53, which an epoch of such deltas cannot reach.
	// Nor can it make such a value overflow. Anything larger goes to the key itself.
	maxDelta = 1 << 24
	maxValue = 1 << 62
	// maxFieldSize is the longest hash field that is spread.
	maxFieldSize = 1024
)

// serveIncrement spreads an increment if it can. Any other may go to the key as it
// is, since additions commute, unless it is large enough to overflow the whole value.
func (c *Counters) serveIncrement(call rules.Call, k rules.Key) {
	field, delta, ok := parseIncrement(call.Spec().Increment, call.Args())
	if (delta < -maxDelta || delta > maxDelta) && !call.Queued() {
		c.settle(call)
		return
	}
	if !ok || !k.Hot || call.Runner() == nil {
		return
	}
	s := c.spreadOf(keyOf(k))
	if s == nil {
		return
	}
	if e, _ := s.use(permit{call.Runner(), call.Spec(), field}); e != nil {
		c.enqueue(&c.increments, call, k, &op{args: rules.CloneArgs(call.Args()), spec: call.Spec(), field: field, n: delta, spread: s})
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
	s, writer := ops[0].spread, c.writer(id)
	e := earnPermits(s, id.runner, writer, ops)

	var spreadable []*op
	granted := make(map[permit]bool)
	for _, o := range unanswered(ops) {
		p := permit{id.runner, o.spec, o.field}
		if _, asked := granted[p]; !asked {
			granted[p] = s.granted(e, p)
		}
		if granted[p] {
			spreadable = append(spreadable, o)
		}
	}
	if len(spreadable) > 0 {
		c.addToSubKey(s, e, id.runner, spreadable)
	}
	runAsSent(writer, unanswered(ops))
	if e != nil {
		s.estimate(e, id.runner, ops)
	}
}

// earnPermits returns the epoch that the batch can use, or nil.
func earnPermits(s *spread, runner rules.Runner, writer rules.Runner, ops []*op) (e *epoch) {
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
	runAsSent(writer, probes)
	for _, o := range probes {
		value, ok := resp.Integer(o.reply)
		s.judge(e, permit{runner, o.spec, o.field}, ok && -maxValue < value && value < maxValue, sent)
	}
	return e
}

// addToSubKey leaves ops unanswered if it is certain that nothing was added.
func (c *Counters) addToSubKey(s *spread, e *epoch, runner rules.Runner, ops []*op) {
	var fields []string
	deltas := make(map[string]int64)
	for _, o := range ops {
		if _, seen := deltas[o.field]; !seen {
			fields = append(fields, o.field)
		}
		deltas[o.field] += o.n
	}
	shard, seq := s.pick(e)
	args := []string{seq, itoa(maxFields)}
	for _, field := range fields {
		args = append(args, field, itoa(deltas[field]))
	}
	sums, err := s.runOnSubKey(e, shard, runner, call(addScript, e.subKey(shard), args...))
	if err != nil {
		answerAll(ops, nil, err)
	}
	if len(sums) == 0 {
		return
	}
	c.counts.increments.Add(uint64(len(ops)))
	for _, o := range ops {
		o.inSubKey = true
	}
	for i, field := range fields {
		s.sawSum(e, field, shard, sums[i].Int(), deltas[field])
	}
}

// runOnSubKey runs a script that answers a sequence number and its results. There
// are none if it did nothing, and an error if that is not known.
func (s *spread) runOnSubKey(e *epoch, shard int, runner rules.Runner, run script.Call) ([]redcon.RESP, error) {
	reply, err := run.Run(runner)
	result := script.Elements(reply)
	switch _, refused := errors.AsType[script.Refusal](err); {
	case script.Forbidden(err):
		s.bar(runner)
	case err != nil && !refused:
		return nil, err
	case len(result) == 0:
		s.leave(e)
	default:
		s.saw(e, shard, result[0].Int())
		return result[1:], nil
	}
	return nil, nil
}

func unanswered(ops []*op) []*op {
	return slices.DeleteFunc(slices.Clone(ops), func(o *op) bool { return o.reply != nil || o.err != nil || o.inSubKey })
}

// runAsSent runs commands on the key itself.
func runAsSent(runner rules.Runner, ops []*op) {
	if len(ops) == 0 {
		return
	}
	commands := make([][]string, len(ops))
	for i, o := range ops {
		commands[i] = o.args
	}
	replies, err := runner.Do(commands...)
	answerAll(ops, nil, err)
	for i, reply := range replies {
		ops[i].reply = reply
	}
}
