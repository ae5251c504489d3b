package backend

import (
	"bytes"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/upstream"
	"heatsink/localcache"
)

// A hot read in a pipeline can ride: it has its place in the lane's order, and nothing is sent for it.
// Its reply is a cached one, or that of an equal read which is queued ahead of it and has not left yet.
//
// When the commands before it have been answered, that reply must still be right for its place. If not,
// Redis is asked after all. To keep the order, the reads behind it are asked again too, and no write
// is sent behind a read that rides.

const (
	// maxStops is how often the writes of one pipeline wait for riders. Then no more reads ride before a write.
	maxStops = 2
	// maxRiders bounds the copies of one reply, since only a reply that Redis sends is paced.
	maxRiders = 32
)

// lane is an upstream.Lane, with what the cache knows of it.
type lane struct {
	*upstream.Lane
	id    localcache.Lane
	cache *localcache.Cache

	// queued has each key's latest read, by the key's hash, and is only for Compose. So none is shared past another
	// read of its key, which could show that the key has expired.
	queued [2048]*sharedRead
}

// BeginWrite implements upstream.Writes.
func (l *lane) BeginWrite(keyHash uint64) { l.cache.BeginWriteOn(keyHash, l.id) }

// EndWrite implements upstream.Writes.
func (l *lane) EndWrite(keyHash uint64) { l.cache.EndWrite(keyHash) }

// sharedRead is a read on a lane that others may ride on.
type sharedRead struct {
	request []byte
	short   [48]byte // the first room for that
	place   localcache.Place
	batch   uint64
	sentAt  time.Duration
	riders  int

	reply []byte // the lane's reader sets it, unless it is an error or long
}

// ride is how a request that has been queued stands to others.
type ride struct {
	riding  bool
	leading bool // it shares a read, and the link has queued none of its own since that
	place   localcache.Place
	shared  *sharedRead // that it rides on, or else is
}

// board goes through the first n staged requests as they are queued. It decides which of them
// ride, and returns how many can go now.
func (l *link) board(n int, batch uint64) (taken int) {
	now, lastWrite, stops := clock.Now(), -1, l.riders > 0
	for i, r := range l.staged {
		if r.traits&repeatable == 0 && r.Hit == nil {
			lastWrite = i
		}
	}
	var sends bool
	var sharer *Request
	for ; taken < n; taken++ {
		r := l.staged[taken]
		if r.Hit != nil || r.ShareFor > 0 {
			l.seat(r, batch, now, taken > lastWrite || l.stops < maxStops)
		}
		if r.hot && !r.riding {
			l.lane.queued[r.KeyHash%uint64(len(l.lane.queued))] = r.shared
		}
		if r.traits&repeatable == 0 && !r.riding && stops {
			break
		}
		l.conn.beginWrite(r, l.lane.id)
		if sends = sends || !r.riding; r.riding && r.shared != nil {
			sharer, r.leading = r, !sends
		}
		stops = stops || r.riding
	}
	if !sends && sharer != nil { // a reply of the link's own must bring their turn
		sharer.shared.riders--
		sharer.ride = ride{}
	}
	return taken
}

func (l *link) seat(r *Request, batch uint64, now time.Duration, mayRide bool) {
	var placed bool
	if r.ShareFor > 0 && l.path == writeLane { // elsewhere, any write could pass it
		r.place, placed = l.lane.cache.PlaceOn(r.KeyHash, l.lane.id)
	}
	if r.riding = mayRide && r.Hit != nil && r.Hit.Fresh(now); r.riding {
		return
	}
	if r.Hit = nil; !placed || r.retry != nil || len(r.raw) > keptCopy {
		return
	}
	s := l.lane.queued[r.KeyHash%uint64(len(l.lane.queued))]
	if r.riding = mayRide && s != nil && s.batch == batch && s.riders < maxRiders && s.place.Equal(r.place) && bytes.Equal(s.request, r.raw); r.riding {
		s.riders++
	} else {
		s = &sharedRead{place: r.place, batch: batch, sentAt: now}
		s.request = append(s.short[:0], r.raw...)
	}
	r.shared = s
}

// share is given the start of the reply to a read that others may ride on.
func (s *sharedRead) share(piece resp.Piece) {
	if s.riders > 0 && piece.Last && !resp.IsError(piece.Bytes) {
		s.reply = bytes.Clone(piece.Bytes)
	}
}

// serveRiders answers those at the front. If the link's next reply has begun, so have those of all that they ride on.
func (l *link) serveRiders(replyBegun bool) {
	c, now := l.conn, clock.Now()
	for l.riders > 0 && !l.dead {
		r := *l.sent.Front()
		if r == nil || !r.riding || r.leading && !replyBegun {
			return
		}
		var reply []byte
		switch s := r.shared; {
		case len(c.again) > 0: // a command before it has been redirected
		case s == nil && r.Hit.FreshAt(r.place, now):
			reply = r.Hit.Reply()
		case s != nil && now < s.sentAt+r.ShareFor && r.place.Holds():
			reply = s.reply
		}
		if reply == nil {
			l.askAgain(r)
			return
		}
		if s := r.shared; s != nil {
			if s.riders--; s.riders == 0 {
				s.reply = nil
			}
			l.node.Saved.Add(1)
		}
		l.sent.Pop()
		l.riders--
		c.land(r)
		r.To.Receive(resp.Piece{Bytes: reply, First: true, Last: true, Spared: true})
	}
}

// askAgain sends a rider to Redis, and all that is behind it.
func (l *link) askAgain(r *Request) {
	c, repeated := l.conn, l.sent.Len()-l.riders
	if r.Hit != nil {
		r.Hit.Wasted(repeated)
	}
	if r.place != (localcache.Place{}) {
		r.place.Wasted(repeated)
	}
	c.backend.RepeatedReads.Add(uint64(repeated))
	if r.Hit = nil; l.gathered { // only reads, whose replies will be dropped
		l.gathered = false
		l.lane.Hurry(&l.visitor)
	}
	again := func(r *Request) { c.sendAgain(r, r.detour()) }
	l.withdraw(again, again)
}
