package replay

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"heatsink/detector"
	"heatsink/internal/cli/analyze/monitor"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/backend"
	"heatsink/internal/redis/command"
)

// dispatch plays the pipeline that has been collected, if there is one.
func (s *Server) dispatch() {
	p := &s.pipeline
	if len(p.requests) == 0 {
		return
	}
	s.passTime(p.at)
	s.awaitReplies(p.client)
	for i := range p.requests {
		s.route(&p.requests[i], i == len(p.requests)-1)
	}
	s.mergeLimiter()
	s.mergeRest()
	if p.handingOver {
		s.cache.HandOver()
	}
	for i := range p.requests {
		s.record(&p.requests[i])
	}
	p.requests = p.requests[:0]
}

// awaitReplies ends turns early, since a client that sends again has had its replies.
func (s *Server) awaitReplies(c *client) {
	if r := c.round; r != nil && r.serial == c.serial {
		s.sendRound(r)
	}
	for c.round = nil; s.turn < c.answeredIn; {
		s.endTurn()
	}
}

// route answers a command from the cache, or else has it sent. Merging comes later.
func (s *Server) route(r *request, last bool) {
	p, c := &s.pipeline, s.pipeline.client
	s.describe(r)
	if c.session.Plain() && !r.spec.Flags.Has(command.Own) && r.size <= backend.LargestOnLane {
		r.scope = s.scopeOf(r.db)
	}
	if s.read(r, last && !p.sent); r.path == toRedis {
		s.send(r)
	}
	c.follow(r)
}

// describe classifies a command and counts its keys.
func (s *Server) describe(r *request) {
	p := &s.pipeline
	r.spec = command.Lookup(r.Args).Narrowed(r.Args, r.Argc)
	s.findKeys(r)
	for i := range r.keys {
		key := &r.keys[i]
		key.policy = s.cfg.Rules.For(key.Name)
		key.hot = s.detector.Observe(
			detector.Access{Key: key.Name, Hash: key.id, DB: r.db, Write: key.Written, Bytes: r.size / len(r.keys)},
			detector.Policy{Threshold: key.policy.Threshold, Window: key.policy.Window, Hold: key.policy.Hold}, p.at).Hot()
	}
}

// findKeys also invalidates all keys, for a command that may change any.
func (s *Server) findKeys(r *request) {
	p, first := &s.pipeline, len(s.pipeline.keys)
	var complete bool
	p.names, complete = r.spec.AppendKeys(p.names[:0], r.Args, r.Argc)
	for _, name := range p.names {
		p.keys = append(p.keys, keyUse{Key: name, id: xxhash.Sum64(name.Name), hash: s.cache.Hash(name.Name)})
	}
	if r.keys = p.keys[first:]; r.spec.Flags.Has(command.WritesAll) || r.spec.Flags.Has(command.Write) && !complete {
		s.cache.InvalidateAll()
	}
}

// send does what follows from a command that the cache has not answered.
func (s *Server) send(r *request) {
	p := &s.pipeline
	p.sent = true
	p.client.awaitTurn(s.turn + 1)
	switch r.spec.HandOver(r.Args, r.Argc) {
	case command.OnResult:
		s.totals.HandOvers++
		p.handingOver = true
	case command.OnAnyReply:
		p.handingOver = p.handingOver || !r.spec.Flags.Has(command.Unknown) // a sidecar asks Redis what those are
	case command.OnScriptReply:
		p.handingOver = p.handingOver || !s.cfg.TrustScriptKeys
	}

	if len(r.keys) == 1 && r.scope != nil {
		r.markMergeable(p.at)
	}
	s.known.learn(r, p.at)
	for i := range r.keys {
		if key := &r.keys[i]; key.Written && key.hot {
			p.written = append(p.written, key.hash)
		}
	}
}

// beginWrites is for a command that is sent by itself.
func (s *Server) beginWrites(r *request) {
	for i := range r.keys {
		if key := &r.keys[i]; key.Written {
			s.write(key.hash, key.hot)
		}
	}
}

// ranInScript takes a command that no client sent. Redis announces what it changes.
func (s *Server) ranInScript(line *monitor.Line) {
	s.totals.Scripted++
	s.pipeline.begin(nil, s.lineAt)
	r := request{db: line.DB, size: line.Size, spec: command.Lookup(line.Args).Narrowed(line.Args, line.Argc)}
	r.Args, r.Argc = line.Args, line.Argc
	s.findKeys(&r)
	s.known.learn(&r, s.lineAt)
	for _, key := range r.keys {
		if key.Written {
			s.cache.Invalidate(key.Name)
		}
	}
	// Some scripts make up their keys' names. Those are the script's too.
	s.accesses = s.accesses[:0]
	for i, key := range r.keys {
		if s.script.name != "" && !slices.Contains(s.script.declared, key.id) {
			s.accesses = append(s.accesses, insight.Access{Key: key.Name, Written: key.Written, Request: r.bytesOf(i)})
		}
	}
	s.recorder.Record(&insight.Command{Name: s.script.name, Client: s.script.client, DB: r.db, Weight: 1, Keys: s.accesses})
}

// script is the latest that a client has called.
type script struct {
	name     string
	client   insight.Client
	declared []uint64 // its keys' ids; at most maxDeclared
}

const maxDeclared = 256

func (s *script) begin(r *request, by insight.Client) {
	s.name, s.client, s.declared = r.spec.Name, by, s.declared[:0]
	for _, key := range r.keys[:min(len(r.keys), maxDeclared)] {
		s.declared = append(s.declared, key.id)
	}
}

// record counts a command whose path is final.
func (s *Server) record(r *request) {
	c, t, featured := s.pipeline.client, &s.totals, false
	s.accesses = s.accesses[:0]
	for i := range r.keys {
		key := &r.keys[i]
		featured = featured || key.policy.HasFeatures()
		s.accesses = append(s.accesses, insight.Access{
			Key: key.Name, Written: key.Written, Spared: r.path == fromCache || r.path == merged,
			Request: r.bytesOf(i), Reply: s.known.replySize(r, key, s.at),
			Hot: key.hot, Unmergeable: key.hot && key.policy.Merge && r.path == toRedis && !r.mergeable,
			Dedicated: r.scope == nil, Lone: len(s.pipeline.requests) == 1,
		})
	}
	s.recorder.Record(&insight.Command{Name: r.spec.Name, Client: c.identity, DB: r.db, Weight: 1, Keys: s.accesses})
	for i := range r.keys {
		if key := &r.keys[i]; key.added > 0 {
			s.charge(r.db, key.Name, key.added)
		}
	}
	if r.spec.Flags.Has(command.Script) && !r.spec.Flags.Has(command.Unknown) {
		s.script.begin(r, c.identity)
	}
	t.Commands++
	t.Keyless += count(len(r.keys) == 0)
	t.Cached += count(r.path == fromCache)
	t.Merged += count(r.path == merged)
	t.Unknown += count(r.spec.Flags.Has(command.Unknown))
	t.Featured += count(featured)
	t.OverSocket += count(c.onSocket)
}

// bytesOf returns the i-th key's part of the command.
func (r *request) bytesOf(i int) int {
	if r.spec.SetsSeveral() && r.Argc == 2*i+3 && len(r.Args) < r.Argc { // the last value, which was too long to keep
		return r.size - len(r.Raw)
	}
	return r.spec.BytesFor(len(r.keys), i, r.keys[i].Name, r.Args, r.size)
}

func count(happened bool) int64 {
	if happened {
		return 1
	}
	return 0
}
