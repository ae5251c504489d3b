package inspect_test

import (
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

func TestCheckDoesNotSayOKOfARedisThatTheCacheCannotFullyUse(t *testing.T) {
	t.Parallel()
	without := func(command string) []string { return []string{"--rename-command", command, ""} }
	for name, c := range map[string]struct {
		args         []string
		rights, want string
	}{
		"no HELLO":           {args: without("HELLO"), want: "lacks HELLO…max_age alone"},
		"no CLIENT":          {args: without("CLIENT"), want: "refuses CLIENT TRACKING…max_age alone"},
		"no PTTL":            {args: without("PTTL"), want: "refuses PTTL…nothing is cached"},
		"no TOUCH":           {args: without("TOUCH"), want: "refuses TOUCH…evict"},
		"tracking forbidden": {rights: "-client", want: "refuses CLIENT TRACKING (NOPERM…max_age alone"},
		"PTTL forbidden":     {rights: "-pttl -eval", want: "refuses PTTL"},
		"TOUCH forbidden":    {rights: "-touch -eval", want: "refuses TOUCH (NOPERM"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t, c.args...)
			redis.Must(redistest.Words("ACL SETUSER app on >hush ~* &* +@all " + c.rights)...)
			out := check(t, load(t, "", "--upstream", "redis://app:hush@"+redis.Addr), "warn Redis at…"+c.want)
			if strings.Count(out, "warn") != 1 || strings.Contains(out, "ok    Redis") || strings.Contains(out, "hush") {
				t.Errorf("want that warning alone, with no ok for Redis and no password:\n%s", out)
			}
		})
	}
}

func TestCheckOpensTheSidecarsOwnConnections(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"heatsink-lane":     "warn…gives no lane",
		"heatsink-listener": "warn…gives no tracking connection",
		"PTTL":              "warn…gives no tracking connection (it hung up, or did not answer)",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			relay := redistest.StartRelay(t, redistest.Start(t).Addr)
			relay.BlackHole(name)
			if out := check(t, load(t, "", "--upstream", relay.Addr), want); strings.Contains(out, "ok    Redis") {
				t.Error(out)
			}
		})
	}
}

func TestCheckTakesAForbiddenProbeKeyForNoFaultOfTheCache(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Must("ACL", "SETUSER", "app", "on", ">hush", "~app:*", "+@all")
	if out := check(t, load(t, "", "--upstream", "redis://app:hush@"+redis.Addr), "ok Redis at"); strings.Contains(out, "warn") {
		t.Error(out)
	}
}

func TestCheckTriesTrackingOnEachPrimary(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, 3, 0).Servers
	nodes[1].Must("ACL", "SETUSER", "default", "-client")
	check(t, load(t, "", "--upstream", nodes[0].Addr),
		"ok Redis at "+nodes[0].Addr, "warn Redis at "+nodes[1].Addr+"…max_age alone", "ok Redis at "+nodes[2].Addr)
}
