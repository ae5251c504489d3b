package persist

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
	"heatsink/internal/redis/topology"
)

const (
	// maxMarks bounds a backlog. More are left to a repair.
	maxMarks = 1 << 20
	// claimSize is the most marks that are claimed at a time.
	claimSize = 256

	// ended is the delay of a mark that is not kept.
	ended time.Duration = -time.Millisecond
)

// mark asks for a key to be looked at after a delay, by Redis's clock.
type mark struct {
	dbkey.Key
	delay time.Duration
}

func keysOf(members []redcon.RESP) []dbkey.Key {
	keys := make([]dbkey.Key, len(members))
	for i, member := range members {
		keys[i], _ = dbkey.ParseMember(member.String()) // only this package writes them
	}
	return keys
}

// backlog is the marks, and the other keys, that a rule has on one slot.
type backlog struct {
	runner func() script.Runner
	prefix string
	limit  int
}

func newBacklog(own func(int) script.Runner, version string, id jobID, slot int) backlog {
	prefix := "heatsink:persist:" + version + ":" + id.digest + ":{" + topology.Tag(slot) + "}:"
	return backlog{func() script.Runner { return own(id.db) }, prefix, maxMarks}
}

func (b backlog) name(what string) string { return b.prefix + what }

// call runs a script on the keys with those names.
func (b backlog) call(s *script.Script, names string, args ...string) (redcon.RESP, error) {
	var keys []string
	for what := range strings.FieldsSeq(names) {
		keys = append(keys, b.name(what))
	}
	return script.Call{Script: s, Keys: keys, Args: args}.Run(b.runner())
}

func appendMarks(args []string, marks []mark) []string {
	for _, m := range marks {
		args = append(args, m.Member(), script.Millis(m.delay))
	}
	return args
}

// add returns how many marks found no room.
func (b backlog) add(marks []mark) (dropped int, err error) {
	reply, err := b.call(markScript, "due", appendMarks([]string{strconv.Itoa(b.limit)}, marks)...)
	return int(reply.Int()), err
}

// anyMark is the command that asks whether there is a mark. It is all that an idle holder sends often.
func (b backlog) anyMark() []string { return []string{"EXISTS", b.name("due"), b.name("taken")} }

func isYes(reply []byte) bool {
	n, _ := resp.Integer(reply)
	return n > 0
}

// claim is marks that are being written. Those that it does not settle go to the next.
type claim struct {
	id   string
	keys []dbkey.Key
	more bool          // another may be due at once
	next time.Duration // until another is due, or negative if there is none

	clock int64 // Redis's, and later than the ledger's
	void  int64 // the time up to which changes were written before Redis went back in time
	lost  bool  // that has just been found
}

// claim takes marks that are due within ahead, if term holds the lock.
func (b backlog) claim(term string, l *ledger, ahead time.Duration) (claim, error) {
	c := claim{id: rand.Text()}
	reply, err := b.call(claimScript, "due taken lock state", c.id, strconv.Itoa(claimSize), script.Millis(ahead),
		term, l.id, strconv.FormatInt(l.page.Clock, 10), strconv.FormatInt(l.page.Cutoff, 10))
	e := script.Elements(reply)
	if err != nil {
		return c, err
	} else if len(e) == 0 {
		return c, errNotHeld
	}
	c.clock, c.void, c.lost, c.next = e[0].Int(), e[1].Int(), e[2].Int() == 1, time.Duration(e[3].Int())*time.Millisecond
	c.keys = keysOf(script.Elements(e[4]))
	c.more = len(c.keys) >= claimSize
	return c, nil
}

// stamp comes between the taking of a claim's changes and their commit.
func (b backlog) stamp(c claim, l *ledger) error {
	reply, err := b.call(stampScript, "state", strconv.FormatInt(c.clock, 10), strconv.FormatInt(l.page.Clock, 10))
	if err == nil && reply.Int() == 0 {
		return errNotHeld
	}
	return err
}

func (b backlog) settle(c claim, marks []mark) error {
	_, err := b.call(settleScript, "due taken", appendMarks([]string{c.id}, marks)...)
	return err
}

// empty hands all marks to move, due or not, and ends them once it has succeeded.
func (b backlog) empty(move func([]dbkey.Key) error) error {
	for {
		c := claim{id: rand.Text()}
		reply, err := b.call(emptyScript, "due taken", c.id, strconv.Itoa(claimSize))
		if c.keys = keysOf(script.Elements(reply)); err != nil || len(c.keys) == 0 {
			return err
		}
		if err := move(slices.Clone(c.keys)); err != nil {
			return err
		}
		if err := b.settle(c, marksOf(c.keys, ended)); err != nil || len(c.keys) < claimSize {
			return err
		}
	}
}

func marksOf(keys []dbkey.Key, delay time.Duration) []mark {
	marks := make([]mark, len(keys))
	for i, k := range keys {
		marks[i] = mark{k, delay}
	}
	return marks
}

// extent is the size of a backlog, in marks and in time.
type extent struct {
	marks int
	first time.Duration // until the first is due; negative if it is overdue
	last  time.Duration // until the last is
}

func (b backlog) measure() (extent, error) {
	reply, err := b.call(measureScript, "due taken")
	if err != nil {
		return extent{}, err
	}
	e := script.Elements(reply)
	return extent{int(e[0].Int()), time.Duration(e[1].Int()) * time.Millisecond, time.Duration(e[2].Int()) * time.Millisecond}, nil
}
