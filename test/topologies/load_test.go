package topologies_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

const (
	loadClients = 6
	pageValue   = "page"
)

// tolerance is what a load may see without failing the test.
type tolerance uint8

const (
	// flawless is no error, no disconnection and no lost write.
	flawless tolerance = iota
	// crash allows CLUSTERDOWN, disconnection, and the loss of writes that the
	// primary had not replicated. It allows no redirect, hang or doubled write.
	crash
)

// load is several clients that pipeline commands on hot keys of two slots, and
// check each reply. They share a counter and a page that nobody writes. Each has
// a register that it sets and reads, and a log to which it appends rising numbers.
type load struct {
	*router
	tolerance     tolerance
	counter, page string
	workers       []*worker

	stopped atomic.Bool
	running sync.WaitGroup
	replies atomic.Int64
}

type worker struct {
	*load
	register, log string
	cycles        atomic.Int64 // of all the pipelines, without an error

	// Its goroutine only, until the load has stopped.
	conn              *redistest.Conn
	serial            int   // the last number given to a SET or RPUSH
	value             int   // of the register
	logged            int   // entries acknowledged
	floor             int   // the highest count seen
	counts            []int // the replies to INCR
	unknown           int   // INCRs that were never answered
	refusals, hangUps int
}

// step is a command, and the check of a reply that is not an error.
type step struct {
	command string
	check   func(reply string) bool
}

func (r *router) startLoad(tagA, tagB string, tolerance tolerance) *load {
	r.T.Helper()
	l := &load{router: r, tolerance: tolerance, counter: tagA + "counter", page: tagB + "page"}
	c := r.Client("SET "+l.counter+" 0", "SET "+l.page+" "+pageValue)
	for i := range loadClients {
		w := &worker{load: l, register: fmt.Sprint(tagB, "register", i), log: fmt.Sprint(tagA, "log", i)}
		c.Run("SET " + w.register + " 0")
		l.workers = append(l.workers, w)
	}
	r.T.Cleanup(l.stop)
	for _, w := range l.workers {
		l.running.Go(w.work)
	}
	l.advance()
	return l
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.running.Wait()
}

// advance returns when each client has been through all its pipelines, from the
// start and without an error.
func (l *load) advance() {
	l.T.Helper()
	for _, w := range l.workers {
		goal := w.cycles.Load() + 2
		l.Eventually("the load to advance", func() bool { return w.cycles.Load() >= goal || l.T.Failed() })
	}
	if l.T.Failed() {
		l.T.FailNow()
	}
}

// awaitHitsAndMerges waits until the sidecar has done more of both.
func (l *load) awaitHitsAndMerges() {
	l.T.Helper()
	before := l.Stats()
	l.Eventually("hits", func() bool { return l.Traffic().CommandsCache > before.CommandsCache })
	l.Eventually("merging", func() bool { return l.Stats().MergeSaved > before.MergeSaved })
}

func (w *worker) work() {
	defer w.hangUp()
	for !w.stopped.Load() {
		clean := true
		for _, steps := range []func() []step{w.mixed, w.increments, w.reads, w.reads, w.reads, w.increments} {
			refusals := w.refusals
			err := w.exchange(steps())
			if err != nil && (w.tolerance == flawless || errors.Is(err, errWrong) || errors.Is(err, os.ErrDeadlineExceeded)) {
				w.T.Error(err)
				return
			}
			if err != nil {
				w.hangUps++
				w.hangUp()
			}
			clean = clean && err == nil && w.refusals == refusals
		}
		if clean {
			w.cycles.Add(1)
		} else {
			time.Sleep(10 * time.Millisecond) // leaves the cores to the election
		}
	}
}

func (w *worker) hangUp() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}

var (
	errWrong      = errors.New("wrong reply")
	errTurnedAway = errors.New("turned away")
)

func (w *worker) exchange(steps []step) (err error) {
	if w.conn == nil {
		if w.conn, err = redistest.TryDial(w.T, w.Addr, nil); err != nil {
			return err
		}
	}
	var commands []string
	for _, s := range steps {
		commands = append(commands, s.command)
	}
	err = w.conn.TrySendRaw(redistest.Pipeline(commands...))
	for i, s := range steps {
		var reply string
		if err == nil {
			reply, err = w.conn.TryRead()
		}
		switch {
		case strings.HasPrefix(reply, "-ERR heatsink cannot reach Redis"):
			return errTurnedAway // on connecting, so none of the commands was read
		case err != nil:
			if strings.HasPrefix(s.command, "INCR") {
				w.unknown++
			}
		case w.tolerance == crash && strings.HasPrefix(reply, "-CLUSTERDOWN"):
			w.refusals++
		case reply[0] == '-' || !s.check(reply) && w.tolerance == flawless:
			return fmt.Errorf("%w %q to command %d of %q", errWrong, reply, i+1, commands)
		default:
			w.replies.Add(1)
		}
	}
	return err
}

func (w *worker) mixed() []step {
	return []step{
		w.incr(), w.get(), w.set(), w.get(), w.push(), w.getCounter(), w.getPage(),
		w.set(), w.push(), w.incr(), w.set(), w.get(), w.getCounter(), w.incr(),
	}
}

func (w *worker) increments() []step { return slices.Repeat([]step{w.incr()}, 10) }

func (w *worker) reads() []step { return []step{w.getPage(), w.get(), w.getCounter(), w.get()} }

func (w *worker) incr() step {
	return step{"INCR " + w.counter, func(reply string) bool {
		n, err := redistest.ParseNumber(reply)
		rose := err == nil && n > w.floor
		w.floor, w.counts = n, append(w.counts, n)
		return rose
	}}
}

func (w *worker) getCounter() step {
	return step{"GET " + w.counter, func(reply string) bool {
		n, err := redistest.ParseNumber(reply)
		held := err == nil && n >= w.floor
		w.floor = n
		return held
	}}
}

func (w *worker) getPage() step {
	return step{"GET " + w.page, func(reply string) bool { return reply == rig.Bulk(pageValue) }}
}

func (w *worker) set() step {
	w.serial++
	value := w.serial
	return step{fmt.Sprint("SET ", w.register, " ", value), func(reply string) bool {
		w.value = value
		return reply == rig.OK
	}}
}

func (w *worker) get() step {
	return step{"GET " + w.register, func(reply string) bool { return reply == rig.Bulk(strconv.Itoa(w.value)) }}
}

func (w *worker) push() step {
	w.serial++
	return step{fmt.Sprint("RPUSH ", w.log, " ", w.serial), func(reply string) bool {
		w.logged++
		return reply == rig.Integer(w.logged)
	}}
}

// finish stops the load, and compares what the clients were told with what the
// primary of the first tag holds.
func (l *load) finish(primary *redistest.Server) {
	l.T.Helper()
	l.stop()
	var counts []int
	var unknown, refusals, hangUps int
	for _, w := range l.workers {
		counts = append(counts, w.counts...)
		unknown, refusals, hangUps = unknown+w.unknown, refusals+w.refusals, hangUps+w.hangUps
		w.checkLog(primary)
	}
	total, err := redistest.ParseNumber(primary.Must("GET", l.counter))
	if err != nil {
		l.T.Fatal(err)
	}
	l.T.Logf("%d replies, %d redirects followed, %d refusals, %d disconnections; the counter is %d after %d INCRs and %d unanswered",
		l.replies.Load(), l.Traffic().Redirects, refusals, hangUps, total, len(counts), unknown)
	if total > len(counts)+unknown {
		l.T.Error("an INCR was applied twice")
	}
	if l.tolerance == crash {
		return
	}
	if total != len(counts) {
		l.T.Error("an INCR was lost")
	}
	slices.Sort(counts)
	for i, n := range counts {
		if n != i+1 {
			l.T.Fatalf("the replies to INCR have %d in the place of %d", n, i+1)
		}
	}
}

func (w *worker) checkLog(primary *redistest.Server) {
	w.T.Helper()
	lines := strings.Fields(primary.Must("LRANGE", w.log, "0", "-1"))
	entries, last := 0, 0
	for i := 2; i < len(lines); i += 2 { // past the array's header and each string's
		n, err := strconv.Atoi(lines[i])
		if err != nil || n <= last {
			w.T.Fatalf("%s has %s after %d", w.log, lines[i], last)
		}
		entries, last = entries+1, n
	}
	if w.tolerance == flawless && entries != w.logged {
		w.T.Errorf("%s has %d entries, want %d", w.log, entries, w.logged)
	}
}
