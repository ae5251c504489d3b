package fleet

import (
	"errors"
	"testing"

	"heatsink/internal/cli"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestObserveEndsTheCacheAndActiveStartsItAfresh(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	rules := rig.ConfigFile(t, "rules: [{match: k, max_age: 1h, invalidate: false}]")
	s := rig.Start(t, redis.Addr, "--config", rules, "--state-dir", t.TempDir())
	conn := s.Dial()
	redis.Do("SET", "k", "old")
	s.Heat(conn, "GET", "k")
	redis.Do("SET", "k", "new")

	rig.Expect(t, "the mode", command(t, s, "mode"), "active\n")
	rig.Expect(t, "the switch", command(t, s, "mode observe"), "observe\n")
	reply, hit := s.Hit(conn, "GET", "k")
	rig.Expect(t, "a hit while observing", hit, false)
	rig.Expect(t, "the reply", reply, redistest.Bulk("new"))
	rig.Expect(t, "the status", s.Status().Mode, "observe")

	command(t, s, "mode active")
	rig.Expect(t, "the cached reply", s.Heat(conn, "GET", "k"), redistest.Bulk("new"))
}

func TestCommandsPresentTheToken(t *testing.T) {
	t.Parallel()
	s := rig.Single(t).Start("--admin-token", "s3cret", "--observe", "--state-dir", t.TempDir())
	_, err := tryCommand(t, s, "", "mode active")
	rig.Contains(t, err.Error(), "--admin-token")
	rig.Expect(t, "with the token", command(t, s, "mode --admin-token s3cret"), "observe\n")
	rig.Expect(t, "with its file", command(t, s, "mode active --admin-token-file "+rig.ConfigFile(t, "s3cret\r\n")), "active\n")

	for _, line := range []string{"mode off", "mode --nothing", "mode --admin redis://127.0.0.1:1"} {
		_, err := tryCommand(t, s, "", line)
		_, misused := errors.AsType[cli.UsageError](err)
		rig.Expect(t, line+" is a usage error", misused, true)
	}
}

func TestASidecarStartedToObserveWaitsForALaterWord(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	old := join(t, redis.Addr)
	command(t, old, "mode observe")
	command(t, old, "mode active")

	s := join(t, redis.Addr, "--observe")
	rig.Expect(t, "observing, once it has joined", observing(s), true)
	rig.Expect(t, "its flag has spread", observing(join(t, redis.Addr)), false)
	command(t, old, "mode active")
	rig.Fleet{s}.Everywhere("it follows the operator", not(observing))
}
