package admin

import (
	"cmp"
	"encoding/base64"
	"math"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

func compareKeys(a, b dbkey.Key) int {
	return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Name, b.Name))
}

// keyJSON is a Key in a request. The names are pointers because
// the empty string is a key too.
type keyJSON struct {
	Key    *string `json:"key"`
	Base64 *string `json:"key_base64,omitempty"`
	DB     int     `json:"db"`
}

func (a api) codec() rules.Codec { return a.sidecar.Rules().Codec() }

// toKey prefers key_base64, so that a key from a response can be sent back as it came.
func (j keyJSON) toKey(set *rules.Set) (dbkey.Key, *refusal) {
	switch {
	case j.DB < 0 || j.DB > math.MaxInt32:
		return dbkey.Key{}, badRequest("db: want a whole number from 0 to %d", math.MaxInt32)
	case j.Base64 != nil:
		name, err := base64.StdEncoding.DecodeString(*j.Base64)
		if err != nil {
			return dbkey.Key{}, badRequest("a key in base64 must use the standard alphabet, with padding: %v", err)
		}
		return dbkey.Key{DB: j.DB, Name: string(name)}, nil
	case j.Key != nil:
		return dbkey.Key{DB: j.DB, Name: set.KeyOf(*j.Key)}, nil
	}
	return dbkey.Key{}, badRequest("the key is missing; give key or key_base64")
}

// keysRequest names keys of one database.
type keysRequest struct {
	Keys   []*string `json:"keys"`
	Base64 []*string `json:"keys_base64"`
	DB     int       `json:"db"`
}

// distinct returns the keys in their order, each once.
func (request keysRequest) distinct(set *rules.Set) (keys []dbkey.Key, refused *refusal) {
	var named []keyJSON
	for _, name := range request.Keys {
		named = append(named, keyJSON{Key: name, DB: request.DB})
	}
	for _, name := range request.Base64 {
		named = append(named, keyJSON{Base64: name, DB: request.DB})
	}
	if len(named) == 0 {
		return nil, badRequest("no keys; give keys or keys_base64")
	}
	seen := map[dbkey.Key]bool{}
	for _, j := range named {
		key, refused := j.toKey(set)
		if refused != nil {
			return nil, refused
		}
		if !seen[key] {
			seen[key], keys = true, append(keys, key)
		}
	}
	return keys, nil
}
