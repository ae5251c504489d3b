package load

import (
	"bytes"
	"sync"
	"time"

	"heatsink/internal/redis/resp"
)

const (
	// maxVerdicts is how many cached replies are known to need no load. At the limit
	// all are forgotten, and each costs one more look.
	maxVerdicts = 4096
	// verdictLife keeps a long max_age from hiding a new row.
	verdictLife = time.Second
)

// settled reports whether a load cannot change the reply to a read of one key: it
// is an error, or one that no missing key gives. It errs towards false.
func settled(reply []byte) bool {
	if reply[0] == '*' || reply[0] == '%' || reply[0] == '~' {
		_, reply, _ = bytes.Cut(reply, []byte("\r\n"))
		for resp.IsNil(reply) {
			_, reply, _ = bytes.Cut(reply, []byte("\r\n"))
		}
	}
	if len(reply) == 0 {
		return false
	}
	positive := reply[1] >= '1' && reply[1] <= '9'
	return resp.IsError(reply) || (reply[0] == '$' || reply[0] == ':') && positive
}

// verdicts remembers the cached replies that look like a missing key's, and that
// Redis has given again after a look for the key. A reply is known by its place in
// memory, so whatever ends it in the cache ends its verdict too.
type verdicts struct {
	mu      sync.RWMutex
	byReply map[*byte]verdict
}

type verdict struct {
	result outcome
	until  time.Time
}

func (v *verdicts) of(cached []byte) outcome {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if found := v.byReply[&cached[0]]; time.Now().Before(found.until) {
		return found.result
	}
	return ""
}

func (v *verdicts) add(cached []byte, result outcome) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byReply == nil || len(v.byReply) >= maxVerdicts {
		v.byReply = make(map[*byte]verdict)
	}
	v.byReply[&cached[0]] = verdict{result, time.Now().Add(verdictLife)}
}
