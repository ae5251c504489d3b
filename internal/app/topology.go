package app

import (
	"go.uber.org/zap"

	"heatsink/internal/config"
	"heatsink/internal/config/secrets"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
)

// UpstreamTopology says how the Redis behind the sidecar is reached.
func UpstreamTopology(cfg *config.Config, keys *secrets.Secrets, log *zap.Logger) topology.Config {
	up := cfg.Upstream
	t := topology.Config{Network: up.Network, Address: up.Address, MoreSeeds: up.MoreSeeds, Credentials: keys.Upstream, Log: log}
	t.Options = upstream.Options{
		ConnectTimeout: cfg.ConnectTimeout, ReplyTimeout: cfg.UpstreamTimeout, KeepAlive: cfg.Keepalive, MergeWait: cfg.MergeWait,
	}
	if up.TLS {
		t.Options.TLS = keys.UpstreamTLS
	}
	if up.Sentinels != nil {
		t.Sentinel = &topology.Sentinel{Addresses: up.Sentinels, Name: up.MasterName, Credentials: keys.Sentinel}
	}
	return t
}

// FleetTopology says how the Redis of --fleet-url is reached.
func FleetTopology(cfg *config.Config, keys *secrets.Secrets, log *zap.Logger) topology.Config {
	own := cfg.Fleet.Redis
	t := topology.Config{Network: own.Network, Address: own.Address, MoreSeeds: own.MoreSeeds, Credentials: keys.Fleet, Log: log}
	if t.Options.ConnectTimeout = cfg.ConnectTimeout; own.TLS {
		t.Options.TLS = keys.FleetTLS
	}
	if own.Sentinels != nil {
		login := func() (string, string) { return own.SentinelUsername, own.SentinelPassword }
		t.Sentinel = &topology.Sentinel{Addresses: own.Sentinels, Name: own.MasterName, Credentials: login}
	}
	return t
}

// follow returns the Topology of a Redis.
func (a *App) follow(redis config.Upstream, cfg topology.Config) *topology.Topology {
	if a.keeper == nil {
		return topology.New(cfg)
	}
	return a.keeper.Follow(redis.String(), cfg)
}
