package cluster

import (
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	// freeTries is how often a command is sent before there is a pause between tries.
	freeTries = 3
	// A command that is still being turned away after pauses of retryTime in all
	// gets an error.
	retryTime  = 5 * time.Second
	firstPause = time.Millisecond
	lastPause  = 50 * time.Millisecond

	halfMoved      = "-TRYAGAIN Multiple keys request"
	unsettledError = "TRYAGAIN heatsink could not run this command while its slot changes hands"
)

// patience spaces the tries of one batch, and ends them.
type patience struct{ pause, spent time.Duration }

func (p *patience) wait() {
	p.pause = min(max(firstPause, 2*p.pause), lastPause)
	p.spent += p.pause
	time.Sleep(p.pause)
}

func (p *patience) over() bool { return p.spent >= retryTime }

// detour is where a command that a node turned away goes next. The zero detour
// is to its slot's primary.
type detour struct {
	node *upstream.Node
	via  via
}

// turnedAway reports whether reply says that the command did not run, and may
// elsewhere or later. Only what Redis would say about that slot counts. A script's
// reply must have passed verifyRedirects.
func (e *Env) turnedAway(from *upstream.Node, slot int, anySlot bool, reply []byte) (detour, bool) {
	if reply[0] != '-' || slot == noSlot && !anySlot {
		return detour{}, false
	}
	if resp.HasPrefix(reply, halfMoved) {
		e.Redirects.Add(1)
		return detour{}, true
	}
	about := " " + strconv.Itoa(slot) + " "
	if anySlot {
		about = " "
	}
	if !resp.HasPrefix(reply, "-MOVED"+about) && !resp.HasPrefix(reply, "-ASK"+about) {
		if resp.HasPrefix(reply, "-CLUSTERDOWN") {
			e.Topology.Nudge()
		}
		return detour{}, false
	}
	e.Redirects.Add(1)
	switch to, ok := e.Topology.Redirect(from, reply); {
	case !ok:
		e.Topology.Nudge()
		return detour{}, true
	case to.Ask:
		return detour{to.Node, viaAsk}, true
	default:
		return detour{to.Node, viaMoved}, true
	}
}

// review decides what becomes of the parts that a round sent. It reports whether
// any goes again, and whether to pause first.
func (r *Router) review(first int, patience *patience) (again, wait bool) {
	for i := first; i < len(r.parts); i++ {
		p := &r.parts[i]
		if p.state != sent {
			again = again || p.state == pending
			continue
		}
		next, retry := r.judge(p)
		if !retry {
			continue
		}
		p.tries++
		p.state, p.reply, p.hot = pending, nil, merge.Command{}
		p.node, p.via = next.node, next.via
		again, wait = true, wait || p.tries >= freeTries
		if patience.over() && p.tries >= freeTries { // one that was held back has its own tries
			p.state, p.reply = done, redcon.AppendError(nil, unsettledError)
		}
	}
	if again {
		r.refuseOvertaken(first)
	}
	return again, wait
}

// judge settles a part, or says where to try it again.
func (r *Router) judge(p *part) (next detour, retry bool) {
	switch {
	case p.reply == nil: // its link was lost
		r.env.Topology.Nudge()
		if p.via == viaCaller && p.sentTo == nil {
			return detour{p.node, viaCaller}, true
		}
		if p.sentTo == nil || !p.write && p.via != viaCaller && p.tries == 0 {
			return detour{}, true
		}
		p.state = lost
		return detour{}, false
	case p.reply[0] != '-', p.via == viaCaller:
	case p.via == viaReplica:
		return detour{}, true
	case r.env.Topology.Map().Cluster:
		if next, retry = r.env.turnedAway(p.sentTo, p.slot, p.loose, p.reply); retry {
			return next, true
		}
	}
	p.state = done
	return detour{}, false
}

// refuseOvertaken gives an error to a part that would now run after a later one
// on its keys. The gates leave one way to that: a node that takes over a slot
// between two commands of one pipeline.
func (r *Router) refuseOvertaken(first int) {
	type ran struct{ any, write bool }
	later := make(map[uint64]ran)
	for i := len(r.parts) - 1; i >= first; i-- {
		p := &r.parts[i]
		switch was := later[p.keys]; {
		case p.keys == 0:
		case p.state == done && !resp.IsError(p.reply):
			later[p.keys] = ran{any: true, write: was.write || p.write}
		case p.state == pending && (was.write || was.any && p.write):
			p.state, p.reply = done, redcon.AppendError(nil, unsettledError)
		}
	}
}
