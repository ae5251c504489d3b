package topology

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// lookups is how many answers in a row must leave out the address in use. Some
// name servers give one of several addresses at a time.
const lookups = 3

var errReplica = errors.New("it is a replica")

// resolve returns where an address leads, which is itself unless it has a name.
func (t *Topology) resolve(ctx context.Context, address string) (targets []string, err error) {
	host, port, _ := net.SplitHostPort(address)
	if _, err := netip.ParseAddr(host); err == nil || host == "" || t.network(address) != "tcp" {
		return []string{address}, nil
	}
	ips, err := t.config.LookupHost(ctx, host)
	if err == nil && len(ips) == 0 {
		err = fmt.Errorf("%s has no address", host)
	}
	for _, ip := range ips {
		targets = append(targets, net.JoinHostPort(ip, port))
	}
	return targets, err
}

// findServer returns the first server to answer at an address.
func (t *Topology) findServer(ctx context.Context, address string) (*server, error) {
	targets, err := t.resolve(ctx, address)
	if err != nil {
		return nil, err
	}
	own := t.ownLogin()
	ask := func(ctx context.Context, target string) (*server, error) {
		self, err := t.glance(ctx, address, target, []Login{own})
		return &server{identity: self, target: target, tried: own, hadPrimary: self.isPrimary()}, err
	}
	if len(targets) == 1 {
		return ask(ctx, targets[0]) // its error need not name the address twice
	}
	return firstAnswer(ctx, oneByOne(targets), headStart, ask)
}

// followName moves to another of the name's addresses, if the one in use is no longer
// among them, takes no connections, or has turned replica. It leaves a server that
// answers only for a primary, so a name that rotates among replicas moves nobody.
func (p *plain) followName(ctx context.Context) error {
	t, s := p.t, p.current.Load()
	if s == nil {
		return nil
	}
	ctx, cancel := t.bound(ctx)
	defer cancel()
	var targets []string
	listed := false
	for i := 0; i < lookups && !listed; i++ {
		var err error
		if targets, err = t.resolve(ctx, t.config.Address); err != nil {
			return fmt.Errorf("staying at %s: %w", s.target, err)
		}
		listed = slices.Contains(targets, s.target)
	}
	failed, _ := errors.AsType[*net.OpError](s.failure)
	gone := failed != nil && failed.Op == "dial" || !listed && s.failure != nil
	others := slices.DeleteFunc(targets, func(target string) bool { return target == s.target })
	if len(others) == 0 || listed && !gone && !s.demoted() {
		return nil
	}

	logins := s.logins(t.ownLogin())
	target, err := firstAnswer(ctx, oneByOne(others), headStart, func(ctx context.Context, target string) (string, error) {
		self, err := t.glance(ctx, t.config.Address, target, logins)
		if err == nil && self.replica && !gone {
			err = errReplica
		}
		return target, err
	})
	switch {
	case errors.Is(err, errReplica):
		return nil
	case err != nil:
		return fmt.Errorf("staying at %s, with no answer from %w", s.target, err)
	}
	return p.inTurn(ctx, func(s *server) error { return p.check(ctx, s, target) })
}
