package topk

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const halfLife = 16 * time.Minute

type key struct {
	group int
	name  string
}

// skewed draws a rank below n, with the chances of Zipf's law for an exponent of about 1.
func skewed(random *rand.Rand, n int) int { return int(math.Pow(float64(n+1), random.Float64())) - 1 }

func weightsOf(items []Item) map[key]float64 {
	weights := make(map[key]float64)
	for _, item := range items {
		weights[key{item.Group, item.Name}] = item.Weight
	}
	return weights
}

// The bounds hold whatever the hash's seed is, so only the stream needs a fixed one.
func TestWeightsKeepToTheirBoundsAgainstExactSums(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 1))
		c, names, now := New(1+random.IntN(400), halfLife), 10+random.IntN(20_000), time.Duration(0)
		exact, shift := make(map[key]float64), 0
		for range 10_000 {
			if random.IntN(1000) == 0 { // time passes, and other names become popular
				minutes := random.IntN(20)
				now, shift = now+time.Duration(minutes)*time.Minute, shift+random.IntN(50)
				for k := range exact {
					exact[k] *= math.Pow(0.5, float64(minutes)/halfLife.Minutes())
				}
			}
			k, weight := key{random.IntN(2), strconv.Itoa(shift + skewed(random, names))}, float64(1+random.Uint64N(1+seed%3*50))
			c.Add(k.group, []byte(k.name), weight, now)
			exact[k] += weight
		}

		top := c.Top(now)
		got := weightsOf(top)
		if len(got) != len(top) || !slices.IsSortedFunc(top, func(a, b Item) int { return cmp.Compare(b.Weight, a.Weight) }) {
			t.Fatalf("seed %d: the list has a name twice, or is out of order", seed)
		}
		given := make(map[*bucket]float64)
		for k, weight := range exact {
			b, _ := c.find(k.group, []byte(k.name))
			given[b] += weight
		}
		const rounding = 1e-6
		for k, want := range exact {
			b, _ := c.find(k.group, []byte(k.name))
			weight, listed := got[k]
			if !listed {
				weight = slices.Min(b.listed.weights[:])
			}
			if listed && weight > want+rounding || weight < want-given[b]/(ways+1)-rounding {
				t.Fatalf("seed %d: %v (listed: %t) has %v for %v, in a bucket of %v", seed, k, listed, weight, want, given[b])
			}
		}
	}
}

func TestTheListCoversNearlyAsMuchAsTheExactOne(t *testing.T) {
	const size = 1000
	random, c, exact := rand.New(rand.NewPCG(1, 2)), New(size, halfLife), make(map[string]int)
	for range 300_000 {
		name := strconv.Itoa(skewed(random, 1_000_000))
		c.Add(0, []byte(name), 1, 0)
		exact[name]++
	}
	counts, got, best := slices.Sorted(maps.Values(exact)), 0, 0
	for i, item := range c.Top(0)[:size] {
		got, best = got+exact[item.Name], best+counts[len(counts)-1-i]
	}
	if t.Logf("%d of %d", got, best); got < best*98/100 {
		t.Error("that is under 98%")
	}
}

func TestAScanPushesOutNothingHeavierAndTakesNoMoreRoom(t *testing.T) {
	c := New(1000, halfLife)
	for i := range 200 {
		c.Add(0, fmt.Append(nil, "kept", i), 2, 0)
	}
	for i := range 200_000 {
		c.Add(0, strconv.AppendInt(nil, int64(i), 10), 1, time.Duration(i)*time.Millisecond)
	}
	top := c.Top(200 * time.Second)
	if len(top) != 2000 {
		t.Errorf("%d names are held", len(top))
	}
	for _, item := range top[:200] {
		if !strings.HasPrefix(item.Name, "kept") {
			t.Fatalf("%v is among the heaviest", item)
		}
	}
}

func TestANewNameGetsIntoAFullListDuringAScan(t *testing.T) {
	c := New(1, halfLife)
	for i := range 2000 {
		c.Add(0, fmt.Append(nil, "old", i), 100, 0)
	}
	for i := range 100_000 {
		if c.Add(0, strconv.AppendInt(nil, int64(i), 10), 1, 0); i%50 == 0 {
			c.Add(0, []byte("new"), 1, 0)
		}
	}
	if first := c.Top(0)[0]; first.Name != "new" {
		t.Errorf("the heaviest is %v", first)
	}
}

func TestWeightsHalveAndNamesCanBeForgotten(t *testing.T) {
	c := New(10, halfLife)
	c.Add(0, []byte("a"), 12, 0)
	c.Add(1, []byte("a"), 4, 2*halfLife)
	c.Add(1, []byte("a"), 1, 2*halfLife-time.Second) // out of order
	c.Add(0, nil, 1, 2*halfLife)
	c.Add(0, []byte("gone"), 9, 0)
	c.Forget(0, []byte("gone"))
	c.Add(0, make([]byte, MaxNameLen+1), 9, 0)
	c.Add(0, []byte("a"), -1, 0)
	c.Add(0, []byte("a"), math.NaN(), 0)
	if got, want := c.Top(2*halfLife), []Item{{1, "a", 5}, {0, "a", 3}, {0, "", 1}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestASizePastTheLimitGetsTheLimit(t *testing.T) {
	if places := len(New(math.MaxInt, halfLife).buckets) * ways; places != room*MaxSize {
		t.Errorf("%d places", places)
	}
}

func TestConcurrentCallersLoseNothing(t *testing.T) {
	c := New(10, halfLife)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for i := range 1000 {
				if c.Add(i%2, []byte("a"), 1, 0); i%100 == 0 {
					c.Top(0)
				}
			}
		})
	}
	callers.Wait()
	if got := weightsOf(c.Top(0)); !maps.Equal(got, map[key]float64{{0, "a"}: 2000, {1, "a"}: 2000}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyListingANameAllocates(t *testing.T) {
	c := New(1, halfLife)
	for i := range 5000 {
		c.Add(0, strconv.AppendInt(nil, int64(i), 10), 1000, 0)
	}
	listed, light := []byte(c.Top(0)[0].Name), []byte("never listed")
	if n := testing.AllocsPerRun(100, func() { c.Add(0, listed, 1, 0); c.Add(0, light, 1e-3, 0) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAdd(b *testing.B) {
	for _, distinct := range []int{1000, 1_000_000} {
		b.Run(strconv.Itoa(distinct), func(b *testing.B) {
			random, c, names := rand.New(rand.NewPCG(1, 2)), New(1500, halfLife), make([][]byte, 1<<16)
			for i := range names {
				names[i] = fmt.Append(nil, "product:", skewed(random, distinct))
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				c.Add(0, names[i%len(names)], 1, time.Duration(i))
			}
		})
	}
}
