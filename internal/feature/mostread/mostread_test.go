package mostread

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"testing"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/feature/topk"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/dbkey"
)

type rig struct {
	*Lists
	t   *testing.T
	set *rules.Set
}

func newRig(t *testing.T, policies ...rules.Policy) *rig {
	r := &rig{t: t}
	r.Lists = New(func() *rules.Set { return r.set })
	r.reload(policies...)
	return r
}

func rule(match string, top int) rules.Policy {
	pattern, _ := rules.NewPattern(match, rules.Policy{}.Codec)
	return rules.Policy{Match: match, Pattern: pattern, Load: &rules.Load{}, Prewarm: &rules.Prewarm{Top: top}}
}

func (r *rig) reload(policies ...rules.Policy) {
	var err error
	if r.set, err = rules.NewSet(rules.Policy{}, policies); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) call(name string) *feature.Call {
	return &feature.Call{Spec: new(command.Spec), Keys: []feature.Key{{Name: []byte(name), Policy: r.set.For([]byte(name))}}}
}

func (r *rig) read(names ...string) {
	for _, name := range names {
		r.Serve(r.call(name))
	}
}

func (r *rig) expect(rule int, want string) {
	r.t.Helper()
	var names []string
	for _, item := range r.Of(r.set.Rule(rule)) {
		names = append(names, item.Name)
	}
	if got := fmt.Sprint(names); got != want {
		r.t.Errorf("rule %d has %s, want %s", rule, got, want)
	}
}

func TestKeysFollowTheRulesThatTheyMatch(t *testing.T) {
	r := newRig(t, rule("a:<id>", 5), rule("b:<id>", 5), rule("c:<id>", 0))
	r.read("a:1", "a:2", "a:2", "b:1", "c:1", "d:1")
	r.expect(0, "[a:2 a:1]")
	r.expect(2, "[]")

	r.reload(rule("c:<id>", 5), rule("b:<id>", 500), rule("a:<other>", 5))
	r.expect(0, "[]")
	r.expect(1, "[b:1]")
	r.expect(2, "[a:2 a:1]")

	r.Forget(r.set.Rule(2), dbkey.Key{Name: "a:2"})
	r.expect(2, "[a:1]")
}

func TestAKeyThatItsRuleDoesNotLoadIsNotCounted(t *testing.T) {
	p := rule("a:<id>", 5)
	p.DB, p.DBGiven = 3, true
	r := newRig(t, p)
	r.read("a:1")
	r.expect(0, "[]")
}

func TestListsAreSavedOnlyAfterAReadAndUntilThatWorks(t *testing.T) {
	r := newRig(t, rule("a:<id>", 5))
	saves := func(err error) bool {
		called, _ := r.Save(func([]topk.Item) error { return err })
		return called
	}
	before := saves(nil)
	r.read("a:1")
	if got := fmt.Sprint(before, saves(errors.New("disk full")), saves(nil), saves(nil)); got != "false true true false" {
		t.Error(got)
	}
}

func TestAReadOfACountedKeyOrUnderAnotherRuleAllocatesNothing(t *testing.T) {
	r := newRig(t, rule("a:<id>", 5), rule("b:<id>", 0))
	counted, other := r.call("a:1"), r.call("b:1")
	if n := testing.AllocsPerRun(100, func() { r.Serve(counted); r.Serve(other) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestMemoryDoesNotGrowWithTheKeysRead(t *testing.T) {
	inUse := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	r, before := newRig(t, rule("a:<id>", 1500)), inUse()
	for id := range 200_000 {
		r.read("a:" + strconv.Itoa(id))
	}
	if grown := inUse() - before; grown > 400<<10 {
		t.Errorf("the list takes %d bytes", grown)
	}
	if n := len(r.Of(r.set.Rule(0))); n < 1500 {
		t.Errorf("it has %d keys", n)
	}
}
