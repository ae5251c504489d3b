package counter

import (
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/script"
)

// taking is a call of take.lua. With no takes, it only checks the sale.
type taking struct {
	client script.Runner // nil to run as the sidecar
	takes  []*op
	sure   bool      // there should be enough for them
	lot    [4]string // the epoch, the writer's member, its total, and the units that it wants
	load   bool      // a missing key is loaded
	atOnce bool      // no pause is waited for, since nothing is sold next
	sells  bool      // units may have been sold just before
}

// The states of a key that has been taken from.
const (
	keyMissing = "missing"
	lotsOut    = "open"
	mustGather = "gather"
)

type taken struct {
	refusal   []byte // for all takes, of which none has run
	state     string
	sold      int
	left, lot int64
	sale      sale
}

// take runs take.lua until the key is loaded, free of other writers' doings and past any pause.
// After an error that is no script.Refusal, the takes may have run.
func (l ledger) take(t taking) (taken, error) {
	for range maxSteps {
		result, wait, err := l.takeOnce(t)
		switch {
		case err != nil:
			return result, err
		case wait > 0 && !t.atOnce:
			time.Sleep(wait)
		case result.state == mustGather && len(t.takes) > 0:
			if err := l.gather(l.key, held); err != nil {
				return taken{refusal: errorReply(err)}, nil
			}
		case result.state == keyMissing && t.load && l.policy.Load != nil:
			if t.load, result.refusal = l.cfg.Load(l.key, l.policy, t.client); !t.load {
				return result, nil
			}
		default:
			return result, nil
		}
	}
	return taken{refusal: redcon.AppendError(nil, takeAgainError)}, nil
}

func (l ledger) takeOnce(t taking) (result taken, wait time.Duration, err error) {
	k := l.key
	keys, args := []string{k.Name, recordName(k), format1Name(k)}, append([]string{flag(t.sure)}, t.lot[:]...)
	var saleArgs [6]string
	if watched(l.policy, k) {
		keys, saleArgs = append(keys, saleName(k)), l.saleArgs()
	}
	args = append(args, saleArgs[:]...)
	for _, o := range t.takes {
		args = append(args, itoa(o.n), itoa(o.mustLeave()))
	}
	runner := t.client
	if runner == nil {
		runner = l.runner
	}
	reply, err := takeScript.Call(l.changeKey(), keys, args).Run(runner)
	e := script.Elements(reply)
	if len(e) < 8 {
		return taken{}, 0, err
	}
	result = taken{state: e[0].String(), sold: int(e[1].Int()), left: e[2].Int(), lot: e[3].Int(), sale: sale{e[4].String(), e[5].Int()}}
	if result.sale.id != "" {
		l.sales.note(k, result.sale, result.left, t.sells || result.sold > 0)
	}
	if cut := e[6].Int(); cut > 0 {
		l.reportLoss(cut)
	}
	return result, time.Duration(e[7].Int()) * time.Millisecond, nil
}
