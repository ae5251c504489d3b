package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

const poolMethod = `The same work on a sidecar without --pool and on one with it. Redis's counts include the sidecar's own connections
and commands, and not the benchmark's.

In the transactions row, 2,000 clients at once each send CLIENT SETNAME, SELECT 1, MULTI, SET and EXEC, one command at a time,
and stay connected. The end is two seconds after the last reply. In the short connections rows, 1,000 clients in turn each
connect, GET one hot key and close. The cold GET rows are run as those under Speed are.`

type poolReport struct{ counts, rates *table }

// A tally puts a sidecar to work, and returns two of Redis's figures.
type tally func(r *rig, heatsink *server) ([2]int64, error)

func poolSection() section {
	report := poolReport{
		counts: newTable("Work", "At Redis", "Without --pool:", "With --pool:"),
		rates:  newTable("Commands a second", "Without --pool:", "With --pool:", "Ratio:"),
	}
	count := func(name, password string, figures [2]string, work tally) row {
		return row{name, func(r *rig) error { return report.count(r, name, password, figures, work) }}
	}
	connected := [2]string{"connected_clients at the peak", "connected_clients at the end"}
	received := [2]string{"Connections received", "Commands run"}
	s := section{name: "Pool", method: poolMethod, tables: []*table{report.counts, report.rates}, rows: []row{
		count("transactions", "", connected, transactions(2000)),
		count("short connections", "", received, shortConnections(1000)),
		count("short connections, AUTH", "bench", received, shortConnections(1000)),
	}}
	for _, w := range []workload{
		{name: "cold GET", command: getAny, keys: coldKeys},
		{name: "cold GET, -P 16", command: getAny, keys: coldKeys, pipeline: 16},
	} {
		s.rows = append(s.rows, row{w.name, func(r *rig) error { return report.compareRates(r, w) }})
	}
	return s
}

func poolFlags() [2]string { return [2]string{"--pool=false", "--pool"} }

func (report poolReport) count(r *rig, name, password string, figures [2]string, work tally) error {
	if err := errors.Join(r.unconfine(), seed(r.control, 0)); err != nil {
		return err
	}
	if _, err := r.control.do("CONFIG", "SET", "requirepass", password); err != nil {
		return err
	}
	r.redis.password = password
	var seen [2][2]int64
	for i, flag := range poolFlags() {
		heatsink, err := r.startHeatsink("tcp", r.all, flag)
		if err != nil {
			return err
		}
		if seen[i], err = work(r, heatsink); err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		r.dismiss(heatsink)
		err = waitUntil("Redis has closed the sidecar's connections", func() (bool, error) {
			n, err := r.connectedClients()
			return n == 0, err
		})
		if err != nil {
			return err
		}
	}
	report.counts.add(name, figures[0], whole(seen[0][0]), whole(seen[1][0]))
	report.counts.add("", figures[1], whole(seen[0][1]), whole(seen[1][1]))
	return nil
}

// connectedClients leaves out the benchmark's own connection.
func (r *rig) connectedClients() (int64, error) {
	n, err := r.control.info("clients", "connected_clients")
	return n - 1, err
}

func transactions(n int) tally {
	return func(r *rig, heatsink *server) (seen [2]int64, err error) {
		clients, err := dialMany(heatsink.addr, n)
		if err != nil {
			return seen, err
		}
		defer closeAll(clients)
		var group errgroup.Group
		for i, c := range clients {
			group.Go(func() error { return transact(c, i) })
		}
		ended := make(chan error, 1)
		go func() {
			err := group.Wait()
			time.Sleep(2 * time.Second) // the idleness that is being measured
			ended <- err
		}()
		for {
			now, err := r.connectedClients()
			if err != nil {
				return seen, err
			}
			seen = [2]int64{max(seen[0], now), now}
			select {
			case err := <-ended:
				return seen, errors.Join(err, heatsink.expectStat("clients", n))
			case <-time.After(2 * time.Millisecond):
			}
		}
	}
}

func transact(c *client, i int) (err error) {
	var reply string
	for _, command := range [][]string{
		{"CLIENT", "SETNAME", "client-" + strconv.Itoa(i)}, {"SELECT", "1"}, {"MULTI"}, {"SET", numberedKey(i), "v"}, {"EXEC"},
	} {
		if reply, err = c.do(command...); err != nil {
			return err
		}
	}
	if reply != "*1\r\n+OK\r\n" {
		return fmt.Errorf("EXEC gave %q", reply)
	}
	return nil
}

func shortConnections(n int) tally {
	const key = "string"
	return func(r *rig, heatsink *server) (seen [2]int64, err error) {
		if err := heatsink.heat(key); err != nil {
			return seen, err
		}
		if _, err := r.control.do("CONFIG", "RESETSTAT"); err != nil {
			return seen, err
		}
		for range n {
			c, err := heatsink.login()
			if err != nil {
				return seen, err
			}
			_, err = c.do("GET", key)
			if err := errors.Join(err, c.Close()); err != nil {
				return seen, err
			}
		}
		stats, err := r.control.do("INFO", "stats")
		connections, connectionsErr := numberField(stats, "total_connections_received")
		commands, commandsErr := numberField(stats, "total_commands_processed")
		return [2]int64{connections, commands - 1}, errors.Join(err, connectionsErr, commandsErr) // less RESETSTAT
	}
}

func (report poolReport) compareRates(r *rig, w workload) error {
	if err := seed(r.control, w.keys); err != nil {
		return err
	}
	var trials []*trial
	for _, flag := range poolFlags() {
		heatsink, err := r.startHeatsink("tcp", r.front, flag)
		if err != nil {
			return err
		}
		trials = append(trials, &trial{workload: w, server: heatsink})
	}
	if err := r.interleave(trials); err != nil {
		return err
	}
	if err := errors.Join(trials[0].server.expectStat("promotions", 0), trials[1].server.expectStat("promotions", 0)); err != nil {
		return err
	}
	without, with := trials[0].seen.rate, trials[1].seen.rate
	report.rates.add(w.name, whole(median(without)), whole(median(with)), times(medianRatio(with, without)))
	return nil
}
