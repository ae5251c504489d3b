package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"
)

const reliefMethod = `The share of the clients' commands that Redis still runs, the sidecar's own included, from Redis's counters. There are
50 clients and no pipeline unless the row says otherwise. The last columns repeat the work with other numbers of clients,
for one round each. Every row has a sidecar of its own, with default settings but for the rule that it names.`

// otherCrowds are the numbers of clients at which a workload must cost Redis no more than mostReached.
var otherCrowds = [...]int{1, 2, 4, 10, 500}

const mostReached = 1.02

// A relief is a workload on keys that are hot and written, and the share of it that may reach Redis.
type relief struct {
	workload
	rule    string
	lookups int // if not 0, the keys that a command reads, and the share is of those
	most    float64
}

func reliefs() []relief {
	session := always("GET session", "EXPIRE session 1800")
	limiter := always("MULTI", "INCR requests", "EXPIRE requests 60", "EXEC")
	return []relief{
		{workload: workload{name: "GET of 20 keys, 1% SET", script: hotMix(1), keys: 20}, most: 0.04},
		{workload: workload{name: "GET of 20 keys, 5% SET", script: hotMix(5), keys: 20}, most: 0.20},
		{workload: workload{name: "GET of 20 keys, 20% SET", script: hotMix(20), keys: 20}, most: 0.60},
		{workload: workload{name: "GET of 20 keys, 50% SET", script: hotMix(50), keys: 20}},
		{workload: workload{name: "Zipf 1.2, 5% writes, -P 16", script: zipfMix, keys: coldKeys, pipeline: 16}, most: 0.40},
		{workload: workload{name: "ZREVRANGE, 10% ZINCRBY", script: leaderboard}, most: 0.30},
		{workload: workload{name: "GET and EXPIRE of one session", script: session}, most: 0.15},
		{workload: workload{name: "GET and EXPIRE of one session, -P 2", script: session, pipeline: 2}, most: 0.15},
		{workload: workload{name: "MULTI, INCR, EXPIRE, EXEC", script: limiter}, most: 0.25},
		{workload: workload{name: "MULTI, INCR, EXPIRE, EXEC, -P 4", script: limiter, pipeline: 4}, most: 0.25},
		{workload: workload{name: "MGET, 8 of 10 keys hot", script: mostlyHot, keys: coldKeys}},
		{workload: workload{name: "MGET, 8 of 10 keys hot, as key look-ups", script: mostlyHot, keys: coldKeys}, lookups: 10, most: 0.25},
		{workload: workload{name: "ZSCORE of any member", script: anyMember}},
		{workload: workload{name: "PFADD", script: visitors}, rule: "merge: approximate", most: 0.15},
		{workload: workload{name: "500 INCRs a second", script: always("INCR counter"), perSecond: 500}, rule: "linger: 20ms", most: 0.20},
	}
}

func reliefSection() section {
	headings := []string{"Work", "Rule", "Reached Redis:", "Target", "Commands a second:"}
	for _, clients := range otherCrowds {
		headings = append(headings, fmt.Sprintf("With %d:", clients))
	}
	t := newTable(append(headings, "Target")...)
	s := section{name: "Relief", method: reliefMethod, tables: []*table{t}}
	for _, w := range reliefs() {
		s.rows = append(s.rows, row{w.name, func(r *rig) error { return w.measure(r, t) }})
	}
	return s
}

func (w relief) measure(r *rig, out *table) error {
	if err := seed(r.control, w.keys); err != nil {
		return err
	}
	share, rate, err := w.run(r, r.rounds)
	if err != nil {
		return err
	}
	cells := []string{w.name, "", percent(share), "", whole(rate)}
	if w.rule != "" {
		cells[1] = "`" + w.rule + "`"
	}
	if w.most > 0 {
		cells[3] = verdict(fmt.Sprintf("%.0f%%", 100*w.most), share <= w.most)
	}
	for _, w.clients = range otherCrowds {
		reached, _, err := w.run(r, 1)
		if err != nil {
			return err
		}
		cells, share = append(cells, percent(reached)), max(share, reached)
	}
	out.add(append(cells, verdict(fmt.Sprintf("%.0f%%", 100*mostReached), share <= mostReached))...)
	return nil
}

// run returns the medians of so many rounds, after one to warm up. The clients stay connected throughout.
func (w relief) run(r *rig, rounds int) (share, rate float64, err error) {
	config, err := r.writeFile(fmt.Sprintf("rules: [{match: '*', %s}]\n", w.rule))
	if err != nil {
		return 0, 0, err
	}
	heatsink, err := r.startHeatsink("tcp", r.front, "--config", config)
	if err != nil {
		return 0, 0, err
	}
	defer r.dismiss(heatsink)
	g := newGenerator(w.workload)
	clients, err := dialMany(heatsink.addr, w.clientCount())
	if err == nil {
		defer closeAll(clients)
		err = r.confineLoad(r.back)
	}
	var shares, rates []float64
	for before := 0.0; err == nil && len(shares) <= rounds; {
		var sent int
		var after float64
		began := time.Now()
		if sent, err = g.runFor(clients, r.length); err == nil {
			rates = append(rates, float64(sent)/time.Since(began).Seconds())
			after, err = w.work(r.control)
		}
		shares, before = append(shares, (after-before-1)/float64(sent)), after // less our own INFO
	}
	if err != nil {
		return 0, 0, err
	}
	return median(shares[1:]), median(rates[1:]), nil
}

// work returns what Redis has done so far, in the clients' commands.
func (w relief) work(redis *client) (total float64, err error) {
	fields, each := []string{"total_commands_processed"}, 1
	if w.lookups > 0 {
		fields, each = []string{"keyspace_hits", "keyspace_misses"}, w.lookups
	}
	for _, field := range fields {
		n, err := redis.info("stats", field)
		if err != nil {
			return 0, err
		}
		total += float64(n)
	}
	return total / float64(each), nil
}

func hotMix(percentWritten int) script {
	return drawn(func(random *rand.Rand) []string {
		return readOrWrite(random, numberedKey(random.IntN(20)), percentWritten)
	})
}

var (
	leaderboard = drawn(func(random *rand.Rand) []string {
		if random.IntN(10) == 0 {
			return []string{"ZINCRBY", "ranking", "1", "member:" + strconv.Itoa(random.IntN(100))}
		}
		return []string{"ZREVRANGE", "ranking", "0", "9", "WITHSCORES"}
	})
	anyMember = drawn(func(random *rand.Rand) []string {
		return []string{"ZSCORE", "ranking", "member:" + strconv.Itoa(random.Int())}
	})
	visitors = drawn(func(random *rand.Rand) []string { return []string{"PFADD", "visitors", strconv.Itoa(random.Int())} })

	mostlyHot = drawn(func(random *rand.Rand) []string {
		command := []string{"MGET"}
		for i := range 8 {
			command = append(command, numberedKey(i))
		}
		return append(command, numberedKey(8+random.IntN(coldKeys-8)), numberedKey(8+random.IntN(coldKeys-8)))
	})
)
