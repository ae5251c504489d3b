package topology

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/upstream"
)

// Login is what AUTH is given. The zero Login is none.
type Login struct{ User, Password string }

func (l Login) command() []string {
	if l.User == "" {
		return []string{"AUTH", l.Password}
	}
	return []string{"AUTH", l.User, l.Password}
}

func (t *Topology) ownLogin() (own Login) {
	if t.config.Credentials != nil {
		own.User, own.Password = t.config.Credentials()
	}
	return own
}

// An identity is what a server says of itself. Without a login that it accepts,
// one with a password says nothing, not even whether it is part of a cluster.
type identity struct {
	greeting
	runID   string  // new at each start of a server; "" if it did not say
	hidesID bool    // it let the sidecar in, and would refuse INFO again
	login   Login   // the one that it accepted
	locked  refusal // why it did not let the sidecar in, or ""
}

func (i identity) isPrimary() bool { return !i.replica && i.locked == "" }

// sameAs and differsFrom are both false if either id is unknown.
func (i identity) sameAs(other identity) bool { return i.runID != "" && i.runID == other.runID }

func (i identity) differsFrom(other identity) bool {
	return i.runID != "" && other.runID != "" && i.runID != other.runID
}

// identify asks on a new connection to target, which is where address leads, as
// the first of logins that is accepted. The caller closes the connection.
func (t *Topology) identify(ctx context.Context, address, target string, logins []Login) (*upstream.Probe, identity, error) {
	probe, err := t.bareNode(t.network(address), address, target).OpenProbe(ctx)
	if err != nil {
		return nil, identity{}, err
	}
	self, err := interview(ctx, probe, logins)
	if err != nil {
		probe.Close()
		return nil, identity{}, err
	}
	return probe, self, nil
}

// glance is identify for a caller that has no use for the connection.
func (t *Topology) glance(ctx context.Context, address, target string, logins []Login) (identity, error) {
	probe, self, err := t.identify(ctx, address, target, logins)
	if err == nil {
		probe.Close()
	}
	return self, err
}

func interview(ctx context.Context, probe *upstream.Probe, logins []Login) (self identity, err error) {
	var wrong refusal
	for _, login := range logins {
		if login == (Login{}) {
			continue
		}
		_, refused, err := askProbe(ctx, probe, login.command()...)
		if err != nil || refused.endsConnection() {
			return identity{locked: refused}, err
		}
		if refused == "" {
			self.login = login
			break
		}
		wrong = cmp.Or(wrong, refused)
	}

	var refused refusal
	if self.greeting, refused, err = greetProbe(ctx, probe); err != nil || refused.endsConnection() {
		return identity{locked: refused}, err
	}
	var info redcon.RESP
	if !refused.wantsLogin() { // HELLO may have been renamed away
		if info, refused, err = askProbe(ctx, probe, "INFO", "server"); err != nil && !errors.Is(err, refused) {
			return identity{}, err
		}
	}
	if refused.wantsLogin() {
		return identity{locked: cmp.Or(wrong, "NOAUTH Authentication required.")}, nil
	}
	text := info.String()
	self.runID = infoField(text, "run_id")
	self.hidesID = self.runID == "" && refused.lasting()
	self.cluster = self.cluster || cmp.Or(infoField(text, "redis_mode"), infoField(text, "server_mode")) == "cluster"
	return self, nil
}

func greetProbe(ctx context.Context, probe *upstream.Probe) (greeting, refusal, error) {
	reply, refused, err := askProbe(ctx, probe, "HELLO", "2")
	fields := reply.Map()
	return greeting{cluster: fields["mode"].String() == "cluster", replica: fields["role"].String() == "replica"}, refused, err
}

// askProbe returns a refusal as an error too, unless it is lasting.
func askProbe(ctx context.Context, probe *upstream.Probe, args ...string) (reply redcon.RESP, refused refusal, err error) {
	raw, err := probe.Ask(ctx, args...)
	if e, ok := errors.AsType[*upstream.RefusedError](err); ok {
		if refused = refusal(e.Reply); !refused.lasting() {
			return reply, refused, refused
		}
		return reply, refused, nil
	}
	_, reply = redcon.ReadNextRESP(raw)
	return reply, "", err
}

func (r refusal) wantsLogin() bool { return strings.HasPrefix(string(r), "NOAUTH") }

// endsConnection is true of the answer of a server in protected mode.
func (r refusal) endsConnection() bool { return strings.HasPrefix(string(r), "DENIED") }
