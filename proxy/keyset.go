package proxy

import "sync/atomic"

// keySet remembers keys by hash, in fixed memory and without a lock. A key may
// be pushed out by another, so it suits only what is safe to forget.
type keySet [1 << 13]atomic.Uint64

func (s *keySet) has(hash uint64) bool { return s[hash%uint64(len(s))].Load() == hash }

func (s *keySet) add(hash uint64) {
	if !s.has(hash) {
		s[hash%uint64(len(s))].Store(hash)
	}
}

func (s *keySet) clear() {
	for i := range s {
		s[i].Store(0)
	}
}

// noteLarge remembers a key whose reply is at least largeReply.
func (s *Server) noteLarge(key *keyUse, size int) {
	if key.ref.Hot() {
		s.large.add(key.hash)
	}
	if size >= hugeReply {
		s.huge.add(key.hash)
	}
}

func (c *client) hasHugeReplies(r *request) bool {
	for i := range r.keys {
		if c.server.huge.has(r.keys[i].hash) {
			return true
		}
	}
	return false
}
