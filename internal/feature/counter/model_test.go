package counter

import (
	"testing"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature/batch"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

func number(reply string) int64 {
	n, _, _ := unitsIn([]byte(reply))
	return n
}

// get reads the key as a client would. ok is false if the sidecar was killed, or gave an error.
func (s *sidecar) get() (value int64, ok bool) {
	k, total := s.world.key, new(sum)
	if s.MayBeSpread(k) {
		<-s.sums.Add(k, total)
	}
	args := []string{"GET", k.Name}
	replies, err := s.Do(args)
	if err != nil || total.err != nil {
		return 0, false
	}
	return number(string(withSums("get", args, replies[0], map[string]*sum{k.Name: total}))), true
}

// swap runs GETSET as a client would. done is called with the old value, with no command
// in between, and with whether the write has stalled for so long that it met another epoch.
func (s *sidecar) swap(value int64, done func(old int64, late bool)) {
	w := s.world
	if s.MayBeSpread(w.key) && s.gather(w.key, held) != nil {
		return
	}
	if s.idle(10); !s.dead.Load() {
		w.locked(func() {
			late := w.redis("EXISTS", recordName(w.key)) == ":1\r\n"
			done(number(w.redis("GETSET", w.key.Name, itoa(value))), late)
		})
	}
}

func TestNoInterleavingLosesOrRepeatsAnIncrement(t *testing.T) {
	incrBy := command.Lookup([][]byte{[]byte("incrby")})
	var spread uint64
	eachWorld(t, rules.Policy{Split: 3}, func(w *world) {
		var acked, sent, harvested int64 // harvested is what GETSET has taken out
		check := func(what string, least, most, ackedBefore int64) {
			if most < ackedBefore || least > sent {
				w.t.Errorf("%s: %d to %d in all, with %d acknowledged before and %d sent", what, least, most, ackedBefore, sent)
			}
		}
		increment := func(s *sidecar) {
			ops := make([]*op, 1+w.intN(3))
			for i := range ops {
				n := int64(1 + w.intN(9))
				ops[i] = &op{Command: batch.Command{Args: []string{"INCRBY", "n", itoa(n)}}, spec: incrBy, field: stringField, n: n, spread: s.hot()}
				w.locked(func() { sent += n })
			}
			s.add(s.queue(), ops)
			for _, o := range ops {
				if _, ok := resp.Integer(o.Result); ok {
					w.locked(func() { acked += o.n })
				}
			}
		}
		read := func(s *sidecar) {
			s.idle(60)
			var ackedBefore, harvestedBefore int64
			w.locked(func() { ackedBefore, harvestedBefore = acked, harvested })
			if value, ok := s.get(); ok {
				w.locked(func() { check("a read", value+harvestedBefore, value+harvested, ackedBefore) })
			}
		}
		harvest := func(s *sidecar) {
			s.idle(2000)
			var ackedBefore int64
			w.locked(func() { ackedBefore = acked })
			s.swap(0, func(old int64, _ bool) {
				harvested += old
				check("a write", harvested, harvested, ackedBefore)
			})
		}
		w.redis("SET", "n", "0")
		for _, s := range w.run(increment, read, harvest) {
			spread += s.Stats().Increments
		}
		total := number(w.redis("GET", "n")) + harvested
		check("the end", total, total, acked)
	})
	if spread < 50*modelSeeds {
		t.Errorf("only %d increments went to sub-keys", spread)
	}
}

// shop counts a sale. What has left the shelves is between sold and sold+unknown. A take
// under way counts as unknown, and one whose sidecar was killed stays so.
type shop struct {
	*world
	stocked, sold, unknown int64
	disturbed              bool // another writer has met an epoch, so units may be given up
	fromLots               int
}

func (p *shop) buy(s *sidecar) {
	o := &op{n: int64(1 + p.intN(6)), spread: s.hot(), stock: p.key}
	if p.intN(200) == 0 {
		o.n = 1200
	}
	var had int64
	p.locked(func() { p.unknown, had = p.unknown+o.n, p.stocked })
	_, hasLot := o.spread.use(permit{runner: s})
	if s.sell(s.queue(), []*op{o}); s.dead.Load() || o.Err != nil {
		return
	}
	p.locked(func() {
		switch p.unknown -= o.n; string(o.Result) {
		case soldReply:
			if p.sold += o.n; hasLot {
				p.fromLots++
			}
		case refusedReply:
			if left := p.stocked - p.sold - p.unknown; had == p.stocked && left >= o.n && !p.disturbed {
				p.t.Errorf("refused %d with at least %d left", o.n, left)
			}
		default:
			p.t.Errorf("a take got %q", o.Result)
		}
	})
}

func (p *shop) check(what string, left int64) {
	if gone := p.stocked - left; left < 0 || gone < p.sold || gone > p.sold+p.unknown && !p.disturbed {
		p.t.Errorf("%s: %d left of %d, with %d sold and %d unknown", what, left, p.stocked, p.sold, p.unknown)
	}
}

func TestNoInterleavingOversellsOrRefusesUnitsThatRemain(t *testing.T) {
	const units = 1500
	var fromLots, undisturbed int
	eachWorld(t, rules.Policy{Stock: 3}, func(w *world) {
		p := &shop{world: w, stocked: units}
		restock := func(s *sidecar) {
			s.idle(4000)
			s.swap(units, func(old int64, late bool) {
				p.disturbed = p.disturbed || late
				p.check("a restock", old)
				p.stocked += units - old
			})
		}
		w.redis("SET", "n", itoa(units))
		w.run(p.buy, restock)
		p.check("the end", number(w.redis("GET", "n")))
		if fromLots += p.fromLots; !p.disturbed {
			undisturbed++
		}
	})
	if fromLots < 20*modelSeeds || undisturbed < modelSeeds/4 {
		t.Errorf("only %d takes had a lot, and %d runs were exact", fromLots, undisturbed)
	}
}

func TestEveryUnitIsSoldLeftOrCountedAsGivenUpBesideAnUnawareSeller(t *testing.T) {
	const units = 1500
	var allGivenUp int64
	eachWorld(t, rules.Policy{Stock: 3}, func(w *world) {
		p := &shop{world: w, stocked: units, disturbed: true}
		var due int // the takes from lots after which the seller comes next
		unaware := func(s *sidecar) {
			s.idle(20)
			w.locked(func() {
				if p.fromLots <= due {
					return
				}
				if due = p.fromLots + w.rand.IntN(60); w.redis(call(takeAloneScript, "n", "5").Eval()...) == soldReply {
					p.sold += 5
				}
			})
		}
		w.redis("SET", "n", itoa(units))
		var givenUp int64
		all := w.run(p.buy, unaware)
		for _, s := range all {
			givenUp += int64(s.Stats().GivenUp)
		}
		left := number(w.redis("GET", "n"))
		if p.check("the end", left); len(all) == 3 && left+p.sold+givenUp != units { // a killed sidecar takes its count along
			t.Errorf("%d sold, %d left and %d given up", p.sold, left, givenUp)
		}
		allGivenUp += givenUp
	})
	if allGivenUp == 0 {
		t.Error("the seller never met a lot")
	}
}
