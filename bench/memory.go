package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const memoryMethod = "The peak resident size (VmHWM) of a sidecar that has just started, on all cores."

const (
	megabyte    = 1_000_000
	manyClients = 10_000
	// spareDescriptors is left for listeners, lanes and the benchmark's own connections.
	spareDescriptors = 64
)

// A strain puts heatsink under pressure, and returns a remark for the report.
type strain func(r *rig, heatsink *server) (string, error)

// A skipped error says why this machine cannot bear a strain.
type skipped string

func (s skipped) Error() string { return string(s) }

func memorySection() section {
	t := newTable("Under", "Peak, MiB:", "Target", "Notes")
	under := func(name string, target int64, s strain) row {
		return row{name, func(r *rig) error { return measureMemory(r, t, name, target, s) }}
	}
	return section{name: "Memory", method: memoryMethod, tables: []*table{t}, rows: []row{
		under("3 million distinct keys", 64, distinctKeys(3_000_000)),
		under("900 idle clients", 128, idleClients(900)),
		under("10,000 idle clients", 0, idleClients(manyClients)),
		under("5,000 unread replies of 1 MB", 512, unreadReplies(5000, 1)),
		under("50 unread replies of 100 MB", 512, unreadReplies(50, 100)),
		under("SET and GET of 400 MB", 0, largeValue(400)),
	}}
}

// measureMemory takes the target in mebibytes, or 0 if there is none.
func measureMemory(r *rig, out *table, name string, target int64, apply strain) error {
	if err := r.unconfine(); err != nil {
		return err
	}
	heatsink, err := r.startHeatsink("tcp", r.all)
	if err != nil {
		return err
	}
	note, err := apply(r, heatsink)
	if why, ok := errors.AsType[skipped](err); ok {
		out.add(name, "", "", "Not run: "+why.Error())
		return nil
	}
	if err != nil {
		return err
	}
	peak, err := heatsink.peakMemory()
	if err != nil {
		return err
	}
	var met string
	if target > 0 {
		met = verdict(whole(target)+" MiB", peak <= target*mebibyte)
	}
	out.add(name, mebibytes(peak), met, note)
	return nil
}

func distinctKeys(n int) strain {
	return func(_ *rig, heatsink *server) (string, error) {
		clients, err := dialMany(heatsink.addr, 50)
		if err != nil {
			return "", err
		}
		defer closeAll(clients)
		share := n / len(clients)
		var group errgroup.Group
		for i, c := range clients {
			group.Go(func() error {
				return c.each(share, func(j int) []string { return []string{"GET", numberedKey(i*share + j)} })
			})
		}
		return "One GET of each, from 50 clients.", group.Wait()
	}
}

func idleClients(wanted int) strain {
	return func(r *rig, heatsink *server) (string, error) {
		// Redis lowers its own limit if it has too few descriptors.
		redisLimit, err := r.control.info("clients", "maxclients")
		if err != nil {
			return "", err
		}
		n := min(wanted, (r.descriptors-spareDescriptors)/2, int(redisLimit)-spareDescriptors)
		note := "Each has run one GET."
		if n < wanted {
			note += fmt.Sprintf(" Only %s fit: each takes two of %s descriptors, and Redis allows %s.",
				whole(n), whole(r.descriptors), whole(redisLimit))
		}

		var clients []*client
		defer func() { closeAll(clients) }()
		for i := range n {
			c, err := dial(heatsink.addr)
			if err != nil {
				return "", err
			}
			clients = append(clients, c)
			if _, err := c.do("GET", numberedKey(i)); err != nil {
				return "", fmt.Errorf("client %d: %w", i+1, err)
			}
		}
		time.Sleep(2 * time.Second) // the idleness that is being measured
		return note, heatsink.expectStat("clients", n)
	}
}

func unreadReplies(count, megabytes int) strain {
	return func(r *rig, heatsink *server) (string, error) {
		// What heatsink declines to hold piles up in Redis, whose allocator rounds up.
		if err := needMemory(int64(count*megabytes) * megabyte * 3 / 2); err != nil {
			return "", err
		}
		if err := r.control.setLarge("large", megabytes); err != nil {
			return "", err
		}
		clients, err := dialMany(heatsink.addr, 2)
		if err != nil {
			return "", err
		}
		defer closeAll(clients)
		greedy, bystander := clients[0], clients[1]
		if err := greedy.send(bytes.Repeat(appendCommand(nil, "GET", "large"), count)); err != nil {
			return "", err
		}
		waits, err := readUntilSettled(heatsink, bystander)
		if err != nil {
			return "", fmt.Errorf("the other client was not served: %w", err)
		}
		cutOff, err := heatsink.stat("slow_clients_disconnected")
		note := fmt.Sprintf("Another client's GETs took %s µs at the median and %s ms at worst.",
			whole(median(waits)), whole(slices.Max(waits)/1000))
		if cutOff > 0 {
			note += " The client that did not read was disconnected."
		}
		return note, err
	}
}

// readUntilSettled reads cold keys until heatsink's peak has stopped growing,
// and returns how many microseconds each took. It counts quiet reads and not
// time, because nothing moves while Redis is busy copying large replies.
func readUntilSettled(heatsink *server, c *client) ([]float64, error) {
	const settled, most, pause = 200, 3000, 10 * time.Millisecond
	var waits []float64
	var highest int64
	for quiet := 0; quiet < settled && len(waits) < most; quiet++ {
		start := time.Now()
		if _, err := c.do("GET", numberedKey(len(waits))); err != nil {
			return nil, err
		}
		waits = append(waits, micros(time.Since(start)))
		peak, err := heatsink.peakMemory()
		if err != nil {
			return nil, err
		}
		if peak > highest+mebibyte {
			highest, quiet = peak, 0
		}
		time.Sleep(pause)
	}
	return waits, nil
}

func largeValue(megabytes int) strain {
	return func(_ *rig, heatsink *server) (string, error) {
		size := megabytes * megabyte
		if err := needMemory(4 * int64(size)); err != nil {
			return "", err
		}
		c, err := dial(heatsink.addr)
		if err != nil {
			return "", err
		}
		defer c.Close()
		if err := c.setLarge("large", megabytes); err != nil {
			return "", err
		}
		if err := c.send(appendCommand(nil, "GET", "large")); err != nil {
			return "", err
		}
		got, err := c.discard(1)
		if want := len(fmt.Sprintf("$%d\r\n\r\n", size)) + size; err == nil && got != want {
			err = fmt.Errorf("the reply had %d bytes, not %d", got, want)
		}
		return "", err
	}
}

func needMemory(size int64) error {
	available, err := procBytes("/proc/meminfo", "MemAvailable")
	if err == nil && available < size {
		return skipped(fmt.Sprintf("it needs %s MiB of free memory.", whole(size/mebibyte)))
	}
	return err
}
