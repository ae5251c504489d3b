package insight

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"unicode/utf8"

	"heatsink/detector"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

// cutAt is how much is kept of a name that is too long for the detector.
const cutAt = 960

var cutEnd = regexp.MustCompile(`…\(\d+ bytes, [0-9a-f]{16}\)$`)

// AppendName appends the name under which a key is counted. One that is too long for the detector
// is cut short, and ends in its length and hash, which tell it from others.
func AppendName(dst, name []byte) []byte {
	if len(name) <= detector.MaxKeyLen {
		return append(dst, name...)
	}
	return appendCut(dst, name)
}

func appendCut(dst, name []byte) []byte {
	n := cutAt
	for n > cutAt-utf8.UTFMax && !utf8.RuneStart(name[n]) {
		n--
	}
	return fmt.Appendf(append(dst, name[:n]...), "…(%d bytes, %016x)", len(name), hashOf(name))
}

// KeyOf returns the key under which a name is counted.
func KeyOf(db int, name []byte) dbkey.Key {
	if len(name) > detector.MaxKeyLen {
		name = appendCut(nil, name)
	}
	return dbkey.Key{DB: db, Name: string(name)}
}

// IsCut reports whether KeyOf has cut a key's name short.
func IsCut(key dbkey.Key) bool {
	return len(key.Name) > cutAt && cutEnd.MatchString(key.Name[cutAt-utf8.UTFMax:])
}

// Name is a key in a report.
type Name struct {
	Key       string `json:"key"`
	Base64    string `json:"key_base64,omitempty"` // wherever the text alone would not lead back to the key
	DB        int    `json:"db"`
	Truncated bool   `json:"truncated,omitempty"`
}

// NameOf returns a key as people write it under a codec.
func NameOf(key dbkey.Key, codec rules.Codec) Name {
	n := Name{Key: codec.TextOf(key.Name), DB: key.DB, Truncated: IsCut(key)}
	if !utf8.ValidString(key.Name) || codec != rules.Plain {
		n.Base64 = base64.StdEncoding.EncodeToString([]byte(key.Name))
	}
	return n
}
