package proxy

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
)

const (
	// maxTransactionKeys bounds the keys with features that are kept for EXEC.
	maxTransactionKeys = 1 << 16
	tooManyKeysError   = "ERR heatsink: this transaction has too many keys under rules"

	errRefusedPartly = resp.ProtocolError("a rule refused a command that was too long to skip")
)

// seam is what a client keeps for the features of rules. It belongs to readCommands.
type seam struct {
	call        call
	run         run
	later       []*answer           // those still to be waited for
	transaction []feature.Key       // watched or queued; their names are owned
	wrote       bool                // a feature has written for the client, on any node
	inserted    int                 // commands that features have put in the open transaction
	closers     map[string][]string // those that they have yet to; at most maxTransactionKeys
	unpaired    bool                // a command has been sent after which their replies could not be hidden
	held        heldReads
}

func (s *seam) idle() bool { return len(s.later)+len(s.held.yielded)+len(s.transaction) == 0 }

// dispatchWithFeatures is dispatch for a command that has keys with features, or
// follows one that has left something to do.
func (c *client) dispatchWithFeatures(r *request) error {
	k := &c.seam.call
	*k = call{client: c, keys: k.keys[:0]} // a batch shares the room for keys
	k.at, k.place = c.now, c.tally.cache+c.tally.lane+c.tally.own+c.tally.rule
	if c.awaitOwnHandOvers(r); c.concernsFeatures(r) {
		switch refusal := c.awaitAccess(); {
		case refusal == nil && r.unadmitted: // the password has gone
			return c.dispatch(r.Command)
		case refusal == nil:
			c.serveFeatures(k, r)
		case r.effect != command.Watch: // without which its transaction would run unguarded
			k.reply = refusal
		}
		c.noteRun(k, r)
	}
	if _, held := k.pending.(feature.Held); !held {
		c.queueBehindHeld()
	}
	switch {
	case k.pending != nil && k.shared:
		c.answerLater(r, k.pending)
		return nil
	case k.pending != nil:
		return c.answerDelegated(r, k.pending)
	case c.phase != serving:
		return errEnded
	case k.reply != nil && k.shared && c.session.plain():
		c.answerNow(r, k.reply)
		return nil
	case k.reply != nil:
		return c.refuseOnOwn(r, k.reply)
	case k.inserts != nil:
		c.insert(k.inserts...)
		return c.forward(r)
	}

	// A hit that features have relied on stands, unless there is a wait before it is given.
	checkedAt := c.now
	if len(r.keys) == 0 || r.reach != 0 || r.spec.Flags.Has(command.Write) || slices.ContainsFunc(c.seam.later, r.sharesKeyWith) {
		c.resolveLater()
	}
	if c.mayShare(r) {
		if !k.looked || k.hit != nil && c.now != checkedAt && !k.hit.Good(c.now) {
			k.hit = c.cached(r)
		}
		if c.giveHit(r, k.hit) || c.stageOnLane(r) {
			return nil
		}
	}
	return c.forward(r)
}

// concernsFeatures brings the session up to date, and reports whether the
// features should see the command.
func (c *client) concernsFeatures(r *request) bool {
	switch r.effect {
	case command.Exec:
		return c.multiSent && len(c.seam.transaction) > 0
	case command.Reset, command.Discard, command.Unwatch:
		if r.effect == command.Reset || c.multiSent == (r.effect == command.Discard) {
			c.seam.transaction = nil
		}
	}
	if !r.featured {
		return false
	}
	// Until a transaction's first key, the session may still show the one before it.
	queuing := c.multiSent && c.session.multi && len(c.seam.transaction) > 0
	if c.path == ownPath && !queuing && c.awaitOwn() {
		c.trustSession()
	}
	return true
}

func (c *client) serveFeatures(k *call, r *request) {
	for i, key := range r.keys {
		if key.policy.HasFeatures() {
			k.keys = append(k.keys, feature.Key{
				Name: r.names[i].Name, DB: c.databaseOf(r, i), Policy: key.policy, Hot: key.ref.Hot(), Written: key.written,
				Overwritten: r.spec.Overwrites(r.Args, r.Argc),
			})
		}
	}
	switch s := &c.seam; {
	case r.effect == command.Exec:
		k.keys, s.transaction = s.transaction, nil
	case !c.multiSent && r.effect != command.Watch:
	case len(s.transaction)+len(k.keys) > maxTransactionKeys:
		k.reply = redcon.AppendError(nil, tooManyKeysError)
		return
	default:
		for _, key := range k.keys {
			key.Name = bytes.Clone(key.Name)
			s.transaction = append(s.transaction, key)
		}
	}
	k.shared = !r.Partial && c.mayShare(r) && !c.mustWriteOwn(r)

	k.showFeatures()
	if k.reply == nil && k.pending == nil && k.shared { // its entry may have aged meanwhile
		k.reply = c.staleInOutage(r)
	}
	if k.reply == nil && k.pending == nil && k.hit != nil && !k.hit.Good(c.now) {
		// They let it pass as a hit, and it will reach Redis after all.
		k.hit, r.after = nil, nil
		k.showFeatures()
	}
}

func (k *call) showFeatures() {
	c := k.client
	r := &c.request
	k.Call = feature.Call{
		Spec: r.spec, Args: r.Args, Keys: k.keys, Client: c.id, Batch: c.seam.held.batch, RESP3: c.session.scope.RESP3,
		Queued: c.multiSent && r.effect != command.Exec, Watching: c.session.watching,
		Enclosed: c.seam.inserted, MayEnclose: c.multiSent && !c.seam.unpaired && !c.session.raw,
		Partial: r.Partial || len(r.Raw) > resp.WholeCommand, Replica: k.replica(), Conn: k,
		Large: slices.ContainsFunc(r.keys, func(key requestKey) bool { return c.server.bulky.has(key.hash) }),
	}
	if k.shared {
		k.Runner = c.scope
	}
	c.mu.Unlock()
	for k.turn = 0; k.turn < len(c.server.cfg.Features); k.turn++ {
		k.Repeats = k.continuesRun() && k.turn < c.seam.run.passed
		if c.server.cfg.Features[k.turn].Serve(&k.Call); k.Reply != nil || k.Pending != nil {
			break
		}
		if k.Rewrite != nil && !k.Partial {
			cmd := parse(upstream.AppendCommand(nil, k.Rewrite...))
			cmd.AfterEmpty = r.AfterEmpty
			r.Command, r.spec, k.looked, k.hit = cmd.Command, cmd.Spec, false, nil
			k.Spec, k.Args, k.Rewrite = r.spec, r.Args, nil
		}
	}
	k.reply, k.pending, r.after = k.Reply, k.Pending, k.After
	for _, e := range k.Enclose {
		k.enclose(e.Before, e.After)
	}
	c.mu.Lock()
	c.now = clock.Now()
}

// databaseOf returns the database of r's key number i. COPY can name another.
func (c *client) databaseOf(r *request, i int) int {
	for at := 3; r.spec.Name == "copy" && i == 1 && at+1 < len(r.Args); at++ {
		if db, ok := resp.ParseInt(r.Args[at+1]); ok && db >= 0 && bytes.EqualFold(r.Args[at], []byte("db")) {
			return int(db)
		}
	}
	return c.countedDB
}

// refuseOnOwn gives an error where only the own connection can keep its turn.
// Redis is sent a command that it refuses too, which fails a transaction.
func (c *client) refuseOnOwn(r *request, refusal []byte) error {
	if r.Partial {
		return errRefusedPartly
	}
	instead := "heatsink.refused"
	if r.effect == command.Exec {
		instead = "DISCARD"
	}
	return c.replyOnOwn(r, instead, refusal)
}

// replyOnOwn sends another command in r's place, and gives the client reply for it.
func (c *client) replyOnOwn(r *request, instead string, reply []byte) error {
	cmd := parse(upstream.AppendCommand(nil, instead))
	cmd.AfterEmpty = r.AfterEmpty
	*r = request{Command: cmd.Command, spec: cmd.Spec, effect: cmd.Spec.Effect, replacement: reply}
	return c.forward(r)
}

func (r *request) hasKey(hash uint64) bool {
	return slices.ContainsFunc(r.keys, func(key requestKey) bool { return key.hash == hash })
}

func (r *request) sharesKeyWith(a *answer) bool {
	return slices.ContainsFunc(a.keys, func(key requestKey) bool { return r.hasKey(key.hash) })
}
