package pusher

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"heatsink/internal/control/items"
)

// itemStore is the items.Store of a fleet: fields of its state hash. Each set has
// a field, and another with a revision that changes at every write.
type itemStore struct {
	*store
	log *zap.Logger
}

// itemField holds the set of a kind. The mode is a single item, which format 1 holds
// well. For a list, the field of format 1 is named as the kind, and is only read.
func itemField(kind items.Kind) string {
	if kind == items.Mode {
		return string(kind)
	}
	return string(kind) + ":v2"
}

// revisionFields are those of a kind's set, and of its value in format 1.
func revisionFields(kind items.Kind) []string {
	return []string{itemField(kind) + ":revision", string(kind) + ":revision"}
}

// stampOf joins what the revisionFields hold.
func stampOf(revision, version1 string) string { return revision + "\n" + version1 }

func parseRevision(text string) int64 {
	if n := number(text); n > 0 && n < items.MaxRevision {
		return n
	}
	return 0
}

// Read takes a value that is malformed for an empty one, so the next write mends it.
func (s itemStore) Read(ctx context.Context, kind items.Kind) (items.Stored, error) {
	fields := append(revisionFields(kind), itemField(kind), string(kind))
	reply, err := s.ask(ctx, newCall(s.read, []table{s.state}, fields...), 5)
	if err != nil {
		return items.Stored{}, err
	}
	now, revision, revision1, text, text1 := reply[0], reply[1], reply[2], reply[3], reply[4]
	stored := items.Stored{Set: items.Empty(kind), Version1: items.Empty(kind), Stamp: stampOf(revision, revision1), Now: time.UnixMicro(number(now))}
	if revision1 != "" {
		set, err := items.FromVersion1(kind, []byte(text1), parseRevision(revision1))
		if s.usable(kind, err) {
			stored.Version1 = set
		}
	}
	if kind == items.Mode {
		stored.Set = stored.Version1
	} else if revision != "" {
		var set items.Set
		err := set.UnmarshalJSON([]byte(text))
		if err == nil && set.Kind() != kind {
			err = errors.New("it holds another kind of item")
		}
		if s.usable(kind, err) {
			stored.Set = set
		}
	}
	return stored, nil
}

func (s itemStore) usable(kind items.Kind, err error) bool {
	if err != nil {
		s.malformed.Add(1)
		s.log.Warn("the fleet's setting is malformed, and is ignored", zap.String("setting", string(kind)), zap.Error(err))
	}
	return err == nil
}

// Write implements items.Store.
func (s itemStore) Write(ctx context.Context, set items.Set, read string) (stamp string, err error) {
	kind := set.Kind()
	last, version1, _ := strings.Cut(read, "\n")
	var text []byte
	var revision string // left to Redis's clock, except for the mode
	if kind == items.Mode {
		mode, chosen := set.Mode()
		text, revision = strconv.AppendQuote(nil, mode), strconv.FormatInt(max(chosen, parseRevision(last)+1), 10)
	} else if text, err = set.MarshalJSON(); err != nil {
		return "", err
	}
	c := newCall(s.write, []table{s.state}, s.channel, string(kind), itemField(kind), revisionFields(kind)[0], last, revision, string(text))
	replies, err := s.do(ctx, c)
	if revision = replies[0].String(); err != nil || revision == "" {
		return "", err
	}
	if kind == items.Mode {
		version1 = revision
	}
	return stampOf(revision, version1), nil
}
