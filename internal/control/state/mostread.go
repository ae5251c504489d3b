package state

import (
	"encoding/base64"
	"math"
	"slices"

	"heatsink/internal/control/held"
	"heatsink/internal/feature/topk"
	"heatsink/internal/redis/dbkey"
)

// maxReadKeyJSON is more than a readKey takes in a file, apart from its name.
const maxReadKeyJSON = 64

type readKey struct {
	Name  []byte  `json:"key"`
	DB    int     `json:"db,omitempty"`
	Reads float64 `json:"reads"`
}

// MostRead returns what SaveMostRead was last given, or nothing and perhaps an error.
func (d Dir) MostRead() ([]topk.Item, error) {
	saved, err := load(d, mostReadFile, func(keys []readKey) bool {
		return !slices.ContainsFunc(keys, func(k readKey) bool {
			return !held.Valid(dbkey.Key{DB: k.DB, Name: string(k.Name)}) || k.Reads > math.MaxInt64
		})
	})
	var keys []topk.Item
	for _, k := range saved {
		keys = append(keys, topk.Item{Group: k.DB, Name: string(k.Name), Weight: k.Reads})
	}
	return keys, err
}

// SaveMostRead replaces the file of the most read keys, whose groups are their
// databases. It leaves out the last ones if the file would be too large to read.
func (d Dir) SaveMostRead(keys []topk.Item) error {
	saved, room := []readKey{}, maxFile/2
	for _, k := range keys {
		if room -= base64.StdEncoding.EncodedLen(len(k.Name)) + maxReadKeyJSON; room < 0 {
			break
		}
		// A client can queue a SELECT of any number, and one such key would spoil the file.
		if held.Valid(dbkey.Key{DB: k.Group, Name: k.Name}) {
			saved = append(saved, readKey{[]byte(k.Name), k.Group, k.Weight})
		}
	}
	return save(d, mostReadFile, saved)
}
