package cluster

import (
	"bytes"
	"sync"
	"time"

	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const asking = "*1\r\n$6\r\nASKING\r\n"

// leg is what one round sends to one node, and the upstream.Receiver of it.
type leg struct {
	router      *Router
	node        *upstream.Node
	link        Link
	unreachable error

	// The Router's goroutine only.
	parts    []int
	requests []byte
	hot      []merge.Command
	visitor  upstream.Visitor

	mu         sync.Mutex
	owed       int
	data       []byte   // where short replies are put; replaced when full, never copied to grow
	pieces     [][]byte // of a long reply that is arriving
	replies    [][]byte
	failed     bool // for good: a late reply must not be taken for another's
	overflowed bool // that is why, so asking again would not help
}

// exchange sends the round, waits for it, and gives the parts their replies.
func (r *Router) exchange(now time.Duration) {
	for _, l := range r.round {
		if len(l.parts) > 0 {
			l.send(now)
		}
	}
	for _, l := range r.round {
		for !l.finished() {
			<-r.arrived
		}
		l.settle()
	}
	clear(r.round)
	r.round = r.round[:0]
}

// send leaves in parts only those that were sent. The rest are pending again.
func (l *leg) send(now time.Duration) {
	all := l.router.parts
	cold := l.splitOffHot(now)
	count, wrote := 0, false
	for n, i := range l.parts {
		p := &all[i]
		if wrote = wrote || p.changes; n >= cold {
			continue
		}
		if p.via == viaAsk {
			l.requests = append(l.requests, asking...)
			count++
		}
		l.requests = append(l.requests, p.raw...)
		count += 1 + len(p.queued)
	}
	if wrote {
		l.router.writes.note(l.node, l.link)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	taken, err := 0, error(nil)
	if count > 0 {
		if err = l.link.Send(l, l.requests, count); err == nil {
			taken, l.owed = cold, count
		}
	}
	if lane, merges := l.link.(*upstream.Lane); merges && err == nil && len(l.hot) > 0 {
		var gathered int
		gathered, err = lane.Gather(l, l.hot, now)
		taken, l.owed = taken+gathered, l.owed+gathered
	}
	for _, i := range l.parts[taken:] {
		if all[i].state = pending; err != nil {
			all[i].state = sent // with no reply, and known not to have run
			all[i].sentTo = nil
		}
	}
	clear(l.hot)
	l.parts, l.requests, l.hot = l.parts[:taken], trimmed(l.requests), l.hot[:0]
}

// splitOffHot puts in hot the last parts, if they are worth merging, and returns
// how many come before them.
func (l *leg) splitOffHot(now time.Duration) (cold int) {
	all := l.router.parts
	for cold = len(l.parts); cold > 0 && all[l.parts[cold-1]].hot.Raw != nil; {
		cold--
	}
	for _, i := range l.parts[cold:] {
		l.hot = append(l.hot, all[i].hot)
	}
	if lane, merges := l.link.(*upstream.Lane); merges && len(l.hot) > 0 && lane.WorthGathering(&l.visitor, l.hot, now) {
		return cold
	}
	l.hot = l.hot[:0]
	return len(l.parts)
}

func (l *leg) finished() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failed || l.owed == 0
}

// settle leaves a part without a reply if its link was lost.
func (l *leg) settle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	replies := l.replies
	for _, i := range l.parts {
		p := &l.router.parts[i]
		if p.via == viaAsk && len(replies) > 0 {
			replies = replies[1:]
		}
		if replies = replies[copy(p.queued, replies):]; len(replies) > 0 {
			p.reply, replies = p.redirectOr(replies[0]), replies[1:]
		} else if l.overflowed {
			p.state = lost
		}
	}
	clear(l.replies)
	l.parts, l.replies = l.parts[:0], l.replies[:0]
	if l.failed {
		delete(l.router.legs, l.link)
	}
}

func (l *leg) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = trimmed(l.data)
}

func (l *leg) Receive(piece resp.Piece) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed {
		return
	}
	reply := piece.Bytes
	if l.router.held.Add(int64(len(reply))) > int64(l.router.env.MaxHeld) {
		l.failed, l.overflowed, l.pieces = true, true, nil
		return
	}
	switch {
	case !piece.Last:
		l.pieces = append(l.pieces, bytes.Clone(reply))
		return
	case !piece.First:
		reply, l.pieces = bytes.Join(append(l.pieces, reply), nil), nil
	default:
		if len(reply) > cap(l.data)-len(l.data) {
			l.data = make([]byte, 0, max(len(reply), min(2*cap(l.data), resp.WholeReply)))
		}
		l.data = append(l.data, reply...)
		reply = l.data[len(l.data)-len(reply):]
	}
	l.replies = append(l.replies, reply)
	l.owed--
}

func (l *leg) Flush() {
	if !l.finished() {
		return
	}
	select {
	case l.router.arrived <- struct{}{}:
	default:
	}
}

func (l *leg) Fail() {
	l.mu.Lock()
	l.failed = true
	l.mu.Unlock()
	l.Flush()
}
