package cluster

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

// A script can write, and then return an error that reads like a redirect. To follow
// it would run the script twice, change the Map for all clients, and take the client's
// password to any address. Redis redirects a script by its keys before it looks at
// the script, so the node is asked again with the same keys and no script.

func runsScript(spec *command.Spec) bool {
	switch spec.Name {
	case "eval", "evalsha", "fcall", "eval_ro", "evalsha_ro", "fcall_ro":
		return true
	}
	return false
}

func isRedirect(reply []byte) bool {
	return resp.HasPrefix(reply, "-MOVED ") || resp.HasPrefix(reply, "-ASK ") || resp.HasPrefix(reply, halfMoved)
}

// inDoubt reports whether a part has a redirect that may be its script's work. TRYAGAIN
// after an ASK is believed: it leads nowhere, and the move may end before a second answer.
func (p *part) inDoubt() bool {
	return p.script && p.state == sent && p.via != viaReplica && isRedirect(p.reply) &&
		(p.via != viaAsk || !resp.HasPrefix(p.reply, halfMoved))
}

// verifyRedirects gives each part in doubt the node's own redirect. If there is none,
// the script has run, and the part is done with the reply that it has.
func (r *Router) verifyRedirects(first int, now time.Duration) {
	var doubted []*part
	for i := first; i < len(r.parts); i++ {
		if p := &r.parts[i]; p.inDoubt() && r.env.Topology.Map().Cluster {
			doubted = append(doubted, p)
		}
	}
	if doubted == nil {
		return
	}
	again := NewRouter(r.env, r.open, r.writes)
	var places []int
	for _, p := range doubted {
		if p.via == viaAsk {
			again.addAt(p.sentTo, []byte(asking))
		}
		places = append(places, again.Len())
		again.addAt(p.sentTo, withoutScript(p.raw))
	}
	again.carry(now)
	for i, p := range doubted {
		switch answer := &again.parts[places[i]]; {
		case answer.state != done:
			p.state = lost
		case isRedirect(answer.reply), resp.HasPrefix(answer.reply, "-CLUSTERDOWN"):
			p.reply = answer.reply
		default:
			p.state = done
		}
	}
}

// withoutScript returns a call of the empty script, hash or function name, with the
// same keys. It does nothing, and needs no right that the call itself did not.
func withoutScript(call []byte) []byte {
	commands := resp.NewCommandReader(bytes.NewReader(call), resp.Limits{MaxArgs: math.MaxInt, MaxBulk: len(call), MaxInline: 1})
	commands.HoldWhole(len(call))
	var cmd *resp.Command
	for cmd == nil && commands.Fill() == nil {
		cmd, _ = commands.Next() // it has been read once already
	}
	args := cmd.Args
	keys, _ := strconv.Atoi(string(args[2]))
	words := []string{string(args[0]), ""}
	for _, arg := range args[2:min(len(args), 3+keys)] {
		words = append(words, string(arg))
	}
	return upstream.AppendCommand(nil, words...)
}
