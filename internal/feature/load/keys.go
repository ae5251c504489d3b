package load

import (
	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/feature/change"
	"heatsink/internal/redis/topology"
)

// Key is an application's key.
type Key struct {
	DB   int
	Name string
}

func keyOf(k feature.Key) Key { return Key{k.DB, string(k.Name)} }

func (k Key) persistedBy(p *rules.Policy) bool { return change.Persisted(p, k.DB, []byte(k.Name)) }

func (k Key) under(p *rules.Policy) change.Key { return change.Key{DB: k.DB, Name: k.Name, Policy: p} }

// stateName holds the token of the one load under way, or "absent". Earlier releases
// share it, and take anything else for a token.
func (k Key) stateName() string { return k.beside("heatsink:load:v1:") }

// receiptName holds the fingerprint of the value that a load stored, after a "?" until
// the origin has confirmed it. Only reload needs it for longer than that.
func (k Key) receiptName() string { return k.beside("heatsink:load:receipt:v1:") }

// exemptionName exists while a known filter may be older than the key's row.
func (k Key) exemptionName() string { return k.beside("heatsink:load:exempt:v1:") }

// beside gives a name on the key's own slot, so that one script can change both.
func (k Key) beside(prefix string) string {
	return prefix + "{" + topology.Tag(topology.Slot([]byte(k.Name))) + "}:" + k.Name
}
