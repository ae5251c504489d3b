package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/dustin/go-humanize/english"
	"go.uber.org/zap"

	"heatsink/internal/app"
	"heatsink/internal/config/rules"
	"heatsink/internal/config/secrets"
	"heatsink/internal/control/admin"
	"heatsink/internal/control/login"
	"heatsink/internal/control/state"
	"heatsink/internal/redis/direct"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
	"heatsink/internal/redis/topology"
)

// probeKey stands for the sidecar's own keys and channels. It is never written.
const probeKey = "heatsink:check"

// primary is what one primary allows the sidecar's own user.
type primary struct {
	address    string
	hasReplica bool   // that is healthy
	info       string // "" if INFO is refused

	// Each is Redis's refusal, or "".
	login, scripts, publish string

	caching caching // of the upstream only
}

func (p primary) field(name string) string {
	_, rest, _ := strings.Cut(p.info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// usable reports whether it lets the sidecar in, though perhaps not to run PING.
func (p primary) usable() bool { return p.login == "" || strings.HasPrefix(p.login, "NOPERM") }

// survey asks each primary of a deployment. cached is whether the cache is filled from it.
func (c *checker) survey(ctx context.Context, cfg topology.Config, db int, cached bool) (all []primary, cluster bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	nodes := topology.New(cfg)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { nodes.Run(ctx) })

	patience, stop := context.WithTimeout(ctx, 2*c.cfg.ConnectTimeout)
	defer stop()
	m, err := nodes.Await(patience)
	if err != nil {
		return nil, false, err
	}
	client := direct.New(direct.Config{Topology: nodes, Credentials: cfg.Credentials, DB: db, Timeout: c.cfg.ConnectTimeout})
	defer client.Close()
	for _, shard := range m.Shards {
		replies := client.Ask(ctx, shard.Primary, []string{"INFO"}, []string{"PING"},
			[]string{"EVAL", "return 1", "1", probeKey}, []string{"PUBLISH", probeKey, ""})
		p := primary{
			address: shard.Primary.Address, hasReplica: len(shard.Replicas) > 0,
			login: refusal(replies[1]), scripts: refusal(replies[2]), publish: refusal(replies[3]),
		}
		if cached && p.usable() {
			p.caching = tryCaching(ctx, shard.Primary, ownScope(cfg, db))
		}
		if refusal(replies[0]) == "" {
			p.info = string(replies[0])
		}
		if !m.Cluster && cfg.Sentinel == nil { // a single server's first Map has no replicas yet
			p.hasReplica = len(topology.OnlineReplicas(p.info)) > 0
		}
		all = append(all, p)
	}
	return all, m.Cluster, nil
}

// ownScope is that of a client with the sidecar's own credentials.
func ownScope(cfg topology.Config, db int) session.Scope {
	var user, password string
	if cfg.Credentials != nil {
		user, password = cfg.Credentials()
	}
	return session.Scope{LoggedIn: password != "", User: cmp.Or(user, "default"), Password: password, DB: db}
}

// refusal returns the text of an error. A redirect comes only after the access checks.
func refusal(reply []byte) string {
	if !resp.IsError(reply) || resp.HasPrefix(reply, "-MOVED") || resp.HasPrefix(reply, "-ASK") {
		return ""
	}
	return strings.TrimPrefix(strings.TrimSpace(string(reply[1:])), "NOANSWER ")
}

func (c *checker) checkRedis(ctx context.Context, keys *secrets.Secrets) {
	cfg := app.UpstreamTopology(c.cfg, keys, zap.NewNop())
	cfg.WantReplicas = c.cfg.Rules.ReadsReplicas
	if c.cfg.StateDir != "" {
		known, _ := state.Dir(c.cfg.StateDir).Redis() // a start goes on without it too
		cfg.Remembered = known.Nodes[c.cfg.Upstream.String()]
	}
	primaries, cluster, err := c.survey(ctx, cfg, 0, true)
	switch {
	case errors.Is(err, topology.ErrUnreadable), errors.Is(err, topology.ErrNoCluster):
		c.fail("%v", err)
	case err != nil && c.cfg.Upstream.TLS && c.cfg.UpstreamTLS.Cert == "" && hungUp(err):
		c.fail("Redis at %s hung up, and may want a client certificate (--upstream-tls-cert): %v", c.cfg.Upstream, err)
	case err != nil:
		c.fail("Redis at %s cannot be reached: %v", c.cfg.Upstream, err)
	case len(primaries) == 0:
		c.fail("the cluster at %s serves no slots", c.cfg.Upstream)
	case cluster:
		c.ok("%s is a cluster of %s", c.cfg.Upstream, english.Plural(len(primaries), "primary", "primaries"))
	}
	for _, p := range primaries {
		c.checkPrimary(p)
	}
	if len(primaries) > 0 && !cluster && cfg.Sentinel == nil && primaries[0].login == "" && primaries[0].info == "" {
		c.warn("Redis refuses INFO, so a virtual IP or proxy that moves between two live primaries is not followed")
	}
	if len(primaries) > 0 && keys.AdminToken() == "" && c.needsLogin(ctx, cfg) {
		c.warn("%s", admin.TokenNeeded)
	}
}

func (c *checker) needsLogin(ctx context.Context, cfg topology.Config) bool {
	cfg.WantReplicas = nil
	return login.IsNeeded(ctx, topology.New(cfg), 2*c.cfg.ConnectTimeout)
}

// hungUp reports whether a server took the connection and then dropped it. In TLS 1.3 that
// is how a missing certificate can show, since the reset may overtake the alert.
func hungUp(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func (c *checker) checkPrimary(p primary) {
	at := "Redis at " + p.address
	switch {
	case strings.HasPrefix(p.login, "NOAUTH"):
		c.warn("%s wants a password, and --upstream has none; clients log in with their own, but nothing more can be checked. "+
			"If it is a cluster, heatsink needs one too, and refuses clients without it", at)
		c.needOwnWork(at + " does not let the sidecar in")
		return
	case !p.usable():
		c.fail("%s cannot be used: %s", at, p.login)
		return
	}
	server := c.checkVersion(at, p)
	if c.checkCaching(at, p.caching) && server != "" {
		c.ok("%s answers, and is %s", at, server)
	}
	if p.field("role") == "slave" {
		c.warn("%s is a replica, and may refuse writes", at)
	}
	if p.scripts != "" {
		c.needOwnWork(fmt.Sprintf("%s refuses the sidecar scripts on heatsink:* (%s)", at, p.scripts))
	}
	policy := p.field("maxmemory_policy")
	c.eachRule(func(name string, rule *rules.Policy) {
		if rule.Sharded() && (policy == "" || strings.HasPrefix(policy, "allkeys")) {
			c.fail("%s: keys are merged and not split, since %s may evict any key (maxmemory-policy %q)", name, at, policy)
		}
		if rule.Persist != nil && strings.HasPrefix(policy, "allkeys") {
			c.warn("%s: %s may evict heatsink's record of changes that are not written yet (maxmemory-policy %q)", name, at, policy)
		}
		if rule.ReadFromReplica && !p.hasReplica {
			c.warn("%s: reads go to the primary, since %s has no healthy replica", name, at)
		}
	})
}

// checkVersion returns the words for a server that will do, or "".
func (c *checker) checkVersion(at string, p primary) string {
	var major, minor int
	version := p.field("redis_version")
	switch _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); {
	case err != nil:
		c.warn("%s answers, but does not say its version", at)
	case slices.Compare([]int{major, minor}, []int{6, 2}) < 0:
		c.fail("%s is version %s; heatsink needs 6.2 or later", at, version)
	case p.field("valkey_version") != "":
		return "Valkey " + p.field("valkey_version")
	default:
		return "version " + version
	}
	return ""
}

// needOwnWork fails each rule that has the sidecar keep something in Redis.
func (c *checker) needOwnWork(why string) {
	c.eachRule(func(name string, p *rules.Policy) {
		if p.Sharded() || p.UsesOrigin() || p.Refresh.Mode != "" || p.Lease > 0 {
			c.fail("%s will not work: %s", name, why)
		}
	})
}

func (c *checker) checkFleet(ctx context.Context, keys *secrets.Secrets) {
	fleet := c.cfg.Fleet
	if fleet.Name == "" {
		return
	}
	cfg, db := app.UpstreamTopology(c.cfg, keys, zap.NewNop()), c.cfg.Upstream.DB
	if fleet.Redis != nil {
		cfg, db = app.FleetTopology(c.cfg, keys, zap.NewNop()), fleet.Redis.DB
	}
	primaries, _, err := c.survey(ctx, cfg, db, false)
	if err != nil {
		c.fail("fleet %s: its Redis cannot be reached: %v", fleet.Name, err)
	}
	for _, p := range primaries {
		if why := cmp.Or(p.scripts, p.publish); why != "" {
			c.fail("fleet %s: Redis at %s does not let the sidecar run scripts and publish on heatsink:* (%s)", fleet.Name, p.address, why)
		} else {
			c.ok("fleet %s can use Redis at %s", fleet.Name, p.address)
		}
	}
}
