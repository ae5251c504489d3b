package load

import (
	"heatsink/internal/redis/dbkey"
)

// stateName holds the token of the one load under way, or "absent". Earlier releases
// share it, and take anything else for a token.
func stateName(k dbkey.Key) string { return k.Beside("heatsink:load:v1:") }

// receiptName holds the fingerprint of the value that a load stored, after a "?" until
// the origin has confirmed it. Only reload needs it for longer than that.
func receiptName(k dbkey.Key) string { return k.Beside("heatsink:load:receipt:v1:") }

// exemptionName exists while a known filter may be older than the key's row.
func exemptionName(k dbkey.Key) string { return k.Beside("heatsink:load:exempt:v1:") }
