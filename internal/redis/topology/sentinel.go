package topology

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"
)

// An opinion is what one sentinel says.
type opinion struct {
	primary  string
	epoch    int64 // rises with each failover
	replicas []string
}

// lookAtSentinels follows the sentinel that knows of the latest failover. All
// are asked, because one that is cut off from the rest answers as readily.
func (t *Topology) lookAtSentinels(ctx context.Context) error {
	opinions, err := t.askSentinels(ctx)
	if err != nil {
		return fmt.Errorf("no sentinel names the primary of %q: %w", t.config.Sentinel.Name, err)
	}
	best := opinions[0]
	for _, o := range opinions[1:] {
		if o.epoch > best.epoch || o.epoch == best.epoch && votes(opinions, o) > votes(opinions, best) {
			best = o
		}
	}

	m := t.Map()
	if m != nil && m.Shards[0].Primary.Address == best.primary {
		t.epoch = max(t.epoch, best.epoch)
		t.apply(singleLayout(best.primary, best.replicas))
		return nil
	}
	if m != nil {
		if best.epoch <= t.epoch && !t.startedAnew(ctx, best, votes(opinions, best)) {
			return nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2*probeTimeout) // a further failover may follow
		defer cancel()
	}
	if err := t.confirmPrimary(ctx, best.primary); err != nil {
		return fmt.Errorf("the sentinels name %s as the primary: %w", best.primary, err)
	}
	t.epoch = best.epoch
	t.apply(singleLayout(best.primary, best.replicas))
	return nil
}

func votes(opinions []opinion, o opinion) (n int) {
	for _, other := range opinions {
		if other.primary == o.primary {
			n++
		}
	}
	return n
}

// startedAnew tells sentinels that were set up again, and count their epochs from
// 0, from sentinels that are behind. It takes a majority, and to go back to a
// lower epoch also that the present primary is one no longer.
func (t *Topology) startedAnew(ctx context.Context, o opinion, votes int) bool {
	if votes <= len(t.config.Sentinel.Addresses)/2 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return o.epoch == t.epoch || t.confirmPrimary(ctx, t.Map().Shards[0].Primary.Address) != nil
}

// confirmPrimary gives the benefit of the doubt to a server that will not say.
func (t *Topology) confirmPrimary(ctx context.Context, address string) error {
	self, err := t.greet(ctx, address)
	switch {
	case refusedForGood(err):
		return nil
	case self.replica:
		return errReplica
	}
	return err
}

// askSentinels returns at least one opinion, in the order of the addresses. Once
// it has one it waits only a little for the others.
func (t *Topology) askSentinels(ctx context.Context) ([]opinion, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addresses := t.config.Sentinel.Addresses
	answers, failures := make([]opinion, len(addresses)), make([]error, len(addresses))

	started := time.Now()
	var (
		asking sync.WaitGroup
		first  sync.Once
		cutoff *time.Timer
	)
	for i, address := range addresses {
		asking.Go(func() {
			if answers[i], failures[i] = t.askSentinel(ctx, address); failures[i] == nil {
				// On a slow network the others need longer too, the more so
				// if they have yet to connect.
				first.Do(func() { cutoff = time.AfterFunc(headStart+4*time.Since(started), cancel) })
			}
		})
	}
	asking.Wait()

	var opinions []opinion
	failure := errors.New("none is configured")
	for i, err := range failures {
		switch {
		case err == nil:
			opinions = append(opinions, answers[i])
		case i == 0:
			failure = fmt.Errorf("%s: %w", addresses[i], err)
		default:
			failure = fmt.Errorf("%w; %s: %w", failure, addresses[i], err)
		}
	}
	if len(opinions) == 0 {
		return nil, failure
	}
	cutoff.Stop()
	return opinions, nil
}

func (t *Topology) askSentinel(ctx context.Context, address string) (opinion, error) {
	// MASTER has the epoch, but keeps the old address until a failover has ended.
	// Asking for the address on both sides of it shows that the two belong together.
	name := t.config.Sentinel.Name
	where := []any{"SENTINEL", "GET-MASTER-ADDR-BY-NAME", name}
	commands := [][]any{where, {"SENTINEL", "MASTER", name}, where}
	if t.config.WantReplicas() {
		commands = append(commands, []any{"SENTINEL", "REPLICAS", name})
	}
	to := endpoint{network: "tcp", address: address, target: address}
	replies, err := t.links.ask(ctx, to, t.config.Sentinel.Credentials, commands...)
	if err != nil {
		return opinion{}, err
	}

	o := opinion{primary: parseHostPort(replies[0])}
	if o.primary == "" {
		return opinion{}, errors.New("it does not know that name")
	}
	if o.primary != parseHostPort(replies[2]) {
		return opinion{}, errors.New("it is changing its mind")
	}
	o.epoch, _ = strconv.ParseInt(field(replies[1], "config-epoch"), 10, 64) // 0 if an ACL hides it
	if len(replies) > 3 {
		o.replicas = healthyReplicas(replies[3])
	}
	return o, nil
}

func parseHostPort(reply any) string {
	pair, _ := reply.([]any)
	if len(pair) != 2 {
		return ""
	}
	host, _ := pair[0].(string)
	port, _ := pair[1].(string)
	return net.JoinHostPort(host, port)
}

// healthyReplicas reads a reply to SENTINEL REPLICAS. One that is being promoted
// stays, so that it is not retired on its way to being the primary.
func healthyReplicas(reply any) (addresses []string) {
	replicas, _ := reply.([]any)
	for _, r := range replicas {
		flags := field(r, "flags")
		if flags == "slave" && field(r, "master-link-status") == "ok" || flags == "slave,promoted" {
			addresses = append(addresses, net.JoinHostPort(field(r, "ip"), field(r, "port")))
		}
	}
	return addresses
}
