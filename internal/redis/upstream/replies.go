package upstream

import (
	"fmt"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
)

// UnreachableReply is for a command that could not be taken to Redis. IsOutage knows it.
func UnreachableReply(why error) []byte {
	return redcon.AppendError(nil, fmt.Sprintf("ERR heatsink cannot reach Redis: %v", why))
}

// IsOutage reports whether a reply says that the data cannot be reached for now.
func IsOutage(reply []byte) bool {
	for _, start := range [...]string{"-LOADING ", "-BUSY ", "-MASTERDOWN ", "-CLUSTERDOWN ", "-ERR heatsink cannot reach "} {
		if resp.HasPrefix(reply, start) {
			return true
		}
	}
	return false
}
