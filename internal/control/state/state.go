// Package state keeps what a sidecar knows across restarts, in files that are
// replaced atomically. They hold key names and addresses, and never values or credentials.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"heatsink/detector"
	"heatsink/internal/control/held"
	"heatsink/internal/control/history"
	"heatsink/internal/control/items"
	"heatsink/internal/redis/topology"
)

// maxFile is above the size of the fullest file. A larger one is not read.
const maxFile = 64 << 20

// A format is a file's name, and the version of what it holds.
type format struct {
	name    string
	version int
}

var (
	keysFile    = format{"hot.json", 1}
	historyFile = format{"history.json", 1}
	itemsFile   = format{"controls.json", 1}
	redisFile   = format{"redis.json", 1}

	mostReadFile = format{"mostread.json", 1}
)

// Keys is what makes a sidecar start warm.
type Keys struct {
	Hot held.List `json:"hot"`

	// These are only read, from a file that was saved before there were Items.
	// Their times are the machine's.
	Pins    held.List     `json:"pins,omitzero"`
	Prewarm held.List     `json:"prewarm,omitzero"`
	Ahead   time.Duration `json:"ahead_ns,omitzero"`
}

// Items is what operators have set.
type Items struct {
	Sets  []items.Set   `json:"sets"`
	Fleet string        `json:"fleet"`    // that the sets were kept with; "" for none
	Ahead time.Duration `json:"ahead_ns"` // of the sets' clock, that the machine's is
	// ObserveOverruled is true if the sidecar had --observe, and the mode was chosen since.
	ObserveOverruled bool `json:"observe_overruled"`
}

// Redis is what a start needs to know while Redis does not answer.
type Redis struct {
	Nodes      map[string][]string `json:"nodes"` // of a cluster, by the seeds that led to them
	NeedsLogin bool                `json:"needs_login"`
}

// Dir is the directory of one sidecar. A save makes it if need be.
type Dir string

// Check makes the directory if need be, and fails if it cannot be written to.
func (d Dir) Check() error {
	if err := d.create(); err != nil {
		return err
	}
	probe, err := renameio.TempFile(string(d), d.path(keysFile))
	if err != nil {
		return err
	}
	return probe.Cleanup()
}

func (d Dir) create() error { return os.MkdirAll(string(d), 0o700) }

func (d Dir) path(f format) string { return filepath.Join(string(d), f.name) }

// Items returns what SaveItems was last given, or nothing and perhaps an error.
func (d Dir) Items() (Items, error) {
	return load(d, itemsFile, func(Items) bool { return true }) // a Set checks itself
}

// SaveItems replaces the file of items.
func (d Dir) SaveItems(saved Items) error { return save(d, itemsFile, saved) }

// SetItemsAside renames a file of items that could not be read, so that a save does not destroy it.
func (d Dir) SetItemsAside() error {
	if err := os.Rename(d.path(itemsFile), d.path(itemsFile)+".ignored"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Redis returns what SaveRedis was last given, or nothing and perhaps an error.
func (d Dir) Redis() (Redis, error) {
	return load(d, redisFile, func(known Redis) bool {
		for _, members := range known.Nodes {
			if len(members) > topology.MaxRemembered {
				return false
			}
		}
		return true
	})
}

// SaveRedis replaces the file about Redis.
func (d Dir) SaveRedis(known Redis) error { return save(d, redisFile, known) }

// Keys returns what SaveKeys was last given, or nothing and perhaps an error.
func (d Dir) Keys() (Keys, error) {
	return load(d, keysFile, func(k Keys) bool {
		return len(k.Pins) <= detector.MaxPins && len(k.Prewarm) <= detector.MaxPushed
	})
}

// SaveKeys replaces the file of keys.
func (d Dir) SaveKeys(keys Keys) error { return save(d, keysFile, keys) }

// History returns what SaveHistory was last given, or nothing and perhaps an error.
func (d Dir) History() ([]history.Record, error) {
	return load(d, historyFile, func(records []history.Record) bool {
		return !slices.ContainsFunc(records, func(r history.Record) bool { return !held.Valid(r.Key()) })
	})
}

// SaveHistory replaces the file of history.
func (d Dir) SaveHistory(records []history.Record) error { return save(d, historyFile, records) }

type file[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

// save returns once the file is on the disk.
func save[T any](d Dir, f format, data T) error {
	text, err := json.Marshal(file[T]{f.version, data})
	if err != nil {
		return err
	}
	return d.write(f.name, text)
}

func (d Dir) write(name string, content []byte) error {
	if err := d.create(); err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(string(d), name), content, 0o600, renameio.WithTempDir(string(d))); err != nil {
		return err
	}
	if dir, err := os.Open(string(d)); err == nil {
		_ = dir.Sync() // keeps the rename through a power cut; not every file system can
		dir.Close()
	}
	return nil
}

func load[T any](d Dir, want format, valid func(T) bool) (none T, err error) {
	path := d.path(want)
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
		return none, nil
	case err == nil && info.Size() > maxFile:
		return none, fmt.Errorf("%s is damaged: it is too large", path)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return none, err
	}
	var f file[T]
	switch err := json.Unmarshal(text, &f); {
	case f.Version != want.version && f.Version != 0:
		return none, fmt.Errorf("%s has format %d, and this heatsink reads format %d", path, f.Version, want.version)
	case err != nil:
		return none, fmt.Errorf("%s is damaged: %w", path, err)
	case f.Version == 0 || !valid(f.Data):
		return none, fmt.Errorf("%s is damaged: it is not what heatsink writes", path)
	}
	return f.Data, nil
}
