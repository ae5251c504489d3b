package topology

import (
	"reflect"
	"strconv"
	"testing"
	"time"
)

func TestSlotHashesTheTagIfThereIsOne(t *testing.T) {
	for key, want := range map[string]int{"": 0, "123456789": 0x31c3, "foo": 12182, "a{foo}b{c}": 12182, "}{foo}": 12182} {
		if got := Slot([]byte(key)); got != want {
			t.Errorf("Slot(%q) = %d, want %d", key, got, want)
		}
	}
	key := []byte("user:{7}:name")
	if n := testing.AllocsPerRun(10, func() { Slot(key) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func threeShards() layout {
	return layout{cluster: true, askedAt: time.Now(), spans: []span{
		{0, 99, "a:1", []string{"r:1"}}, {100, 199, "b:1", nil}, {200, 299, "c:2", nil},
	}}
}

func TestRedirectFindsTheNode(t *testing.T) {
	for reply, want := range map[string]string{
		"-MOVED 5 10.0.0.1:7000":      "10.0.0.1:7000",
		"-ASK 5 redis-2.example:7000": "redis-2.example:7000",
		"-MOVED 5 2001:db8::1:7000":   "[2001:db8::1]:7000",
		"-MOVED 5 [::1]:7000":         "[::1]:7000",
		"-MOVED 5 :7000":              "a:7000",
		"-MOVED 5 ?:2":                "c:2",
		"-MOVED 150 ?:1":              "b:1",
		"-MOVED 5 ?:9":                "a:9",
		"-MOVED 5 ?:1":                "",
		"-MOVED 16384 a:1":            "",
		"-MOVED -1 a:1":               "",
		"-MOVED 5 a:0":                "",
		"-MOVED 5 a":                  "",
		"-MOVED ":                     "",
		"-ERR MOVED 5 a:1":            "",
	} {
		top := New(Config{})
		top.apply(threeShards())
		r, ok := top.Redirect(top.Map().Shard(0).Primary, []byte(reply+"\r\n"))
		if ok != (want != "") || ok && (r.Node.Address != want || r.Ask != (reply[1] == 'A')) {
			t.Errorf("%s: got %+v, %v; want %q", reply, r, ok, want)
		}
	}
}

func TestALayoutReadBeforeAMoveDoesNotUndoIt(t *testing.T) {
	top := New(Config{})
	top.apply(threeShards())
	before, late := top.Map(), threeShards()
	late.askedAt = late.askedAt.Add(-time.Millisecond)
	promoted := before.Shard(5).Replicas[0]

	top.Redirect(before.Shard(5).Primary, []byte("-MOVED 5 r:1\r\n"))
	patched := top.Map()
	top.apply(late)

	if top.Map() != patched || patched.Shard(5).Primary != promoted || len(patched.Shard(6).Replicas) != 0 {
		t.Errorf("slot 5 is at %s", top.Map().Shard(5).Primary.Address)
	}
	if before.Shard(5).Primary.Address != "a:1" || patched.Shard(300) != nil {
		t.Error("the old Map changed, or an unserved slot has a shard")
	}
	expectServing(t, promoted)
}

func TestSlotsRepliesWithoutHosts(t *testing.T) {
	port := int64(7)
	got, err := parseSlots([]any{[]any{int64(0), int64(9),
		[]any{nil, port}, []any{"", port + 1}, []any{"?", port, "id", []any{"ip", "::2"}}, []any{"?", port + 2}, []any{"", int64(0)},
	}}, "own")
	if want := []span{{0, 9, "own:7", []string{"own:8", "[::2]:7", "own:9"}}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, bad := range []any{"OK", []any{nil}, []any{[]any{int64(0), int64(Slots), []any{"a", port}}}} {
		if _, err := parseSlots(bad, "own"); err == nil {
			t.Errorf("%v was accepted", bad)
		}
	}
}

func TestTotalsOutliveTheAddressesTheyCameFrom(t *testing.T) {
	top := New(Config{})
	const n = maxAddresses + 10
	for i := range n {
		top.ledger.open("host:"+strconv.Itoa(i), top.members).Saved.Add(1)
	}
	if saved, _ := top.Totals(); saved != n || len(top.ledger.counts) > maxAddresses {
		t.Errorf("saved %d over %d addresses", saved, len(top.ledger.counts))
	}
}
