package insight

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"heatsink/detector"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/dbkey"
	"heatsink/localcache"
)

// epoch is the start of an hour.
const epoch = 1_900_000_800

func recorder(t testing.TB, policies ...rules.Policy) *Recorder {
	set, err := rules.NewSet(rules.Policy{}, policies)
	if err != nil {
		t.Fatal(err)
	}
	return NewRecorder(epoch, func() *rules.Set { return set }, func([]byte) localcache.Verdict { return localcache.WrittenOften })
}

func get(r *Recorder, key, client string) {
	r.Record(&Command{Name: "get", Client: Client{Name: client}, Weight: 1, Keys: []Access{{Key: []byte(key), Reply: 10}}})
}

func near(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if !(math.Abs(got-want) <= within) {
		t.Errorf("%s: got %v, want %v within %v", what, got, want, within)
	}
}

// The commands come in a fixed cycle that a fixed stride would fall in step with.
func TestASampleGivesTheSharesOfHeavyTraffic(t *testing.T) {
	r, f := recorder(t), Findings{Since: epoch, Until: epoch + 3}
	sampler, name := Sampler{oneIn: &r.pace.oneIn}, []byte(nil)
	for second := range int64(3) {
		samples := 0
		for i := range 1 << 18 {
			c, a := Command{Name: "hgetall", Client: Client{Name: "web"}}, Access{Key: append(name[:0], "cart"...), Reply: 100, Spared: true}
			switch {
			case second == 2 && i == 1<<17:
				c.Name, a = "get", Access{Key: []byte("catalog"), Reply: 2 << 20}
			case i%8 < 4:
				c.Name, a = "get", Access{Key: strconv.AppendInt(append(name[:0], "sku:"...), second<<18+int64(i), 10)}
				r.Notice(a.Key)
			case i%8 == 7:
				c.Name, c.Client.Name, a.Spared = "hget", "job", false
			}
			if name, c.Weight = a.Key, sampler.Weight(a.Reply); c.Weight > 0 {
				c.Keys, samples = []Access{a}, samples+1
				r.Record(&c)
			}
		}
		if most := []int{4 * samplesPerSecond, samplesPerSecond + burstStep}[min(second, 1)]; samples > most {
			t.Errorf("second %d had %d samples", second, samples)
		}
		at, s := r.Take(epoch+second+1, 0, 0)
		f.Add(Recent().PeriodAt(at), s)
	}
	cart := f.Report(&f.Keys[dbkey.Key{Name: "cart"}].Usage)
	near(t, "the key's share", cart.Share, 0.5, 0.02)
	near(t, "its peak", cart.PeakOpsPerSec, 1<<17, 1<<13)
	near(t, "kept", cart.KeptOffRedis, 0.75, 0.02)
	near(t, cart.Commands[0].Name, cart.Commands[0].Share, 0.75, 0.02)
	near(t, cart.Clients[1].Name, cart.Clients[1].Share, 0.25, 0.02)
	for _, family := range f.FamilyReports(10) {
		want := map[string]float64{"sku:*": 3 << 17, "cart": 1, "catalog": 1}[family.Pattern]
		near(t, "the keys of "+family.Pattern, family.Keys, want, want/5)
	}
	if big := f.BigReports(10, rules.Plain); len(big) != 1 || big[0].Key != "catalog" || big[0].MaxBytes != 2<<20 || len(f.Keys) != 2 {
		t.Errorf("big keys %+v, among %d keys", big, len(f.Keys))
	}
}

func TestTheSidecarsOwnCommandsAreTakenFromWhatWasKept(t *testing.T) {
	r := recorder(t)
	for i := range 100 {
		name := []string{"get", "get", "get", "set"}[i%4]
		r.Record(&Command{Name: name, DB: 2, Weight: 1, Keys: []Access{{Key: []byte("k"), Spared: name == "get"}}})
	}
	r.Charge(2, []byte("k"), 25)
	_, s := r.Take(epoch+1, 0, 0)
	k := s.Keys[dbkey.Key{DB: 2, Name: "k"}]
	if got := fmt.Sprint(k.Total.KeptShare(), k.Commands(), k.Verdict); got != fmt.Sprint(0.5, " [{GET 0.75 0.6667} {SET 0.25 0}] ", localcache.WrittenOften) {
		t.Error(got)
	}
}

func TestAPoolIsOneClientAndACrowdLeavesTheCommandsExact(t *testing.T) {
	r := recorder(t)
	send := func(command string, client Client) {
		r.Record(&Command{Name: command, Client: client, Weight: 1, Keys: []Access{{Key: []byte("k")}}})
	}
	for i := range 1000 {
		send("set", NewClient("", fmt.Sprintf("10.0.%d.%d:1", i/250, i%250), "default"))
		if i >= 500 { // they come late
			send("get", NewClient("web", fmt.Sprintf("[::1]:%d", 1000+i), "app"))
			send("get", NewClient("job", "[::1]:7", "app"))
		}
	}
	_, s := r.Take(epoch+1, 0, 0)
	k := s.Keys[dbkey.Key{Name: "k"}]
	if got := fmt.Sprint(k.Commands(), k.Clients()[:2]); got != "[{GET 0.5 0} {SET 0.5 0}] [{{job [::1]:7 app} 0.25 [{GET 1 0}]} {{web ::1 app} 0.25 [{GET 1 0}]}]" || len(k.Uses) > maxUses {
		t.Errorf("%s, in %d uses", got, len(k.Uses))
	}
}

func TestAFamilyIsItsRuleOrItsText(t *testing.T) {
	r := recorder(t, rules.Policy{Match: "views:<id:int>"}, rules.Policy{Match: "*"})
	get(r, "views:7", "")
	get(r, rules.Java.Key("views:8"), "")
	_, s := r.Take(epoch+1, 0, 0)
	if byRule, java := s.Families["views:<id:int>"], s.Families["views:*"]; len(s.Families) != 2 || !byRule.ByRule || byRule.Java || !java.Java {
		t.Errorf("got %v", s.Families)
	}
}

func TestLongNamesAreCutShortAndToldApart(t *testing.T) {
	r, start := recorder(t), strings.Repeat("é", 1000)
	for range 3 {
		get(r, "x"+start+"a", "")
		get(r, "x"+start+"b", "")
	}
	_, s := r.Take(epoch+1, 0, 0)
	for key, k := range s.Keys {
		if name := NameOf(key, rules.Plain); !name.Truncated || name.Base64 != "" || len(key.Name) > detector.MaxKeyLen || KeyOf(0, []byte(key.Name)) != key || k.Total.Accesses != 3 {
			t.Errorf("got %+v with %v", name, k.Total)
		}
	}
	if len(s.Keys) != 2 || IsCut(dbkey.Key{Name: start[:1000]}) {
		t.Errorf("%d keys", len(s.Keys))
	}
}

func TestASecondIsBoundedAndKeepsTheLargestKeys(t *testing.T) {
	r := recorder(t)
	for i := range 3 * maxKeys {
		for range 2 {
			r.Record(&Command{Name: "get", Weight: 1, Keys: []Access{{Key: []byte(word(i) + ":7"), Reply: BigBytes + i*7%(3*maxKeys)}}})
		}
	}
	_, s := r.Take(epoch+1, 0, 0)
	f := Findings{Summary: *s}
	if len(s.Keys) > maxKeys || len(s.Families) > maxFamilies || len(s.Big) > maxBig || s.All.Total.Accesses != 6*maxKeys {
		t.Errorf("%d keys, %d families, %d big, %v", len(s.Keys), len(s.Families), len(s.Big), s.All.Total)
	}
	for i, big := range f.BigReports(maxBig/2, rules.Plain) {
		near(t, "a big key", float64(big.MaxBytes), float64(BigBytes+3*maxKeys-1-i), 0)
	}
}

func TestDistinctKeysAddUpWithoutCountingAnyTwice(t *testing.T) {
	count := func(from, to int) (d Distinct) {
		for i := from; i < to; i++ {
			d.insert(uint32(hashOf([]byte(strconv.Itoa(i))) >> 32))
		}
		return d
	}
	for _, n := range []int{2, 60, 10_000} {
		sum := count(0, n)
		sum.add(count(n/2, 2*n))
		near(t, "the union", sum.Count(), float64(2*n), float64(n/1000*400))
	}
}
