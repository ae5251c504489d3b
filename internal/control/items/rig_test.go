package items

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

// fleet is a store in memory. Its clock moves a second at each change that a test makes.
type fleet struct {
	t       tester
	now     time.Time
	sets    map[Kind][]byte
	stamps  map[Kind]int
	lists   map[Kind]Set // in format 1
	written int
}

func newFleet(t tester) *fleet {
	f := &fleet{t: t, now: time.Unix(1_900_000_000, 0)}
	f.flush()
	return f
}

func (f *fleet) flush() {
	f.sets, f.stamps, f.lists = map[Kind][]byte{}, map[Kind]int{}, map[Kind]Set{}
}

// A member is a sidecar of a fleet.
type member struct {
	*Replica
	fleet   *fleet
	cutOff  bool
	skew    time.Duration // of its clock, until it has read the fleet's
	between func()        // runs once, after a read
	applied map[Kind]Set
	dropped []dbkey.Key
}

func (f *fleet) join() *member {
	m := &member{fleet: f}
	m.start()
	return m
}

func (m *member) start() {
	m.Replica, m.applied = NewReplica(m), map[Kind]Set{}
	m.Join(m)
	m.AssumeClock(m.fleet.now)
}

func (m *member) Apply(_ context.Context, set Set)  { m.applied[set.kind] = set }
func (m *member) Dropped(_ Kind, names []dbkey.Key) { m.dropped = append(m.dropped, names...) }

func (m *member) Read(_ context.Context, kind Kind) (Stored, error) {
	if m.cutOff {
		return Stored{}, errors.New("cut off")
	}
	f := m.fleet
	m.skew = 0
	stored := Stored{Empty(kind), Empty(kind), strconv.Itoa(f.stamps[kind]), f.now}
	if text := f.sets[kind]; text != nil {
		must(f.t, json.Unmarshal(text, &stored.Set))
	}
	if list, ok := f.lists[kind]; ok {
		stored.Version1 = list
	}
	if between := m.between; between != nil {
		m.between = nil
		between()
	}
	return stored, nil
}

func (m *member) Write(_ context.Context, set Set, read string) (string, error) {
	f := m.fleet
	if read != strconv.Itoa(f.stamps[set.kind]) {
		return "", nil
	}
	f.written++
	f.sets[set.kind], f.stamps[set.kind] = marshal(f.t, set), f.written
	return strconv.Itoa(f.written), nil
}

func marshal(t tester, set Set) []byte {
	text, err := json.Marshal(set)
	must(t, err)
	return text
}

// save returns what a state file would hold.
func (m *member) save() (file [][]byte) {
	for _, kind := range Kinds() {
		file = append(file, marshal(m.fleet.t, m.Set(kind)))
	}
	return file
}

func (m *member) restart(file [][]byte) {
	m.start()
	for _, text := range file {
		var set Set
		must(m.fleet.t, json.Unmarshal(text, &set))
		m.Merge(m.fleet.t.Context(), set)
	}
}

func (m *member) do(kind Kind, edit func(*Draft)) {
	f := m.fleet
	f.t.Helper()
	f.now = f.now.Add(time.Second)
	m.AssumeClock(f.now.Add(m.skew))
	err := m.Change(f.t.Context(), kind, func(d *Draft) error {
		edit(d)
		return nil
	})
	expect(f.t, "the change is unshared", errors.Is(err, ErrUnshared), m.cutOff)
}

func (m *member) pin(names ...string) {
	m.do(Pins, func(d *Draft) {
		for _, name := range names {
			d.Hold(dbkey.Key{Name: name}, 0)
		}
	})
}

func (m *member) unpin(names ...string) {
	m.do(Pins, func(d *Draft) {
		for _, name := range names {
			d.Release(dbkey.Key{Name: name})
		}
	})
}

// override sets a list such as "a b=5", in which a number is a threshold.
func (m *member) override(list string) {
	var overrides []rules.Override
	for word := range strings.FieldsSeq(list) {
		match, digits, _ := strings.Cut(word, "=")
		threshold, _ := strconv.Atoi(digits) // 0 for none
		overrides = append(overrides, rules.Override{Match: match, Threshold: threshold})
	}
	m.do(Overrides, func(d *Draft) { expect(m.fleet.t, "they are set", d.SetOverrides(overrides, anyList), true) })
}

func anyList([]rules.Override) bool { return true }

func (m *member) overrides() string {
	var words []string
	for _, o := range m.applied[Overrides].Overrides() {
		words = append(words, strings.TrimSuffix(o.Match+"="+strconv.Itoa(o.Threshold), "=0"))
	}
	return strings.Join(words, " ")
}

func (m *member) pins() string {
	var names []string
	for key := range maps.Keys(m.applied[Pins].Keys(m.fleet.now)) {
		names = append(names, key.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (m *member) mode() string {
	mode, _ := m.applied[Mode].Mode()
	return mode
}

func (m *member) sync() {
	m.AssumeClock(m.fleet.now.Add(m.skew))
	for _, kind := range Kinds() {
		_, err := m.Sync(m.fleet.t.Context(), kind, "")
		expect(m.fleet.t, "the sync fails", err != nil, m.cutOff)
	}
}

// settle puts every member in touch, and checks that two rounds leave nothing to write.
func (f *fleet) settle(members ...*member) {
	f.t.Helper()
	var written int
	for range 3 {
		written = f.written
		for _, m := range members {
			m.cutOff = false
			m.sync()
		}
	}
	expect(f.t, "writes in the third round", f.written-written, 0)
}

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func expect[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}
