// Package dbkey names a key together with its database, and gives the names under
// which heatsink stores something about one. Those are stored formats.
package dbkey

import (
	"strconv"
	"strings"

	"heatsink/internal/redis/topology"
)

// Key is a Redis key. Its name may hold any bytes.
type Key struct {
	DB   int
	Name string
}

// Slot returns the key's slot in a cluster.
func (k Key) Slot() int { return topology.Slot([]byte(k.Name)) }

// Beside returns a name on the key's own slot, so that one script can change both.
func (k Key) Beside(prefix string) string {
	return prefix + "{" + topology.Tag(k.Slot()) + "}:" + k.Name
}

// Owner returns the application's key that a name is, or is Beside, or is a sub-key of.
func Owner(name string) (key string, found bool) {
	if !strings.HasPrefix(name, "heatsink:") {
		return name, true
	}
	prefix, key, _ := strings.Cut(name, "}:")
	if fields := strings.SplitN(key, ":", 3); strings.HasPrefix(prefix, "heatsink:shard:") && len(fields) == 3 {
		return fields[2], true // behind its epoch and number
	}
	return key, key != "" && strings.HasSuffix(prefix, "{"+topology.Tag(Key{Name: key}.Slot()))
}

// Member returns the key as a member of a set or a field of a hash: DB:NAME.
func (k Key) Member() string { return strconv.Itoa(k.DB) + ":" + k.Name }

// ParseMember reads what Member has written, and reports whether it is well formed.
func ParseMember(member string) (Key, bool) {
	digits, name, found := strings.Cut(member, ":")
	db, err := strconv.Atoi(digits)
	return Key{db, name}, found && err == nil && db >= 0
}
