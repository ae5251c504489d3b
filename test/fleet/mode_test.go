package fleet

import (
	"errors"
	"testing"

	"heatsink/internal/cli"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/sidecartest"
)

func TestObserveEndsTheCacheAndActiveStartsItAfresh(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	rules := sidecartest.ConfigFile(t, "rules: [{match: k, max_age: 1h, invalidate: false}]")
	s := sidecartest.Start(t, redis.Addr, "--config", rules, "--state-dir", t.TempDir())
	conn := s.Dial()
	redis.Do("SET", "k", "old")
	s.Heat(conn, "GET", "k")
	redis.Do("SET", "k", "new")

	expect(t, "the mode", command(t, s, "mode"), "active\n")
	expect(t, "the switch", command(t, s, "mode observe"), "observe\n")
	reply, hit := s.Hit(conn, "GET", "k")
	expect(t, "a hit while observing", hit, false)
	expect(t, "the reply", reply, redistest.Bulk("new"))
	expect(t, "the status", s.Status().Mode, "observe")

	command(t, s, "mode active")
	expect(t, "the cached reply", s.Heat(conn, "GET", "k"), redistest.Bulk("new"))
}

func TestCommandsPresentTheToken(t *testing.T) {
	t.Parallel()
	s := sidecartest.Start(t, redistest.Start(t).Addr, "--admin-token", "s3cret", "--observe", "--state-dir", t.TempDir())
	_, err := tryCommand(t, s, "", "mode active")
	contains(t, err.Error(), "--admin-token")
	expect(t, "with the token", command(t, s, "mode --admin-token s3cret"), "observe\n")
	expect(t, "with its file", command(t, s, "mode active --admin-token-file "+sidecartest.ConfigFile(t, "s3cret\r\n")), "active\n")

	for _, line := range []string{"mode off", "mode --nothing", "mode --admin redis://127.0.0.1:1"} {
		_, err := tryCommand(t, s, "", line)
		_, misused := errors.AsType[cli.UsageError](err)
		expect(t, line+" is a usage error", misused, true)
	}
}

func TestASidecarStartedToObserveWaitsForALaterWord(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	old := join(t, redis.Addr)
	command(t, old, "mode observe")
	command(t, old, "mode active")

	s := join(t, redis.Addr, "--observe")
	expect(t, "observing, once it has joined", observing(s), true)
	expect(t, "its flag has spread", observing(join(t, redis.Addr)), false)
	command(t, old, "mode active")
	everywhere(t, []*sidecar{s}, "it follows the operator", not(observing))
}
