package counter

import (
	"errors"
	"strings"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/resp"
	"heatsink/internal/rules"
	"heatsink/internal/script"
)

const (
	// maxTake keeps the sum of a batch within what Lua counts exactly.
	maxTake = 1 << 40

	// maxGathers is how often a batch gathers the units, only to find them spread again.
	maxGathers = 3

	takeAgainError = "TRYAGAIN heatsink could not gather this stock; nothing was taken"
	takeArityError = "ERR wrong number of arguments for 'heatsink.take' command"
	takeRangeError = "ERR the units to take must be an integer from 1 to 1099511627776"
)

// serveTake reports whether the command is a take that it has dealt with.
func (c *Counters) serveTake(call rules.Call, k rules.Key) bool {
	args, own := call.Args(), call.Spec().Name == "heatsink.take"
	if own && len(args) != 3 {
		call.Answer(redcon.AppendError(nil, takeArityError))
		return true
	}
	if !own && (!isTakeScript(call, k.Policy) || c.paused()) {
		return false
	}
	n, ok := resp.ParseInt(args[len(args)-1])
	switch valid := ok && 0 < n && n <= maxTake; {
	case valid && call.Runner() != nil:
		o := &op{n: n}
		if k.Hot {
			o.spread = c.spreadOf(keyOf(k))
		}
		c.enqueue(&c.takes, call, k, o)
		return true
	case own && !valid:
		call.Answer(redcon.AppendError(nil, takeRangeError))
		return true
	case own:
		call.Rewrite(script.Call{Script: takeScript, Keys: []string{string(k.Name)}, Args: []string{itoa(n)}}.Eval()...)
	}
	return false
}

// isTakeScript reports whether the command runs the rule's script, with one key
// and one argument.
func isTakeScript(call rules.Call, p *rules.Policy) bool {
	args := call.Args()
	if p.TakeScript == "" || len(args) != 5 || string(args[2]) != "1" {
		return false
	}
	switch call.Spec().Name {
	case "evalsha":
		return strings.EqualFold(string(args[1]), p.TakeScript)
	case "eval":
		return script.SHA(args[1]) == p.TakeScript
	}
	return false
}

// sell runs a batch of takes. A bucket can only say yes: 0 is answered by the key
// itself, with every unit in it.
func (c *Counters) sell(id queueID, ops []*op) {
	s, p := ops[len(ops)-1].spread, permit{runner: id.runner}
	// A second try is for an epoch that has just been replaced.
	for try, shut := 0, s == nil || !s.bars(id.runner); try < 2 && shut; try++ {
		var e *epoch
		var permitted bool
		if s != nil {
			e, permitted = s.use(p)
		}
		if !permitted {
			sent := clock.Now()
			open, err := c.takeFromKey(id, ops, id.key.recordName())
			if !open && !script.Forbidden(err) {
				fail(ops, err)
				return
			}
			if err != nil {
				if s != nil {
					s.bar(id.runner)
				}
				break
			}
			if e == nil {
				s, e = c.joinSale(id.key, p)
			}
			if e == nil {
				break
			}
			s.judge(e, p, true, sent)
		}
		shut = c.takeFromBucket(s, e, id.runner, ops)
	}

	for try := 0; len(unanswered(ops)) > 0; try++ {
		if ops = unanswered(ops); try == maxGathers {
			answerAll(ops, redcon.AppendError(nil, takeAgainError), nil)
			return
		}
		c.sellGathered(id, ops)
	}
}

// sellGathered leaves ops unanswered if it has stalled for so long that its hold has
// ended, and buckets are selling again.
func (c *Counters) sellGathered(id queueID, ops []*op) {
	release, err := c.gather(id.key, id.runner)
	defer release()
	if err != nil {
		answerAll(ops, errorReply(err), nil)
		return
	}
	if _, err = c.takeFromKey(id, ops, id.key.recordName()); script.Forbidden(err) {
		_, err = c.takeFromKey(id, ops) // the client may not read the record
	}
	fail(ops, err)
}

// joinSale joins an epoch that another sidecar has opened. The key need not be hot
// here: the other way to its units is to close it.
func (c *Counters) joinSale(k key, p permit) (*spread, *epoch) {
	s := c.spreadOf(k)
	if s == nil {
		return nil, nil
	}
	asked := clock.Now()
	if r, _ := c.ledger(k).look(); r == nil || s.spent(r) || c.join(s, r, asked) != nil {
		return s, nil
	}
	e, _ := s.use(p)
	return s, e
}

// takeFromKey answers ops, unless the record is given and says that buckets are open.
func (c *Counters) takeFromKey(id queueID, ops []*op, record ...string) (open bool, err error) {
	take := script.Call{Script: takeScript, Keys: append([]string{id.key.name}, record...), Args: units(ops)}
	reply, err := take.Run(c.writer(id))
	if err != nil || reply.Type == redcon.Bulk {
		return err == nil, err
	}
	results := script.Elements(reply)
	if len(ops) == 1 {
		results = []redcon.RESP{reply}
	}
	for i, o := range ops {
		if o.reply = results[i].Raw; results[i].Int() == 1 {
			c.counts.sold.Add(1)
		} else {
			c.counts.refused.Add(1)
		}
	}
	return false, nil
}

// takeFromBucket answers the ops that one bucket has the units for, and reports
// whether it was shut.
func (c *Counters) takeFromBucket(s *spread, e *epoch, runner rules.Runner, ops []*op) (shut bool) {
	shard, seq := s.pick(e)
	args := append([]string{seq, itoa(e.quota)}, units(ops)...)
	results, err := s.runOnSubKey(e, shard, runner, call(takeBucketScript, e.subKey(shard), args...))
	fail(ops, err)
	for i, result := range results {
		if result.Int() == 1 {
			ops[i].reply = result.Raw
			c.counts.sold.Add(1)
		}
	}
	return err == nil && len(results) == 0
}

func units(ops []*op) []string {
	args := make([]string, len(ops))
	for i, o := range ops {
		args[i] = itoa(o.n)
	}
	return args
}

// fail answers takes with Redis's refusal, or leaves their outcome unknown.
func fail(ops []*op, err error) {
	if _, refused := errors.AsType[script.Refusal](err); refused {
		answerAll(ops, errorReply(err), nil)
	} else if err != nil {
		answerAll(ops, nil, err)
	}
}
