package merge

import (
	"bytes"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// A Batch is Full at either limit. Add goes past them by at most one call.
const (
	maxCommands = 4096
	maxBytes    = 256 << 10
)

// Batch is commands that have not been sent, in groups. Each group becomes one
// request, and gets one reply. The zero Batch is empty.
type Batch struct {
	groups   []group
	members  []member
	latest   map[uint64]int // the newest open group for a Command's id
	copies   []byte         // what groups and members point into
	openedAt time.Duration
	reply    []byte
}

type group struct {
	cmd         Command // the first member's
	alone       bool    // an increment that must be sent as it is
	sum         int64
	size        int
	first, last int // members
}

type member struct {
	caller int
	delta  int64
	raw    []byte // an increment as it came, in case the sum is refused
	next   int
}

// Outlet takes what comes of a group's reply. The bytes are borrowed.
type Outlet interface {
	Reply(caller int, reply []byte)
	Resend(caller int, request []byte)
}

// Requests returns the number of groups.
func (b *Batch) Requests() int { return len(b.groups) }

// Commands returns the number of commands in all groups.
func (b *Batch) Commands() int { return len(b.members) }

// Full reports whether the batch should be sent without waiting for more.
func (b *Batch) Full() bool { return len(b.members) >= maxCommands || len(b.copies) >= maxBytes }

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	clear(b.latest)
	b.groups, b.members, b.copies = b.groups[:0], b.members[:0], b.copies[:0]
}

// Add copies the first of one caller's commands into the batch, at least one,
// and returns how many. The caller must wait for their replies before it sends
// anything else. Each caller comes once.
func (b *Batch) Add(caller int, cmds []Command, trust *Trust, now time.Duration) int {
	if len(b.members) == 0 {
		b.openedAt = now
	}
	at := -1        // the group of the caller's previous command
	summed := false // that group is, or may become, a sum
	var raw []byte
	for i := range cmds {
		cmd := &cmds[i]
		repeat := i > 0 && bytes.Equal(cmd.Raw, cmds[i-1].Raw)
		if !repeat || b.groups[at].alone || !b.groups[at].fits(cmd) {
			alone := cmd.increments() && !trust.maySum(cmd, now)
			next, found := b.latest[cmd.id]
			found = found && !alone && next >= at && b.groups[next].fits(cmd) && b.groups[next].cmd.mergesWith(cmd)
			if summed && (!found || next != at) {
				return i
			}
			if !found {
				next = b.open(cmd, alone)
			}
			at, summed = next, cmd.increments() && !alone
			raw = b.original(&b.groups[at], cmd)
		}
		b.join(&b.groups[at], member{caller: caller, delta: cmd.delta, raw: raw})
	}
	return len(cmds)
}

// fits reports whether the group's sum has room for cmd.
func (g *group) fits(cmd *Command) bool { return (g.sum+cmd.delta < 0) == (cmd.delta < 0) }

func (b *Batch) open(cmd *Command, alone bool) int {
	own := *cmd
	own.Raw, own.key, own.field = b.copy(cmd.Raw), b.copy(cmd.key), b.copy(cmd.field)
	b.groups = append(b.groups, group{cmd: own, alone: alone})
	if !alone {
		if b.latest == nil {
			b.latest = make(map[uint64]int)
		}
		b.latest[cmd.id] = len(b.groups) - 1
	}
	return len(b.groups) - 1
}

// original returns a copy of cmd's bytes, which mostly is the group's own.
func (b *Batch) original(g *group, cmd *Command) []byte {
	if bytes.Equal(g.cmd.Raw, cmd.Raw) {
		return g.cmd.Raw
	}
	return b.copy(cmd.Raw)
}

func (b *Batch) copy(p []byte) []byte {
	b.copies = append(b.copies, p...)
	return b.copies[len(b.copies)-len(p):]
}

func (b *Batch) join(g *group, m member) {
	i := len(b.members)
	b.members = append(b.members, m)
	if g.size == 0 {
		g.first = i
	} else {
		b.members[g.last].next = i
	}
	g.last = i
	g.size++
	g.sum += m.delta
}

func (g *group) isSum() bool { return g.cmd.increments() && g.size > 1 }

// AppendRequests appends one request for each group.
func (b *Batch) AppendRequests(dst []byte) []byte {
	for i := range b.groups {
		g := &b.groups[i]
		if !g.isSum() {
			dst = append(dst, g.cmd.Raw...)
			continue
		}
		if g.cmd.kind == command.HIncrBy {
			dst = redcon.AppendBulkString(redcon.AppendArray(dst, 4), "HINCRBY")
			dst = redcon.AppendBulk(redcon.AppendBulk(dst, g.cmd.key), g.cmd.field)
		} else {
			dst = redcon.AppendBulkString(redcon.AppendArray(dst, 3), "INCRBY")
			dst = redcon.AppendBulk(dst, g.cmd.key)
		}
		var digits [20]byte
		dst = redcon.AppendBulk(dst, strconv.AppendInt(digits[:0], g.sum, 10))
	}
	return dst
}

// Settle hands the reply to the i-th request to the commands it stood for, and
// returns how many commands Redis was spared. That is -1 for a refused sum.
func (b *Batch) Settle(i int, reply []byte, out Outlet) (saved int) {
	g := &b.groups[i]
	total, accepted := resp.Integer(reply)
	value := total - g.sum
	for n, at := 0, g.first; n < g.size; n, at = n+1, b.members[at].next {
		switch m := &b.members[at]; {
		case !g.isSum():
			out.Reply(m.caller, reply)
		case accepted:
			value += m.delta
			b.reply = redcon.AppendInt(b.reply[:0], value)
			out.Reply(m.caller, b.reply)
		default:
			out.Resend(m.caller, m.raw)
		}
	}
	if g.isSum() && !accepted {
		return -1
	}
	return g.size - 1
}
