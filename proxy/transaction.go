package proxy

import (
	"bytes"

	"github.com/tidwall/redcon"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

const (
	// maxTransactionKeys bounds the keys that are kept for EXEC. Past it, a transaction that
	// only writes them invalidates the whole cache, and one with features is refused.
	maxTransactionKeys = 1 << 16

	tooManyKeysError = "ERR heatsink: this transaction has too many keys under rules"
	unpairedError    = "ERR heatsink: this command cannot follow a write to a persisted key in one transaction"
)

// transaction is the client's WATCH and MULTI, as of the commands sent. The session
// has them as of the replies.
type transaction struct {
	open     bool
	refused  bool // its MULTI could not be sent, so none of it may be
	selects  bool
	unpaired bool // a command has been sent after which results could not be changed

	// What EXEC will write. Until then those keys keep their cached replies.
	writes      []uint64
	sideEffects sideEffects

	keys     []feature.Key       // watched or queued, with features; their names are owned
	size     int                 // about what those take
	enclosed int                 // commands that features have put in it
	closers  map[string][]string // those that they have yet to

	results results
}

// results is what must be changed in the reply to the EXEC that Redis answers next.
type results struct {
	queued  int // commands, so far
	patches []*patch
}

// patch takes a result out of EXEC's reply, or lowers its integers to a limit's.
type patch struct {
	place int
	limit []byte
}

func (t *transaction) noteQueued(p *patch) {
	if p != nil {
		p.place, t.results.patches = t.results.queued, append(t.results.patches, p)
	}
	t.results.queued++
}

// correctTransaction takes the session's word once all is answered, since Redis may have refused a MULTI or its end.
func (c *client) correctTransaction() {
	if c.queue.unanswered == 0 {
		c.txn.open = c.session.Multi || c.txn.refused
	}
}

// followTransaction notes a command that is about to be sent.
func (c *client) followTransaction(r *request) {
	t, n, effect := &c.txn, r.noted(), r.spec.Effect
	if effect == command.Select || effect == command.Exec {
		for _, args := range t.closers {
			c.enclose(args)
		}
		t.closers = nil
	}
	switch {
	case effect == command.Multi:
		t.open = true
	case effect == command.Unwatch && !t.open:
		t.keys, t.size = nil, 0
	case effect == command.Reset, t.open && (effect == command.Exec || effect == command.Discard):
		if effect == command.Exec {
			n.writes, r.sideEffects = t.writes, r.sideEffects|t.sideEffects
		}
		if db := c.login.db; t.selects {
			n.selected, n.settles = &db, true
		}
		*t = transaction{results: t.results, unpaired: t.unpaired}
	case effect == command.Takeover, t.open && session.UnpairsInTransaction(effect):
		t.unpaired = true
	case t.open:
		if next := c.session.Scope; effect == command.Select && next.Apply(effect, r.Args) && c.maySelect(next) {
			c.login.db, t.selects = next.DB, true
		}
		t.sideEffects |= r.sideEffects
		for _, key := range r.keys {
			if key.written && len(t.writes) < maxTransactionKeys {
				t.writes, t.size = append(t.writes, key.hash), t.size+8
			} else if key.written {
				t.sideEffects |= everyKey
			}
		}
	}
}

// maySelect reports whether a queued SELECT will work. If it fails, the rest of the
// transaction runs in the database before, which decides what is loaded and persisted.
func (c *client) maySelect(id session.Scope) bool {
	if !c.batch.rules.Any((*rules.Policy).UsesOrigin) {
		return true
	}
	var replies [][]byte
	var err error
	c.unlocked(func() { replies, err = c.server.backend.Runner(id).Do([]string{"PING"}) })
	return err != nil || !bytes.Contains(replies[0], []byte("out of range"))
}

// endTransaction takes the start of the reply to EXEC or DISCARD.
func (c *client) endTransaction(s *slot, start []byte) {
	ran := start[0] == '*' && start[1] != '-'
	if ran && s.note.selected != nil {
		c.session.Scope.DB = *s.note.selected
	}
	if s.whole = ran && c.txn.results.patches != nil && !s.muted; s.whole {
		s.note.patches = c.txn.results.patches
	}
	c.txn.results = results{}
}

// patchResults changes the whole reply to EXEC, which is parked.
func (c *client) patchResults(s *slot) {
	var whole []byte
	c.unpark(s, func(p []byte) { whole = append(whole, p...) })
	_, rest, _ := bytes.Cut(whole, []byte("\r\n"))
	patches, kept, count := s.note.patches, [][]byte(nil), 0
	for place := 0; len(rest) > 0; {
		result := resp.First(rest)
		if rest = rest[len(result):]; result[0] == '>' { // Redis 7.0 puts a client's own message here, uncounted
			kept = append(kept, result)
			continue
		}
		if place++; len(patches) > 0 && patches[0].place == place-1 {
			limit := patches[0].limit
			if patches = patches[1:]; limit == nil {
				continue
			}
			result = resp.Least([][]byte{result, limit})
		}
		kept, count = append(kept, result), count+1
	}
	s.whole = false
	c.put(s, redcon.AppendArray(nil, count), true)
	for _, result := range kept {
		c.put(s, result, true)
	}
}
