//go:build upgrade

package persist

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"heatsink/internal/testutil/origintest"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// released is the commit of the last release.
const released = "37b2071"

func buildRelease(t *testing.T) string {
	dir := t.TempDir()
	build := exec.Command("sh", "-c", `git archive `+released+` | tar -x -C "$0" && cd "$0" && go build -o heatsink .`, dir)
	build.Dir = "../.."
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return filepath.Join(dir, "heatsink")
}

// The rules before the upgrade, after its first step, and after the optional second.
var (
	before = views("every: 200ms") + strings.ReplaceAll(strings.Replace(copied("every: 200ms"), "overwrite: true, ", "", 1), "views", "likes")
	first  = strings.ReplaceAll(views("every: 200ms")+strings.ReplaceAll(copied("every: 200ms"), "views", "likes"), "<id>", "<id:int>")
	second = strings.ReplaceAll(views("every: 200ms")+strings.ReplaceAll(added("every: 200ms"), "views", "likes"), "<id>", "<id:int>")
)

// It follows the changelog, with clients that move to the other sidecar while one is replaced.
func TestTheUpgradeStepsLoseAndDoubleNothing(t *testing.T) {
	binary := buildRelease(t)
	servers.Each(t, func(t *testing.T, db *origintest.Database) {
		w := newWorld(db, rig.Single(t))
		var addrs [2]atomic.Value
		var old [2]*rig.Process
		for i := range old {
			old[i] = rig.SpawnRelease(t, binary, w.Addr, rig.Config(t, w.yaml(before)))
			addrs[i].Store(old[i].Addr)
		}

		var acknowledged, unanswered atomic.Int64
		var stopped atomic.Bool
		var clients sync.WaitGroup
		for i := range 4 {
			clients.Go(func() {
				for n := 0; !stopped.Load(); n++ {
					c, err := redistest.TryDial(t, addrs[(i+n)%2].Load().(string), nil)
					for step := 0; err == nil && step < 50; step++ {
						key := fmt.Sprint([]string{"views:", "likes:"}[step%2], 1+step%5)
						var reply string
						if reply, err = c.TryDo("INCR", key); err == nil && reply[0] == ':' {
							acknowledged.Add(1)
						} else if err != nil {
							unanswered.Add(1)
						}
						time.Sleep(time.Millisecond)
					}
					if c != nil {
						c.Close()
					}
				}
			})
		}
		stop := func() {
			stopped.Store(true)
			clients.Wait()
		}
		defer stop()
		inRows := func() int64 { return int64(redistest.Number(t, db.Text("SELECT SUM(views + likes - 200) FROM posts"))) }
		var most int64
		goOn := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
				n := inRows()
				if n < most {
					t.Fatalf("the rows have fallen from %d to %d", most, n)
				}
				most = n
			}
		}

		var upgraded [2]*rig.Sidecar
		var files [2]string
		for i := range old {
			goOn(2 * time.Second)
			old[i].Signal(syscall.SIGTERM)
			w.await("it has stopped", old[i].Exited)
			flags := w.flags(w.yaml(first))
			upgraded[i], files[i] = w.Start(flags...), flags[1]
			addrs[i].Store(upgraded[i].Addr)
		}
		goOn(10 * time.Second)
		for i, s := range upgraded {
			if err := os.WriteFile(files[i], []byte(w.yaml(second)), 0o600); err != nil {
				t.Fatal(err)
			}
			s.Reload()
			goOn(time.Second)
		}
		stop()
		upgraded[0].Stop()
		upgraded[1].Stop()

		var inRedis int64
		for id := 1; id <= 5; id++ {
			inRedis += int64(redistest.Number(t, w.Ask(fmt.Sprint("GET views:", id))) - 200 + redistest.Number(t, w.Ask(fmt.Sprint("GET likes:", id))))
		}
		t.Logf("%d acknowledged, %d unanswered, %d in Redis, %d in the rows", acknowledged.Load(), unanswered.Load(), inRedis, inRows())
		if n := inRows(); n != inRedis || n < acknowledged.Load() || n > acknowledged.Load()+unanswered.Load() {
			t.Error("they do not agree")
		}
	})
}

// An old and a new sidecar sell and count side by side, until the old one is killed with sub-keys in use.
func TestAnUpgradeInMidSaleOversellsAndLosesNothing(t *testing.T) {
	const rules, units = "\n  - {match: stock, stock: 8}\n  - {match: likes, split: 8}\n", 60_000
	binary := buildRelease(t)
	for _, killAfter := range []int64{units / 10, units / 2, units + 1} {
		w := newWorld(servers.Database(t, origintest.SQLite), rig.Single(t))
		w.Ask(fmt.Sprint("SET stock ", units))
		old := rig.SpawnRelease(t, binary, w.Addr, rig.Config(t, w.yaml(rules)))
		var sold, liked, unanswered atomic.Int64
		var buyers sync.WaitGroup
		buy := func(addr string) {
			for range 8 {
				c := redistest.Dial(t, addr)
				buyers.Go(func() {
					for {
						like, _ := c.TryDo("INCR", "likes")
						if strings.HasPrefix(like, ":") {
							liked.Add(1)
						}
						switch reply, err := c.TryDo("HEATSINK.TAKE", "stock", "1"); {
						case err != nil:
							unanswered.Add(1)
							return
						case reply != ":1\r\n":
							if reply != ":0\r\n" {
								t.Errorf("a take got %q", reply)
							}
							return
						}
						if sold.Add(1) == killAfter {
							old.Kill()
						}
					}
				})
			}
		}
		buy(old.Addr)
		w.await("the old sidecar has buckets", func() bool { return strings.Contains(w.Ask("KEYS heatsink:counter:*"), "stock") })
		s := w.start(rules)
		buy(s.Addr)
		buyers.Wait()

		c, open := s.Dial(), unanswered.Load()
		likes, left := int64(redistest.Number(t, c.Do("GET", "likes"))), int64(redistest.Number(t, c.Do("GET", "stock")))
		gone := sold.Load() + left + int64(s.Stats().Counters.GivenUp)
		t.Logf("%d sold, %d left, %d given up, %d unanswered", sold.Load(), left, s.Stats().Counters.GivenUp, open)
		if left < 0 || gone > units || gone+open < units || likes < liked.Load() || likes > liked.Load()+open {
			t.Errorf("%d of %d units are accounted for, and %d of %d likes", gone, units, likes, liked.Load())
		}
		old.Kill()
		s.Stop()
	}
}
