package replay

import (
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"heatsink/internal/cli/analyze/monitor"
	"heatsink/internal/redis/topology"
	"heatsink/localcache"
)

const (
	// reportInterval is the sidecar's, for reports of hits.
	reportInterval = 100 * time.Millisecond
	// A line that is older than the one before it by under clockSlack is only out of order.
	clockSlack = 50 * time.Millisecond
	// lastTime keeps the clock from overflowing, whatever times a log has.
	lastTime = 100 * 365 * 24 * time.Hour

	// maxWriting bounds the writes in flight. Further ones are answered at once.
	maxWriting = 4096
	// fillTurns is the most that a fill takes: for a write in flight, for the PTTL, and for the read.
	fillTurns = 3
	theLane   = localcache.Lane(1)
)

// Server is the lines of one Redis server, which has its own clock.
type Server struct {
	*Replay
	clients  *simplelru.LRU[string, *client]
	scopes   []*scope // at most --max-scopes; clients of further databases get no relief
	pipeline pipeline
	script   script

	started  bool
	lastLine time.Duration // since 1970
	lineAt   time.Duration // that line on the Replay's clock
	at       time.Duration // of what is being dispatched
	reportAt time.Duration

	stored  []*localcache.Entry // those in the cache, and those that have left it since the last look
	pruneAt int

	turn     uint64 // from 1
	turnEnds time.Duration
	writing  []uint64 // the hashes of the hot keys that are written in this turn
}

// scope is what the clients of one database share. A log does not tell their users apart.
type scope struct {
	db    int
	view  *localcache.View
	reads localcache.Reads

	fills    []*fill // bounded by the View
	barrier  bool    // one is in flight
	permitAt time.Duration
	rests    int // MGETs whose rests are being sent together
	shared   map[uint64]sharedRead
	lane     lane
}

// NewServer adds a Server.
func (r *Replay) NewServer() *Server {
	clients, _ := simplelru.NewLRU[string, *client](maxClients, nil) // fails only for a size below 1
	s := &Server{Replay: r, clients: clients, turn: 1}
	r.servers = append(r.servers, s)
	return s
}

// Feed takes the next line, which it borrows.
func (s *Server) Feed(line *monitor.Line) {
	gap := s.readClock(line.At)
	if line.FromScript() {
		s.dispatch()
		s.ranInScript(line)
		return
	}
	if !s.pipeline.goesOnWith(line, gap) {
		s.dispatch()
		s.pipeline.begin(s.clientAt(line.Client), s.lineAt)
	}
	s.pipeline.add(line)
}

// readClock returns the time since the last line. Where the log's clock is set back, as
// where two logs are joined, no time passes.
func (s *Server) readClock(at time.Duration) (gap time.Duration) {
	if s.recorder == nil {
		s.begin(at)
	}
	if !s.started {
		s.started, s.lastLine, s.lineAt = true, at, s.now
	}
	if gap = at - s.lastLine; gap < -clockSlack {
		s.totals.ClockSteps++
	} else if gap < 0 {
		return 0
	}
	s.lastLine, s.lineAt = at, min(s.lineAt+max(gap, 0), lastTime)
	return gap
}

// scopeOf returns nil at --max-scopes.
func (s *Server) scopeOf(db int) *scope {
	if i := slices.IndexFunc(s.scopes, func(sc *scope) bool { return sc.db == db }); i >= 0 {
		return s.scopes[i]
	}
	if len(s.scopes) >= s.cfg.MaxScopes {
		return nil
	}
	sc := &scope{db: db, view: s.cache.NewView(), shared: map[uint64]sharedRead{}}
	s.scopes = append(s.scopes, sc)
	return sc
}

// passTime does all that falls due before now.
func (s *Server) passTime(now time.Duration) {
	for turns := 0; s.turnEnds <= now; turns++ {
		if s.at = max(s.at, s.turnEnds); turns > fillTurns { // nothing is in flight any longer
			s.at = now
		}
		s.endTurn()
	}
	if s.at = now; now >= s.reportAt {
		s.reportAt = now + reportInterval
		s.reportHits()
	}
	s.advance(now)
}

// endTurn answers what is in flight, and sends what has waited for that.
func (s *Server) endTurn() {
	for _, hash := range s.writing {
		s.cache.EndWrite(hash)
	}
	s.turn, s.turnEnds, s.writing = s.turn+1, s.at+RoundTrip, s.writing[:0]
	for _, sc := range s.scopes {
		sc.fills = slices.DeleteFunc(sc.fills, s.stepFill)
		if sc.barrier {
			sc.view.SetSynced(s.cache.HandOvers(), s.at)
		}
		sc.barrier, sc.rests, sc.lane.inFlight = false, 0, false
		clear(sc.shared)
	}
	for _, sc := range s.scopes { // only now, so that no fill finds these writes in flight
		s.sendDueRounds(&sc.lane)
	}
}

// write invalidates a key. While the write to a hot one is in flight, it is not filled.
func (s *Server) write(hash uint64, hot bool) {
	if s.cache.BeginWriteOn(hash, theLane); hot && len(s.writing) < maxWriting {
		s.writing = append(s.writing, hash)
	} else {
		s.cache.EndWrite(hash)
	}
}

func (s *Server) reportHits() {
	group := func(string) int { return 0 }
	if s.cluster {
		group = func(key string) int { return topology.Slot([]byte(key)) }
	}
	for _, sc := range s.scopes {
		for _, keys := range sc.view.Reports(group, s.at) {
			s.charge(sc.db, []byte(keys[0]), 1)
		}
	}
}

func (s *Server) finish() {
	s.dispatch()
	s.advance(s.lineAt)
	for range fillTurns {
		s.endTurn()
	}
}
