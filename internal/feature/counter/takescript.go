package counter

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"heatsink/internal/clock"
	"heatsink/internal/feature"
	"heatsink/internal/redis/dbkey"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/script"
)

// A rule's take_script is replaced only in the cases in which it has been seen to do just what a
// take does. Redis does not give a script's source, so a client's own call is run between two
// readings of the command statistics, in one transaction. Those show every command that it ran.

const (
	// scriptReserve is the last units, which the script always sells itself. It may do more for them.
	scriptReserve = 64
	// maxCases bounds what is known of a script. In further cases it runs as written.
	maxCases = 128
	// maxScripts bounds the scripts that are known. At the limit all are forgotten.
	maxScripts = 256
	// blindTime is how long a script is not observed after Redis has refused the statistics.
	blindTime = 30 * time.Second
)

// outcome is what becomes of a take.
type outcome bool

const granting, refusing outcome = true, false

type scriptCase struct {
	units   int64
	outcome outcome
}

// knownScript is what has been seen of one take_script.
type knownScript struct {
	sent       bool
	conforms   map[scriptCase]bool
	differs    bool // it is never replaced
	blindUntil time.Duration
	notice     string // why it is not replaced, or not always
	warned     map[string]bool
}

type takeScripts struct {
	mu    sync.Mutex
	bySHA map[string]*knownScript
}

func (t *takeScripts) with(sha string, f func(*knownScript)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySHA[sha] == nil {
		if t.bySHA == nil || len(t.bySHA) >= maxScripts {
			t.bySHA = make(map[string]*knownScript)
		}
		t.bySHA[sha] = &knownScript{conforms: make(map[scriptCase]bool), warned: make(map[string]bool)}
	}
	f(t.bySHA[sha])
}

func (t *takeScripts) notice(sha string) (notice string) {
	t.with(sha, func(s *knownScript) { notice = s.notice })
	return notice
}

// tell warns once of each problem of a script. The details may vary.
func (c *Counters) tell(k dbkey.Key, sha, problem, details string) {
	var warned bool
	c.scripts.with(sha, func(s *knownScript) {
		if warned, s.warned[problem] = s.warned[problem], true; !warned {
			s.notice = problem + details
		}
	})
	if !warned {
		c.warn(k, problem+details)
	}
}

const unmatchedScript = "take_script matches no script that has been sent"

// isTakeScript reports whether the command runs the rule's script as a take could.
func (c *Counters) isTakeScript(call *feature.Call, k feature.Key) bool {
	args, named, name := call.Args, k.Policy.TakeScript, call.Spec.Name
	if named == "" || name != "eval" && name != "evalsha" || call.Partial {
		return false
	}
	sha := strings.ToLower(string(args[1]))
	if name == "eval" {
		sha = script.SHA(args[1])
	}
	var sent, differs bool
	c.scripts.with(named, func(s *knownScript) {
		if s.sent = s.sent || sha == named; s.sent && strings.HasPrefix(s.notice, unmatchedScript) {
			s.notice = ""
		}
		sent, differs = s.sent, s.differs
	})
	switch {
	case !sent && shaPattern.MatchString(sha):
		c.tell(k.ID(), named, unmatchedScript, "; a client sends "+sha)
	case sha != named || differs:
	case len(args) != 5 || string(args[2]) != "1":
		c.tell(k.ID(), named, "take_script runs as written", ", since it is called with other than one key and one argument")
	default:
		return true
	}
	return false
}

var shaPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)

// mustLeave is the units that a take leaves, if it is to run in a batch.
func (o *op) mustLeave() int64 {
	if o.Args == nil {
		return 0
	}
	return scriptReserve
}

// mayReplace reports whether a take can stand for a command, given its outcome.
func (c *Counters) mayReplace(o *op, as outcome) (may bool) {
	if o.sha == "" {
		return o.n > 0
	}
	c.scripts.with(o.sha, func(s *knownScript) { may = s.conforms[scriptCase{o.n, as}] })
	return may
}

// mustObserve reports whether a command is likely to show something new of the script.
func (b *selling) mustObserve(o *op) (must bool) {
	if o.sha == "" || b.alone || b.seen && b.missing {
		return false
	}
	left, known := b.left, b.seen
	if !known {
		left, known = b.spread.lastSeen()
	}
	if known && o.n <= left && left-o.n < scriptReserve {
		return false
	}
	likely := scriptCase{o.n, outcome(!known || o.n <= left)}
	b.scripts.with(o.sha, func(s *knownScript) {
		must = !s.differs && !s.conforms[likely] && len(s.conforms) < maxCases && clock.Now() >= s.blindUntil
	})
	return must && b.mayRecord() // or else it would be no transaction
}

// observe runs a script, learns from it, and returns the reply to a GET of its key afterwards.
// It leaves the script unanswered if Redis has refused the observation.
func (b *selling) observe(o *op) (after []byte) {
	get, stats := []string{"GET", b.key.Name}, []string{"INFO", "all"}
	replies, err := b.recording(b.id).Transact(get, stats, o.Args, stats, get)
	switch {
	case err == nil:
		o.Result, after = replies[2], replies[4]
		err = script.RefusalIn(replies[1])
	case !script.Refused(err):
		o.Err = err
		return nil
	case !script.Forbidden(err):
		o.Result = errorReply(err)
	}
	if script.Forbidden(err) {
		b.scripts.with(o.sha, func(s *knownScript) { s.blindUntil = clock.Now() + blindTime })
		b.tell(b.key, o.sha, "take_script runs as written until it has been checked", ", for which a client's user needs INFO, MULTI, EXEC and GET")
	}
	if err != nil || resp.IsError(o.Result) {
		return after
	}
	if before, found, ok := unitsIn(replies[0]); found && ok {
		left, _, _ := unitsIn(after)
		b.learn(o, before, left, commandsBetween(replies[1], replies[3]))
	}
	return after
}

func (b *selling) learn(o *op, before, after int64, ran map[string]int) {
	if ran["eval"]+ran["evalsha"] != 1 { // the statistics are not of this call alone
		return
	}
	delete(ran, "eval")
	delete(ran, "evalsha")
	seen := scriptCase{o.n, before >= o.n}
	problem := differenceFromTake(seen, before-after, string(o.Result), ran)
	b.scripts.with(o.sha, func(s *knownScript) {
		if s.differs = s.differs || problem != ""; s.differs {
			clear(s.conforms)
		} else {
			s.conforms[seen], s.notice = true, ""
		}
	})
	if problem != "" {
		b.tell(b.key, o.sha, "take_script is not a plain take, and runs as written", ": "+problem)
	}
}

// differenceFromTake returns "" for a script that has only checked and subtracted. The statistics
// name no keys, so a second read or write may have been of any.
func differenceFromTake(c scriptCase, fell int64, reply string, ran map[string]int) string {
	wantReply, wantFall, wantWrites := refusedReply, int64(0), 0
	if c.outcome == granting {
		wantReply, wantFall, wantWrites = soldReply, c.units, 1
	} else if ran["get"] == 0 { // it subtracts first, and puts the units back
		wantWrites = 2
	}
	if ran[missedReads] > 0 {
		return "it read another key"
	}
	writes, all := ran["decrby"]+ran["incrby"]+ran["decr"]+ran["incr"], 0
	var names []string
	for _, name := range slices.Sorted(maps.Keys(ran)) {
		all += ran[name]
		names = append(names, fmt.Sprintf("%d %s", ran[name], strings.ToUpper(name)))
	}
	switch {
	case ran["get"] > 1 || writes > wantWrites || all > ran["get"]+writes:
		return "it ran " + strings.Join(names, ", ")
	case fell != wantFall:
		return fmt.Sprintf("it subtracted %d where a take would subtract %d", fell, wantFall)
	case reply != wantReply:
		return "it did not answer " + wantReply[1:2]
	}
	return ""
}

// missedReads stands among the commands for the reads of keys that were missing.
const missedReads = "keyspace_misses"

var callsPattern = regexp.MustCompile(`(?:cmdstat_([^:\s]+):calls=|(` + missedReads + `):)(\d+)`)

// commandsBetween counts the commands that have run between two replies to INFO.
func commandsBetween(before, after []byte) map[string]int {
	ran := make(map[string]int)
	for sign, reply := range map[int][]byte{-1: before, 1: after} {
		for _, match := range callsPattern.FindAllSubmatch(reply, -1) {
			calls, _ := strconv.Atoi(string(match[3]))
			ran[string(match[1])+string(match[2])] += sign * calls
		}
	}
	maps.DeleteFunc(ran, func(name string, calls int) bool { return calls == 0 || name == "info" })
	return ran
}
