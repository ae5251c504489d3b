package rig

import (
	"slices"
	"testing"

	"heatsink/internal/config"
	"heatsink/internal/testutil/redistest"
)

func TestMain(m *testing.M) { Main(m, 0) }

func TestTheEnvironmentOrAFlagTurnsOnThePool(t *testing.T) {
	pools := func(flags ...string) bool {
		cfg, err := config.Load(arguments("127.0.0.1:1", flags), noEnvironment)
		Must(t, err)
		return cfg.Pool
	}
	t.Setenv(poolVariable, "")
	Expect(t, "by default", pools(), false)
	Expect(t, "with the flag", pools(Pool, "--threshold", "5"), true)
	t.Setenv(poolVariable, "1")
	Expect(t, "with the variable", pools(), true)
	Expect(t, "with the variable, and a flag against it", pools(Pool+"=false"), false)
}

func TestCountsShowWhatTheCacheSparesRedis(t *testing.T) {
	redis := WithPassword(t, "pw").Relayed()
	s := redis.StartMany(2, EasilyHot()...)[0]
	c := s.Client("AUTH pw", "SET k `a b`")
	s.Heat(c, "GET", "k")
	before := redis.Calls("get")
	c.ExpectPipeline(slices.Repeat([]string{"GET k", Bulk("a b")}, 100)...)
	Between(t, redis.Calls("get")-before, 0, 10)

	ran := redis.CommandsDuring(func() { c.Run(slices.Repeat([]string{"SET other v"}, 100)...) })
	Expect(t, "the writes are counted", ran[0] >= 100, true)
	Expect(t, "SETs", redis.Calls("set"), 100)
	Expect(t, "the relay is used", redis.Relay.Open(redistest.All) > 0, true)
}

func TestAProcessIsReachedOnBothPorts(t *testing.T) {
	p := Single(t).Spawn()
	p.Dial().Expect("PING", Pong)
	Expect(t, "clients", p.Metric("heatsink_clients"), 1)
	Contains(t, p.API("GET /status"), "active")
}
