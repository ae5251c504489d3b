package insight

import (
	"sync"
	"sync/atomic"

	"heatsink/detector"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
	"heatsink/localcache"
)

const (
	// BigBytes is the size of reply or write from which a key is big.
	BigBytes = 10 << 10

	// The limits of one second. Past them, traffic counts only for its family, or for All.
	maxKeys     = 1024
	maxFamilies = 512
	maxBig      = 64 // the smaller half gives way

	// A key is listed from its second sighting within sightingLife seconds.
	sightings    = 2048
	sightingLife = 10
)

// Command is a client's command, once it has been answered.
type Command struct {
	Name   string // as command.Spec has it
	Client Client
	DB     int
	Weight float64  // how many commands it stands for
	Keys   []Access // borrowed
}

// Access is a command's use of one key.
type Access struct {
	Key            []byte // borrowed
	Written        bool
	Spared         bool // Redis was not sent it
	Request, Reply int  // the key's part of their bytes

	Hot bool
	// These keep it from merging with others.
	Unmergeable bool // by its arguments
	Dedicated   bool // it needed its client's own connection
	Lone        bool // its client sent it by itself, and waited
}

// Recorder adds up commands. Any goroutine may call anything.
type Recorder struct {
	rules   func() *rules.Set
	verdict func(key []byte) localcache.Verdict
	noticed atomic.Uint64 // the hash of the latest key, so that a busy one costs little
	pace    pace

	mu        sync.Mutex
	second    int64
	current   *Summary // only the totals of its Loads are set
	keyRoom   int      // that it has used
	bigFloor  int      // what a big key must exceed to be listed in it
	sightings [sightings]sighting
	learner   learner
	shape     []byte
	pattern   []byte
}

// sighting keeps a key's first access until there is another, since most keys have none.
type sighting struct {
	id      uint64
	at      int64
	waiting bool
	command string
	client  Client
	access  Access // without its Key
}

// NewRecorder returns a Recorder that finds families by the rules in force, and asks verdict about busy keys.
func NewRecorder(second int64, inForce func() *rules.Set, verdict func(key []byte) localcache.Verdict) *Recorder {
	r := &Recorder{rules: inForce, verdict: verdict, second: second, current: new(Summary)}
	r.pace.oneIn.Store(1)
	return r
}

// Record adds a command that a Sampler has picked.
func (r *Recorder) Record(c *Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pace.count(max(len(c.Keys), 1))
	for i := range c.Keys {
		a := &c.Keys[i]
		hash := hashOf(a.Key)
		r.current.All.record(c.Name, &c.Client, a, c.Weight)
		if f := r.familyOf(a.Key); f != nil {
			f.record(c.Name, &c.Client, a, c.Weight)
			f.Keys.insert(uint32(hash >> 32))
		}
		if k := r.keyOf(c, a, hash); k != nil {
			k.record(c.Name, &c.Client, a, c.Weight)
		}
	}
}

// Notice is for every access to a key that is not hot, sampled or not. It counts the keys of families.
func (r *Recorder) Notice(key []byte) {
	if hash := hashOf(key); hash>>32 < noticedBelow && len(key) <= detector.MaxKeyLen && r.noticed.Swap(hash) != hash {
		r.mu.Lock()
		defer r.mu.Unlock()
		if f := r.familyOf(key); f != nil {
			f.Keys.insert(uint32(hash >> 32))
		}
	}
}

// Sent charges a key with a command that the sidecar has given Redis on its account. It samples by itself.
func (r *Recorder) Sent(db int, key []byte) {
	sampler := r.NewSampler()
	if weight := sampler.Weight(0); weight > 0 {
		r.Charge(db, key, weight)
	}
}

// Charge is Sent for a caller that records every command, and so wants no sample.
func (r *Recorder) Charge(db int, key []byte, cost float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pace.count(1)
	r.current.All.Total.Kept -= cost
	if f := r.familyOf(key); f != nil {
		f.Total.Kept -= cost
	}
	if k := r.listed(db, key); k != nil {
		k.Total.Kept -= cost
	}
}

// Take gives up what has been recorded, as traffic of the second that was named last. What follows is of
// next, which may be the same. commands is how many clients have sent meanwhile, and kept how many were kept off Redis.
func (r *Recorder) Take(next int64, commands, kept float64) (second int64, s *Summary) {
	r.mu.Lock()
	second, s = r.second, r.current
	r.second, r.current, r.keyRoom, r.bigFloor = next, new(Summary), 0, 0
	r.pace.begin(next)
	r.noticed.Store(0)
	r.mu.Unlock()

	s.Commands.Total = Amount{Accesses: commands, Kept: kept}
	s.eachLoad(func(l *Load) { *l = loadAt(second, l.Total) })
	for key, k := range s.Keys {
		k.Verdict = r.verdict([]byte(key.Name))
	}
	for _, b := range s.Big {
		b.At = second
	}
	r.Regroup(s)
	return second, s
}

// Regroup joins the families that have been found to be one since they were recorded.
func (r *Recorder) Regroup(s *Summary) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for pattern, f := range s.Families {
		if r.pattern = r.learner.generalize(r.pattern[:0], []byte(pattern), false); !f.ByRule && string(r.pattern) != pattern {
			delete(s.Families, pattern)
			entry(&s.Families, string(r.pattern)).add(f)
		}
	}
}

// familyOf leaves the key's pattern in r.pattern. It returns nil at maxFamilies.
func (r *Recorder) familyOf(key []byte) *Family {
	set, text := r.rules(), rules.Java.Text(key)
	match := set.For(key).Match
	byRule := match != "" && match != "*"
	if byRule {
		r.pattern = append(r.pattern[:0], match...)
	} else {
		r.shape = appendShape(r.shape[:0], text)
		r.pattern = r.learner.generalize(r.pattern[:0], r.shape, true)
	}
	f := r.current.Families[string(r.pattern)]
	if f == nil {
		if len(r.current.Families) >= maxFamilies {
			return nil
		}
		f = entry(&r.current.Families, string(r.pattern))
	}
	f.ByRule, f.Java = f.ByRule || byRule, f.Java || !byRule && len(text) != len(key) && set.Codec() == rules.Plain
	return f
}

// listed returns nil for a key that has not been busy in this second.
func (r *Recorder) listed(db int, name []byte) *Key {
	if len(name) > detector.MaxKeyLen {
		return r.current.Keys[KeyOf(db, name)]
	}
	return r.current.Keys[dbkey.Key{DB: db, Name: string(name)}] // which allocates nothing
}

// keyOf follows familyOf. It lists a key that is big or has been seen lately, and returns nil for any other.
func (r *Recorder) keyOf(c *Command, a *Access, hash uint64) *Key {
	big := r.recordBig(c, a)
	if k := r.listed(c.DB, a.Key); k != nil || r.keyRoom >= maxKeys {
		return k
	}
	id := hash + uint64(c.DB)
	s := &r.sightings[id%sightings]
	seen, waiting := s.id == id && r.second-s.at < sightingLife, s.waiting
	if s.id, s.at, s.waiting = id, r.second, !seen && !big; s.waiting {
		s.command, s.client, s.access = c.Name, c.Client, *a
		s.access.Key = nil
		return nil
	}
	key := KeyOf(c.DB, a.Key)
	k := entry(&r.current.Keys, key)
	k.Family, r.keyRoom = string(r.pattern), r.keyRoom+1+len(key.Name)/nameRoom
	if seen && waiting { // it stands for itself alone, or two chance sightings would make a cold key look busy
		k.record(s.command, &s.client, &s.access, 1)
	}
	return k
}

// recordBig reports whether the access is among the largest.
func (r *Recorder) recordBig(c *Command, a *Access) bool {
	size, s := a.Reply, r.current
	if a.Written {
		size = max(size, a.Request)
	}
	if size < BigBytes || size <= r.bigFloor {
		return false
	}
	if b := entry(&s.Big, KeyOf(c.DB, a.Key)); size >= b.Bytes {
		*b = Big{Bytes: size, Command: c.Name, Client: c.Client}
	}
	if len(s.Big) >= maxBig {
		s.Big, r.bigFloor = worst(s.Big, maxBig/2, nameLen, compareBig), size
		for _, b := range s.Big {
			r.bigFloor = min(r.bigFloor, b.Bytes)
		}
	}
	return true
}

func (u *Usage) record(command string, client *Client, a *Access, weight float64) {
	use := Use{Command: command, Client: *client, Accesses: weight}
	amount := Amount{Accesses: weight, Bytes: weight * float64(a.Request+a.Reply)}
	if a.Written {
		amount.Writes = weight
	}
	if a.Spared {
		use.Spared, amount.Kept = weight, weight
	}
	u.Total.add(amount)
	u.count(&use)
}

func (k *Key) record(command string, client *Client, a *Access, weight float64) {
	k.Usage.record(command, client, a, weight)
	k.ReplyBytes, k.MaxReply = k.ReplyBytes+weight*float64(a.Reply), max(k.MaxReply, a.Reply)
	k.Hot = k.Hot || a.Hot
	if a.Unmergeable {
		k.Unmergeable += weight
	}
	if a.Dedicated {
		k.Dedicated += weight
	}
	if a.Lone {
		k.Lone += weight
	}
}
