package stampede

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"

	"heatsink/internal/feature"
	"heatsink/internal/redis/resp"
)

// longestJittered keeps a TTL that Redis takes from becoming one that it refuses.
const longestJittered = 1 << 42

// jitter lengthens the relative TTL that a command sets. Only the number changes, so
// Redis checks the same rights and gives the same errors.
func (r *Refresher) jitter(call *feature.Call, k feature.Key) {
	if k.Policy.Jitter == 0 || call.Partial {
		return
	}
	at := ttlPosition(call.Spec.Name, call.Args)
	if at == 0 {
		return
	}
	ttl, ok := resp.ParseInt(call.Args[at])
	if !ok || ttl <= 0 || ttl > longestJittered {
		return
	}
	most := int64(float64(ttl) * k.Policy.Jitter)
	if most == 0 {
		return
	}
	r.report.jittered.Add(1)
	r.report.jitterEvents.Do(func() {
		r.report.event(jitterEvent, k.ID(), fmt.Sprintf("up to %.4g%%, by the rule %s", 100*k.Policy.Jitter, k.Policy.Match))
	})
	args := resp.Words(call.Args)
	args[at] = strconv.FormatInt(ttl+rand.N(most+1), 10)
	call.Rewrite = args
}

// ttlPosition returns which argument is a relative TTL, or 0.
func ttlPosition(name string, args [][]byte) int {
	switch name {
	case "setex", "psetex", "expire", "pexpire":
		if len(args) > 2 {
			return 2
		}
	case "getex":
		return ttlOption(args, 2)
	case "set":
		return ttlOption(args, 3)
	}
	return 0
}

func ttlOption(args [][]byte, first int) int {
	for i := first; i+1 < len(args); i++ {
		switch option := args[i]; {
		case bytes.EqualFold(option, []byte("EX")), bytes.EqualFold(option, []byte("PX")):
			return i + 1
		case len(option) > 2 && bytes.EqualFold(option[:2], []byte("IF")):
			i++ // IFEQ and its like take a value, which could read "EX"
		}
	}
	return 0
}
