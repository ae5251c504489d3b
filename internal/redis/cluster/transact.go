package cluster

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

const (
	multiRequest = "*1\r\n$5\r\nMULTI\r\n"
	execRequest  = "*1\r\n$4\r\nEXEC\r\n"

	// queueRefused is EXEC's reply after a command that was not queued.
	queueRefused = "-EXECABORT Transaction discarded because of previous errors"
	// execRefused comes before the cause of a refusal that began after the commands were queued.
	execRefused = "EXECABORT Transaction discarded because of: "
)

// Transact runs commands inside MULTI, and returns their replies, which are owned. If the
// error is a script.Refusal, nothing has run. The batch must be empty.
//
// The whole transaction is one part. So it reaches a link in one piece, with no other
// client's command inside, and a redirect sends all of it again.
func (r *Router) Transact(now time.Duration, commands []Command) ([][]byte, error) {
	p := part{raw: []byte(multiRequest), slot: slotOf(commands[0]), write: true, changes: true, queued: make([][]byte, 1+len(commands))}
	elsewhere := func(k command.Key) bool { return topology.Slot(k.Name) != p.slot }
	for _, cmd := range commands {
		if r.env.Topology.Map().Cluster && slices.ContainsFunc(cmd.Keys, elsewhere) {
			return nil, script.Refusal(crossSlotError)
		}
		p.raw = append(p.raw, cmd.Raw...)
	}
	p.raw = append(p.raw, execRequest...)
	r.parts = append(r.parts, p)
	defer r.Discard()

	switch r.carry(now); {
	case r.parts[0].state != done:
		return nil, ErrLost
	case p.ranAlone():
		replies := p.queued[1:]
		for i := range replies {
			replies[i] = bytes.Clone(replies[i])
		}
		return replies, nil
	}
	reply := r.parts[0].reply // if it is the router's own, queued is empty or from an earlier try
	if resp.HasPrefix(reply, queueRefused) {
		if i := slices.IndexFunc(p.queued, resp.IsError); i >= 0 {
			reply = p.queued[i]
		}
	}
	if refusal := script.RefusalIn(reply); refusal != nil {
		return nil, script.Refusal(strings.TrimPrefix(refusal.Error(), execRefused))
	}
	return resp.Elements(bytes.Clone(reply)), nil
}

// ranAlone reports whether the user may not run MULTI, so that the commands have run one by one.
func (p *part) ranAlone() bool { return resp.HasPrefix(p.queued[0], "-") }

// redirectOr returns the redirect that has failed a transaction while it was queued, or else reply.
func (p *part) redirectOr(reply []byte) []byte {
	if i := slices.IndexFunc(p.queued, isRedirect); i > 0 && !p.ranAlone() {
		return p.queued[i]
	}
	return reply
}
