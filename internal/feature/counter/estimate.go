package counter

import (
	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

// estimate is this sidecar's idea of a counter's whole value. It follows this sidecar's
// increments, and the key itself whenever one goes there.
type estimate struct {
	value   int64
	started bool
	falls   bool // so the key itself may be ahead without being right
}

func (e *epoch) estimateOf(field string) *estimate {
	if e.estimates[field] == nil {
		e.estimates[field] = new(estimate)
	}
	return e.estimates[field]
}

// estimate gives a batch's increments their replies, in order. Those that went to
// the key itself are corrected too, since it lacks what is not folded yet.
func (s *spread) estimate(e *epoch, runner script.Runner, ops []*op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range ops {
		inKey, counted := resp.Integer(o.Result)
		if !o.inSubKey && (!counted || !e.permits[permit{runner, o.spec, o.field}].granted) {
			continue
		}
		est := e.estimateOf(o.field)
		est.value += o.n
		est.falls = est.falls || o.n < 0
		if counted && (!est.started || !est.falls && inKey > est.value) {
			est.value, est.started = inKey, true
		}
		o.Result = redcon.AppendInt(nil, est.value)
	}
}
