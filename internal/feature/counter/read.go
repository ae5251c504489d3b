package counter

import (
	"bytes"
	"errors"

	"github.com/tidwall/redcon"

	"heatsink/internal/feature"
	"heatsink/internal/feature/batch"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

// maxSums is how often a sum is tried, only to find that its epoch has given way to another.
const maxSums = 4

var errChanging = errors.New("it is folded and split again too often")

// need is what a command needs of a key that is spread.
type need uint8

const (
	needsWhole need = iota
	needsSum        // its values are replaced with the whole ones
	needsNothing
)

func kindOf(call *feature.Call) need {
	switch call.Spec.Name {
	case "get", "mget", "hget", "hmget", "hgetall":
		if call.Runner != nil {
			return needsSum
		}
	case "exists", "type", "ttl", "pttl", "expiretime", "pexpiretime", "touch", "hlen", "hkeys", "hexists":
		return needsNothing // the first increment of each field goes to the key itself
	}
	return needsWhole
}

// sum is the whole value of each field that has a part in sub-keys.
type sum struct {
	values map[string]int64
	err    error
}

// serveSum answers a read of keys that are spread. It changes none of them, so it
// works where Redis refuses writes, and the client's own read is still judged by Redis.
func (c *Counters) serveSum(call *feature.Call) {
	spread := c.spreadKeys(call)
	if len(spread) == 0 || servedOld(call) {
		return
	}
	call.Await()
	sums, waits := make(map[string]*sum), make([]<-chan struct{}, len(spread))
	for i, k := range spread {
		sums[k.Name] = new(sum)
		waits[i] = c.sums.Add(k, sums[k.Name])
	}
	for i, k := range spread {
		if <-waits[i]; sums[k.Name].err != nil {
			call.Reply = errorReply(sums[k.Name].err)
			return
		}
	}
	o := &batch.Command{Args: resp.Words(call.Args), Ready: waits[0]}
	if batch.Send(call.Runner.Do, []*batch.Command{o}); o.Err == nil {
		o.Result = withSums(call.Spec.Name, o.Args, o.Result, sums)
	}
	call.Pending = o
}

func (c *Counters) runSum(k dbkey.Key, sums []*sum) {
	values, err := c.ledger(k).sum()
	for _, s := range sums {
		*s = sum{values, err}
	}
}

func (l ledger) sum() (map[string]int64, error) {
	for range maxSums {
		r, err := l.look("")
		if l.forbidden(err) {
			return nil, nil
		} else if r == nil || r.closed {
			return nil, err
		}
		t, err := l.snapshot(r)
		if err != nil {
			return nil, err
		}
		args := append([]string{r.epoch, itoa(int64(readCost(len(r.tags))))}, t.args()...)
		reply, err := script.Call{Script: sumScript, Keys: []string{recordName(l.key), l.key.Name}, Args: args}.Run(l.runner)
		result := script.Elements(reply)
		if err != nil {
			return nil, err
		} else if len(result) == 0 {
			continue
		}
		if result[0].Int() < 0 && l.gather(l.key, costly) == nil {
			return nil, nil
		}
		values := make(map[string]int64)
		for e := result[1:]; len(e) >= 3; e = e[3:] {
			if value, ok := resp.ParseInt(e[1].Data); ok {
				values[e[0].String()] = value + e[2].Int()
			}
		}
		return values, nil
	}
	return nil, errChanging
}

// withSums returns the reply to a read with the whole values in it.
func withSums(command string, args []string, reply []byte, sums map[string]*sum) []byte {
	whole := func(name, field string, value []byte) []byte {
		if s := sums[name]; s != nil && resp.HasPrefix(value, "$") && !resp.HasPrefix(value, "$-") {
			if n, found := s.values[field]; found {
				return redcon.AppendBulkString(nil, itoa(n))
			}
		}
		return value
	}
	switch {
	case resp.IsError(reply):
		return reply
	case command == "get":
		return whole(args[1], stringField, reply)
	case command == "hget":
		return whole(args[1], hashField+args[2], reply)
	}
	values := resp.Elements(reply)
	for i, value := range values {
		switch {
		case command == "mget":
			values[i] = whole(args[1+i], stringField, value)
		case command == "hmget":
			values[i] = whole(args[1], hashField+args[2+i], value)
		case i%2 == 1:
			_, field := redcon.ReadNextRESP(values[i-1])
			values[i] = whole(args[1], hashField+field.String(), value)
		}
	}
	header := reply[:bytes.IndexByte(reply, '\n')+1]
	return bytes.Join(append([][]byte{header}, values...), nil)
}
