package main

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

const (
	clusterSize = 3
	slots       = 16384
	// A node talks to the others on its own port plus busOffset.
	busOffset = 10000
)

// A node is a Redis server, with a connection straight to it.
type node struct {
	*server
	control *client
}

// measureOnCluster sets heatsink on a cluster beside heatsink on one Redis, and that Redis alone.
func (report speedReport) measureOnCluster(r *rig, w workload) error {
	nodes, err := r.startCluster(r.back)
	for _, n := range nodes {
		defer n.control.Close()
	}
	if err != nil {
		return err
	}
	onOne, err := r.startHeatsink("tcp", r.front)
	if err != nil {
		return err
	}
	onThree, err := r.startHeatsinkOn(nodes[0].server, "tcp", r.front)
	if err != nil {
		return err
	}
	onThree.name, onThree.nodes = "heatsink, three nodes", nodes
	store := func(c *client) error { return seed(c, w.keys) }
	if err := errors.Join(store(r.control), r.seedCluster(nodes[0].server, store)); err != nil {
		return err
	}

	trials := []*trial{{workload: w, server: r.redis}, {workload: w, server: onOne}, {workload: w, server: onThree}}
	if err := report.interleave(r, trials, nodes[0].server, r.front); err != nil {
		return err
	}
	if w.cold {
		if err := errors.Join(onOne.expectStat("promotions", 0), onThree.expectStat("promotions", 0)); err != nil {
			return err
		}
	}
	redis, one, three := trials[0].seen.rate, trials[1].seen.rate, trials[2].seen.rate
	report.cluster.add(w.name, whole(median(redis)), whole(median(one)), whole(median(three)),
		times(medianRatio(three, one)), times(medianRatio(three, redis)))
	return report.addCosts(trials[0], trials[1:])
}

// seedCluster routes the data through a heatsink of its own, so that the one that is
// measured has seen nothing but the load.
func (r *rig) seedCluster(first *server, store func(*client) error) error {
	loader, err := r.startHeatsinkOn(first, "tcp", r.back)
	if err != nil {
		return err
	}
	defer r.dismiss(loader)
	c, err := dial(loader.addr)
	if err != nil {
		return err
	}
	defer c.Close()
	return store(c)
}

// startCluster starts primaries that share the slots evenly. It returns those that
// it has started, also with an error.
func (r *rig) startCluster(on cores) (nodes []*node, err error) {
	for i := range clusterSize {
		n, err := r.startNode(on)
		if err != nil {
			return nodes, err
		}
		nodes = append(nodes, n)
		add := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * slots / clusterSize; slot < (i+1)*slots/clusterSize; slot++ {
			add = append(add, strconv.Itoa(slot))
		}
		steps := [][]string{{"CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i + 1)}, add}
		for _, other := range nodes[:i] {
			steps = append(steps, []string{"CLUSTER", "MEET", loopback, other.addr.port()})
		}
		if err := n.control.each(len(steps), func(i int) []string { return steps[i] }); err != nil {
			return nodes, err
		}
	}
	for _, n := range nodes {
		if err := n.awaitHealthy(); err != nil {
			return nodes, err
		}
	}
	return nodes, nil
}

func (r *rig) startNode(on cores) (*node, error) {
	addr, err := r.freeNodeAddress()
	if err != nil {
		return nil, err
	}
	s := &server{name: "a cluster node", addr: addr, clustered: true}
	err = r.start(s, on, "redis-server", "--bind", loopback, "--port", addr.port(), "--dir", r.dir, "--save", "", "--appendonly", "no",
		"--tcp-backlog", "4096", "--cluster-enabled", "yes", "--cluster-config-file", "nodes-"+addr.port()+".conf")
	if err != nil {
		return nil, err
	}
	control, err := dial(addr)
	return &node{server: s, control: control}, err
}

// freeNodeAddress finds a free port whose bus port exists and is free too.
func (r *rig) freeNodeAddress() (address, error) {
	for range 100 {
		addr, err := r.freeAddress("tcp")
		if err != nil {
			return addr, err
		}
		port, _ := strconv.Atoi(addr.port())
		if bus, err := net.Listen("tcp", net.JoinHostPort(loopback, strconv.Itoa(port+busOffset))); err == nil {
			return addr, bus.Close()
		}
	}
	return address{}, errors.New("found no free pair of ports for a cluster node")
}

func (n *node) awaitHealthy() error {
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		info, err := n.control.do("CLUSTER", "INFO")
		if err != nil || strings.Contains(info, "cluster_state:ok") {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the cluster did not form:\n%s", info)
		}
	}
}
