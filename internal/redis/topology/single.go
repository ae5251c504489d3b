package topology

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
)

// lookAtSingle follows a plain address.
func (t *Topology) lookAtSingle(ctx context.Context) error {
	silent := t.plain.look(ctx)
	if silent != nil {
		t.Doubt(t.config.Address)
	}
	unresolved := t.plain.followName(ctx)
	if silent != nil || t.withdrawn.Load() {
		return errors.Join(silent, unresolved)
	}
	return errors.Join(unresolved, t.findReplicas(ctx))
}

// findReplicas sends nothing unless replicas are wanted, and keeps those it knows
// while the primary does not answer.
func (t *Topology) findReplicas(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout) // the name may move meanwhile
	defer cancel()
	address := t.config.Address
	if !t.config.WantReplicas() {
		if len(t.Map().Shards[0].Replicas) > 0 {
			t.apply(singleLayout(address, nil))
		}
		return nil
	}
	replies, err := t.askNode(ctx, address, []any{"INFO", "replication"})
	if err != nil {
		return fmt.Errorf("asking %s for its replicas: %w", address, err)
	}
	info, _ := replies[0].(string)
	t.apply(singleLayout(address, OnlineReplicas(info)))
	return nil
}

// OnlineReplicas reads the lines of INFO like "slave0:ip=::1,port=6379,state=online,lag=0".
func OnlineReplicas(info string) (addresses []string) {
	for line := range strings.Lines(info) {
		name, list, _ := strings.Cut(strings.TrimSpace(line), ":")
		if !strings.HasPrefix(name, "slave") {
			continue
		}
		values := map[string]string{}
		for pair := range strings.SplitSeq(list, ",") {
			key, value, _ := strings.Cut(pair, "=")
			values[key] = value
		}
		// A backup tool that poses as a replica has port 0.
		if values["state"] == "online" && validPort(values["port"]) {
			addresses = append(addresses, net.JoinHostPort(values["ip"], values["port"]))
		}
	}
	return addresses
}

// replacePrimary gives a plain address a Node without connections, and retires the
// old one with its replicas.
func (t *Topology) replacePrimary() {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.members[t.config.Address]
	delete(t.members, t.config.Address)
	t.applyLocked(singleLayout(t.config.Address, nil))
	old.node.Retire()
	t.links.CloseIdle()
}
