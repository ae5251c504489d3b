package replay

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"heatsink/internal/cli/analyze/monitor"
	"heatsink/internal/config"
	"heatsink/internal/control/insight"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/testutil/rig"
	"heatsink/localcache"
)

const (
	web    = "10.0.0.1:1000"
	worker = "10.0.0.2:1000"
	// pause is between a client's commands that are not pipelined.
	pause = time.Millisecond
)

// log feeds a Replay in which the second access makes a key hot.
type log struct {
	*Server
	t  *testing.T
	at time.Duration
	db int
}

func newLog(t *testing.T, flags ...string) *log {
	t.Helper()
	cfg, err := config.Load(append([]string{"--threshold", "2"}, flags...), func(string) (string, bool) { return "", false })
	rig.Must(t, err)
	r, err := New(cfg, false)
	rig.Must(t, err)
	t.Cleanup(r.Close)
	return &log{Server: r.NewServer(), t: t, at: 1700000000 * time.Second}
}

// after logs a client's pipeline, so long after the last line.
func (l *log) after(gap time.Duration, client string, commands ...string) {
	l.at += gap
	for _, text := range commands {
		cmd := resp.NewCommand(strings.Fields(text)...)
		l.at += time.Microsecond
		l.Feed(&monitor.Line{At: l.at, DB: l.db, Client: []byte(client), Args: cmd.Args, Argc: cmd.Argc, Size: len(cmd.Raw)})
	}
}

// send logs commands one by one.
func (l *log) send(client string, commands ...string) {
	for _, command := range commands {
		l.after(pause, client, command)
	}
}

// hits returns how many of the commands that web sends next are answered from the cache.
func (l *log) hits(commands ...string) int64 {
	l.dispatch()
	before := l.totals.Cached
	l.send(web, commands...)
	l.dispatch()
	return l.totals.Cached - before
}

func (l *log) heat(read string) {
	l.t.Helper()
	l.send(web, read, read, read)
	rig.Expect(l.t, "hits once it is hot", l.hits(read), 1)
}

// keyA ends the log, and returns the findings for the key a.
func (l *log) keyA() *insight.Key { return l.Finish().Keys[dbkey.Key{Name: "a"}] }

func TestFillsAndReportsOfHitsCountAgainstTheSaving(t *testing.T) {
	l := newLog(t, "--threshold", "3")
	for range 50 {
		l.send(web, "GET a")
	}
	l.after(100*time.Millisecond, web, "PING")
	k := l.keyA()
	// Two reads are cold and one fills. The sidecar adds a PTTL and a TOUCH.
	rig.Equal(t, l.Totals(), Totals{Commands: 51, Cached: 47, Added: 2, Keyless: 1})
	rig.Equal(t, k.Total.Kept, 45)
}

func TestWhatEndsACachedReply(t *testing.T) {
	for name, c := range map[string]struct {
		happens func(l *log)
		hits    int64
	}{
		"nothing":              {func(*log) {}, 1},
		"another key's write":  {func(l *log) { l.send(worker, "SET b 1") }, 1},
		"a write":              {func(l *log) { l.send(worker, "APPEND a 1") }, 0},
		"a script's write":     {func(l *log) { l.send("lua", "set a 1") }, 0},
		"a script's read":      {func(l *log) { l.send("lua", "get a") }, 1},
		"FLUSHALL":             {func(l *log) { l.send(worker, "FLUSHALL") }, 0},
		"max_age":              {func(l *log) { l.at += time.Second }, 0},
		"another database":     {func(l *log) { l.db = 1 }, 0},
		"WATCH":                {func(l *log) { l.send(web, "WATCH b") }, 0},
		"a WATCH that is over": {func(l *log) { l.send(web, "WATCH b", "MULTI", "EXEC") }, 1},
		"another's WATCH":      {func(l *log) { l.send(worker, "WATCH a") }, 1},
		"MULTI":                {func(l *log) { l.send(web, "MULTI") }, 0},
		"CLIENT TRACKING":      {func(l *log) { l.send(web, "CLIENT TRACKING on") }, 0},
		"RESET":                {func(l *log) { l.send(web, "CLIENT TRACKING on", "RESET") }, 1},
	} {
		l := newLog(t)
		l.heat("GET a")
		c.happens(l)
		rig.Expect(t, "hits after "+name, l.hits("GET a"), c.hits)
	}
}

func TestAReplyIsNotKeptPastATTLInTheLog(t *testing.T) {
	for writes, hits := range map[string]int64{
		"SET a 1 PX 100": 0, "PSETEX a 100 1": 0, "SET a 1, PEXPIRE a 100": 0, "SET a 1 PX 100, SET a 2 KEEPTTL": 0,
		"SET a 1 EX 100": 1, "SET a 1 PX 100, SET a 2": 1, "SET a 1 PX 100, PERSIST a": 1,
	} {
		l := newLog(t)
		l.send(worker, strings.Split(writes, ", ")...)
		l.heat("GET a")
		l.at += 200 * time.Millisecond
		rig.Expect(t, "hits after "+writes, l.hits("GET a"), hits)
	}
}

func TestAKeyThatIsWrittenAsOftenAsItIsReadIsLeftAlone(t *testing.T) {
	l := newLog(t)
	for range 400 {
		l.send(web, "GET a", "SET a 1")
	}
	rig.Equal(t, l.keyA().Verdict, localcache.WrittenOften)
	rig.Between(t, int(l.Totals().Kept()), -30, 0)
}

func TestEntriesAreFreedByTheLogsClock(t *testing.T) {
	l := newLog(t, "--max-age", "100ms")
	const fields, readsEach = 3 * leastPruned, 4
	for i := range fields * readsEach {
		l.send(web, fmt.Sprint("HGET a ", i/readsEach))
	}
	rig.Between(t, int(l.cache.Stats().Fills), fields-1, fields)
	rig.Between(t, l.cache.Stats().CacheEntries, 0, 2*leastPruned)
}

func TestRulesApply(t *testing.T) {
	l := newLog(t, rig.Rules(t, "{match: a, invalidate: false}", "{match: b, cache: false}", "{match: c, rate_limit: 5}"))
	l.heat("GET a")
	rig.Expect(t, "hits after a write", l.hits("SET a 1", "GET a"), 1)
	rig.Expect(t, "hits without a cache", l.hits("GET b", "GET b", "GET b", "GET b", "GET c"), 0)
	rig.Expect(t, "commands that are not predicted", l.Totals().Featured, 1)
}

func TestAHitAfterAHandOverCostsABarrier(t *testing.T) {
	l := newLog(t)
	l.heat("GET a")
	before := l.Totals().Added
	rig.Equal(t, l.hits("SET lock 1 NX", "GET a", "GET a"), 2)
	rig.Equal(t, l.Totals().Added-before, 1)
}

func TestMGETNeedsAnEntryForEachKey(t *testing.T) {
	l := newLog(t)
	l.heat("MGET a b")
	rig.Expect(t, "hits in another order", l.hits("MGET b a"), 1)
	rig.Expect(t, "hits after a write", l.hits("SET b 1", "MGET a b"), 0)
}

func TestCommandsMergeOnlyIfTheyMeet(t *testing.T) {
	const clients, waves = 20, 10
	limiter := []string{"MULTI", "INCR n", "EXPIRE n 60", "EXEC"}
	for name, c := range map[string]struct {
		commands    []string
		gap         time.Duration
		rule        string
		least, most int // percent merged
	}{
		"together":           {[]string{"INCR n"}, 5 * time.Microsecond, "", 75, 95},
		"apart":              {[]string{"INCR n"}, 20 * time.Millisecond, "", 0, 0},
		"apart, with linger": {[]string{"INCR n"}, 20 * time.Millisecond, "linger: 90ms", 60, 80},
		"merging off":        {[]string{"INCR n"}, 5 * time.Microsecond, "merge: false", 0, 0},
		"in a pipeline":      {strings.Split(strings.Repeat(",INCRBY n 2", 10)[1:], ","), 20 * time.Millisecond, "", 85, 90},
		"never":              {[]string{"LPUSH n 1"}, 5 * time.Microsecond, "", 0, 0},
		"only by a rule":     {[]string{"ZINCRBY n 1 a"}, 5 * time.Microsecond, "", 0, 0},
		"by that rule":       {[]string{"ZINCRBY n 1 a"}, 5 * time.Microsecond, "merge: approximate", 75, 95},
		"rate limiters":      {limiter, 5 * time.Microsecond, "", 75, 95},
	} {
		l := newLog(t, rig.Rules(t, "{match: n, "+c.rule+"}"))
		for i := range clients * waves {
			l.after(c.gap, fmt.Sprint("10.0.0.1:", 1+i%clients), c.commands...)
		}
		l.Finish()
		if percent := int(100 * l.Totals().Merged / l.Totals().Commands); percent < c.least || percent > c.most {
			t.Errorf("%s: %d%% merged, want %d to %d", name, percent, c.least, c.most)
		}
	}
}

func TestAClientThatWaitsForEachReplyMergesNothing(t *testing.T) {
	l := newLog(t)
	for range 100 {
		l.after(2*pipelineGap, web, "INCR n")
	}
	l.Finish()
	rig.Equal(t, l.Totals().Merged, 0)
}

func TestClientsAreNamedAndScriptsAreNotClients(t *testing.T) {
	l := newLog(t)
	l.send(web, "HELLO 3 AUTH setname secret SETNAME web", "GET a", "GET a", "GET a")
	l.send(worker, "CLIENT SETNAME worker", "GET a")
	l.send("lua", "get a")
	clients := l.keyA().Clients()
	if len(clients) != 2 || clients[0].ClientName != (insight.ClientName{Name: "web", Address: web}) || clients[0].Share != 0.75 || clients[1].Name != "worker" {
		t.Errorf("got %+v", clients)
	}
	rig.Equal(t, [2]int64{l.Totals().Commands, l.Totals().Scripted}, [2]int64{6, 1})
}

func TestOneClientOfASocketDoesNotSpeakForAll(t *testing.T) {
	l := newLog(t)
	l.send("unix:/run/redis.sock", "CLIENT SETNAME web", "CLIENT SETNAME chat", "SUBSCRIBE news", "GET a", "GET a", "GET a")
	rig.Equal(t, l.keyA().Clients()[0].ClientName, insight.ClientName{Address: "/run/redis.sock"})
	rig.Equal(t, l.Totals().Cached, 1)
}

func TestAPipelineSeesItsOwnWrites(t *testing.T) {
	l := newLog(t)
	l.heat("GET a")
	l.heat("GET b")
	before := l.Totals().Cached
	l.after(pause, web, "GET a", "SET a 1", "SET b 1", "GET a", "GET b")
	l.Finish()
	rig.Equal(t, l.Totals().Cached-before, 1)
}

func TestTheLogsClockDecidesWhatIsHot(t *testing.T) {
	l := newLog(t)
	for range 20 {
		l.after(2*time.Second, web, "GET a")
	}
	l.at -= time.Hour
	l.send(web, "PING")
	l.Finish()
	rig.Equal(t, l.Totals(), Totals{Commands: 21, Keyless: 1, ClockSteps: 1})
	_, length := l.Span()
	rig.Equal(t, length.Round(time.Second), 38*time.Second)
}
