// Package incident asks a sidecar what an engineer on call would, after real traffic.
package incident

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"heatsink/internal/cli"
	"heatsink/internal/control/insight"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 4) }

const (
	secret  = "s3cret-value"
	bigSize = 2 << 20
)

// pipeline sends n commands, a hundred at a time.
func pipeline(c *redistest.Conn, n int, command func(i int) string) {
	for from := 0; from < n; from += 100 {
		var batch strings.Builder
		size := min(100, n-from)
		for i := range size {
			batch.WriteString(redistest.Encode(strings.Fields(command(from + i))...))
		}
		c.SendRaw(batch.String())
		for range size {
			c.Read()
		}
	}
}

func repeat(c *redistest.Conn, n int, command string) {
	pipeline(c, n, func(int) string { return command })
}

func named(s *rig.Sidecar, name string) *redistest.Conn { return s.Client("CLIENT SETNAME " + name) }

// spike is a hot hash that two clients read, many cold keys of one family, and a big value.
func spike(web, job *redistest.Conn) {
	web.Do("HSET", "cart:7", "item", secret)
	job.Do("SET", "catalog", strings.Repeat(secret, bigSize/len(secret)+1))
	for round := range 10 {
		repeat(web, 375, "HGETALL cart:7")
		repeat(job, 125, "HGET cart:7 item")
		pipeline(job, 1500, func(i int) string { return fmt.Sprintf("GET sku:%d:price", 1500*round+i) })
	}
}

func near(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if !(math.Abs(got-want) <= within) {
		t.Errorf("%s: got %v, want %v within %v", what, got, want, within)
	}
}

func key(s *rig.Sidecar, name string, query ...string) (k insight.KeyReport) {
	s.DecodeAPI("GET /key?name="+url.QueryEscape(name)+"&"+strings.Join(query, "&"), &k)
	return k
}

func families(s *rig.Sidecar, query string) []insight.FamilyReport {
	var reply struct{ Families []insight.FamilyReport }
	s.DecodeAPI("GET /families?"+query, &reply)
	return reply.Families
}

func bigKeys(s *rig.Sidecar, query string) []insight.BigReport {
	var reply struct{ Keys []insight.BigReport }
	s.DecodeAPI("GET /bigkeys?"+query, &reply)
	return reply.Keys
}

func top(t *testing.T, s *rig.Sidecar, flags string) string {
	var out strings.Builder
	p := cli.Process{Stdout: &out, Stderr: &out, Getenv: func(string) string { return "" }}
	rig.Must(t, cli.Run(t.Context(), p, "top", append(strings.Fields(flags), "--admin", s.AdminURL)))
	return strings.Join(strings.Fields(out.String()), " ")
}

func expectSpike(t *testing.T, s *rig.Sidecar, query string) {
	t.Helper()
	k, all, big := key(s, "cart:7", query), families(s, query), bigKeys(s, query)
	if len(k.Clients) != 2 || len(all) < 2 || len(big) != 1 || len(k.Timeline) == 0 {
		t.Fatalf("%s: got %+v\n%+v\n%+v", query, k, all, big)
	}
	rig.Equal(t, fmt.Sprint(k.Commands[0].Name, k.Clients[0].Name, k.Clients[0].User, k.Clients[1].Commands[0].Name), "HGETALLwebdefaultHGET")
	rig.Contains(t, k.Clients[0].Address, "127.0.0.1:")
	near(t, "the main command", k.Commands[0].Share, 0.75, 0.05)
	near(t, "the main client", k.Clients[0].Share, 0.75, 0.05)
	near(t, "the largest reply", float64(k.ReplyBytes.Max), float64(len(rig.Array(rig.Bulk("item"), rig.Bulk(secret)))), 0)
	rig.Equal(t, all[0].Pattern+" "+all[0].Clients[0].Name, "sku:*:price job")
	near(t, "the family", all[0].Share, 0.75, 0.05)
	near(t, "its keys", all[0].Keys, 15_000, 3000)
	rig.Equal(t, big[0].Key+" "+big[0].Command+" "+big[0].Client.Name, "catalog SET job")
	near(t, "the big key", float64(big[0].MaxBytes), bigSize, 100)
}

func TestASpikeIsExplainedAfterARestart(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, r *rig.Redis) {
		dir := t.TempDir()
		s := r.Start(rig.EasilyHot("--state-dir", dir)...)
		spike(named(s, "web"), named(s, "job"))
		expectSpike(t, s, "since=10m")
		s.Stop()

		s = r.Start(rig.EasilyHot("--state-dir", dir)...)
		for _, query := range []string{"since=1h", "since=7d"} {
			expectSpike(t, s, query)
		}
		rig.Equal(t, len(families(s, "since=3h&until=2h")), 0)
		rig.Contains(t, top(t, s, "--since 1h"), "KEPT OFF", "cart:7")
		rig.Contains(t, top(t, s, "--since 1h --key cart:7"), "KEPT OFF HGETALL 7", "web 127.0.0.1:", "HGET 100%")
		rig.Contains(t, top(t, s, "--since 1h --families"), "CLIENT sku:*:price 7")
		rig.Contains(t, top(t, s, "--since 1h --big"), "catalog 0 2.0 MiB SET job")
		rig.Contains(t, top(t, s, "--since 1h --advice"), "catalog: One SET moved 2.0 MiB")

		files, _ := filepath.Glob(filepath.Join(dir, "traffic-v1", "*"))
		rig.Between(t, len(files), 2, 4)
		for _, file := range files {
			stored, err := os.ReadFile(file)
			rig.Must(t, err)
			unzipped, err := gzip.NewReader(bytes.NewReader(stored))
			rig.Must(t, err)
			text, err := io.ReadAll(unzipped)
			rig.Must(t, err)
			rig.Expect(t, "a value in "+file, bytes.Contains(text, []byte(secret)), false)
		}
	})
}

func TestAHotKeyIsStillListedAfterACrash(t *testing.T) {
	t.Parallel()
	r, dir := rig.Single(t), t.TempDir()
	killed := r.Spawn(rig.EasilyHot("--state-dir", dir)...)
	c := killed.Dial()
	killed.Eventually("its traffic to be saved", func() bool {
		repeat(c, 10, "GET k")
		files, _ := filepath.Glob(filepath.Join(dir, "traffic-v1", "*.gz"))
		return len(files) >= 2
	})
	killed.Kill()
	rig.Equal(t, r.Start(rig.EasilyHot("--state-dir", dir)...).Listed("k", "since=1h").Times, 1)
}

func TestWhatAnEarlierReleaseSavedIsNotSaidToHaveSavedNothing(t *testing.T) {
	t.Parallel()
	dir, at := t.TempDir(), time.Now().Add(-time.Hour).Format(time.RFC3339)
	record := fmt.Sprintf(`{"key": "aw==", "db": 0, "first": %q, "last": %q, "times": 1, "peak": {"reads": 900, "writes": 0, "bytes": 0}}`, at, at)
	rig.Must(t, os.WriteFile(filepath.Join(dir, "history.json"), []byte(`{"version": 1, "data": [`+record+`]}`), 0o600))
	if list := rig.Single(t).Start("--state-dir", dir).API("GET /hotkeys?since=24h"); !strings.Contains(list, ":900,") || strings.Contains(list, "kept_off_redis") {
		t.Error(list)
	}
}

func TestADamagedPeriodIsReportedOnceAndTheRestIsRead(t *testing.T) {
	t.Parallel()
	r, dir := rig.Single(t), t.TempDir()
	s := r.Start("--state-dir", dir)
	repeat(s.Client(), 10, "GET k")
	s.Stop()
	rig.Must(t, os.WriteFile(filepath.Join(dir, "traffic-v1", "60-60.cbor.gz"), []byte("damaged"), 0o600))
	for _, errors := range []int{1, 0} {
		s = r.Start("--state-dir", dir)
		rig.Equal(t, s.Stat("state_errors"), errors)
		rig.Equal(t, key(s, "k", "since=1h").Accesses, 10)
		s.Stop()
	}
}

func TestTheFleetAddsUpAndRemembersASidecarThatHasGone(t *testing.T) {
	rig.OnBoth(t, func(t *testing.T, r *rig.Redis) {
		fleet := r.StartMany(3, rig.EasilyHot("--fleet", "shop")...)
		spike(named(fleet[0], "web"), named(fleet[1], "job"))
		asked := fleet[2]
		asked.Eventually("the fleet's sum", func() bool {
			var sum float64
			for _, f := range families(asked, "scope=fleet&since=1h") {
				sum += f.Accesses
			}
			return sum > 19_800
		})
		fleet[:2].Stop()
		for _, query := range []string{"scope=fleet&since=1h", "scope=fleet&since=7d"} {
			expectSpike(t, asked, query)
		}
		rig.Equal(t, len(families(asked, "since=1h")), 0)
		near(t, "what the others kept off Redis", asked.Listed("cart:7", "since=1h").Kept, key(asked, "cart:7", "since=1h&scope=fleet").KeptOffRedis, 0)
		for _, name := range r.Keys("*:traffic:*") {
			rig.Between(t, redistest.Number(t, r.Do("TTL", name)), 24*3600, 7*24*3600+3600)
		}
	})
}
