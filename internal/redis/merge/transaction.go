package merge

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// A rate limiter sends MULTI, an increment, an expiry of the same key, and EXEC. Such
// transactions are of the kind sum, and merge if their expiries are identical.

const transactionReplies = 4

// IsExpiry reports whether a command can be the second of such a transaction.
func IsExpiry(spec *command.Spec, args [][]byte) bool { return expiryKind(spec, args) != none }

func expiryKind(spec *command.Spec, args [][]byte) (k kind) {
	if spec.Name == "expire" || spec.Name == "pexpire" {
		k, _ = kindOf(spec, args, false)
	}
	return k
}

// Enclose makes c, an increment that starts at an offset in raw, the whole transaction that
// raw is. The next command there must be an expiry.
func (c *Command) Enclose(raw []byte, offset int) {
	from, end := int32(offset), int32(offset+len(c.Raw))
	expiry := resp.Args(raw[end:])
	c.expiry = expiryKind(command.Lookup(expiry), expiry)
	c.Raw, c.own = raw, span{from, end}
	c.same = [2]span{{from + c.same[0].from, from + c.same[0].to}, {end, int32(len(raw))}}
	c.identify()
}

// results returns a transaction's replies, and the results of its two commands if they ran.
// If MULTI was refused, they have run by themselves.
func results(reply []byte) (replies [transactionReplies][]byte, ran [][]byte) {
	for i := range replies {
		replies[i] = resp.First(reply)
		reply = reply[len(replies[i]):]
	}
	if resp.IsError(replies[0]) {
		return replies, [][]byte{replies[1], replies[2]}
	}
	return replies, resp.Elements(replies[3])
}

// counted reports whether the reply to an increment, or its transaction, says that it was applied.
func (c *Command) counted(reply []byte) bool {
	if c.expiry == none {
		return !resp.IsError(reply)
	}
	_, ran := results(reply)
	return len(ran) == 2 && !resp.IsError(ran[0])
}

func (b *Batch) answerTransactions(g *group, reply []byte, out Outlet) bool {
	replies, ran := results(reply)
	if g.size == 1 {
		for _, one := range replies {
			out.Reply(b.members[g.first].caller, one)
		}
		return true
	}
	if !g.cmd.counted(reply) {
		return false
	}
	value, _ := resp.Integer(ran[0])
	value -= g.sum
	expired := ran[1]
	b.eachMember(g, func(m *member) {
		value += m.delta
		if resp.IsError(replies[0]) {
			replies[1], replies[2] = b.integer(value), expired
		} else {
			b.reply = append(redcon.AppendInt(redcon.AppendArray(b.reply[:0], 2), value), expired...)
			replies[3] = b.reply
		}
		for _, one := range replies {
			out.Reply(m.caller, one)
		}
		if g.cmd.expiry == first && bytes.HasPrefix(expired, []byte(":")) {
			expired = zero
		}
	})
	return true
}

// creditExpiry is for the first part of a refused sum. If the expiry beside that sum has set
// the TTL, the part's own would now fail its condition, and so is sent without.
func (m *member) creditExpiry(reply []byte) {
	if _, ran := results(reply); len(ran) == 2 && string(ran[1]) == ":1\r\n" {
		expiry := resp.Words(resp.Args(m.raw[m.own.to:]))
		m.raw = resp.AppendCommand(resp.AppendCommand(slices.Clone(m.raw[:m.own.to]), expiry[:3]...), "EXEC")
	}
}
