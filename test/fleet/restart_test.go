package fleet

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/control/events"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// everyChange has a request for each thing that an operator can set or remove.
var everyChange = []string{
	`PUT /mode {"mode": "observe"}`,
	`PUT /overrides {"overrides": [{"match": "z", "cache": false}, {"match": "a", "threshold": 5}]}`,
	`POST /pins {"key": "pinned"}`, `POST /pins {"key": "gone"}`, `DELETE /pins {"key": "gone"}`,
	`POST /prewarm {"keys": ["gone"]}`, `DELETE /prewarm`, `POST /prewarm {"keys": ["sale"]}`,
}

func hasEveryChange(s *sidecar) bool {
	return observing(s) && !awaitingMode(s) && overrides(s) == "z a" && pins(s) == "pinned" && hot("sale")(s) && !hot("gone")(s)
}

func TestEveryChangeSurvivesAKillRightAfterItsReply(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	for _, change := range everyChange {
		process := rig.Spawn(t, redis.Addr, "--state-dir", dir)
		reply := process.API(change)
		process.Kill()
		rig.Expect(t, change+" warns", strings.Contains(reply, "warning"), false)
	}
	rig.Expect(t, "all are in force", hasEveryChange(start(t, redis.Addr, "--state-dir", dir)), true)
}

func TestAChangeThatWasNotSharedBeforeAKillIsSharedAfterIt(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	other := join(t, redis.Addr)
	other.API(`PUT /mode {"mode": "active"}`)
	gone := redistest.Start(t)
	gone.Stop()
	process := rig.Spawn(t, redis.Addr, "--fleet", "shop", "--fleet-url", gone.Addr, "--connect-timeout", "1s", "--state-dir", dir)
	for _, reply := range accepted(t, process.Ports, everyChange[:3]...) {
		rig.Expect(t, "it is said to end with the process", strings.Contains(reply, "ends with the process"), false)
	}
	process.Kill()

	join(t, redis.Addr, "--state-dir", dir)
	rig.Fleet{other}.Everywhere("the changes arrive", func(s *sidecar) bool { return observing(s) && overrides(s) == "z a" && pins(s) == "pinned" })
}

func TestACanaryDoesNotSwitchTheFleetThatItJoins(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	canary := start(t, redis.Addr, "--fleet", "canary", "--state-dir", dir)
	for _, change := range everyChange[:3] {
		canary.API(change)
	}
	canary.Stop()
	all := rig.Fleet{join(t, redis.Addr), join(t, redis.Addr, "--state-dir", dir)}
	all.Everywhere("its pin arrives", func(s *sidecar) bool { return pins(s) == "pinned" })
	for _, s := range all {
		rig.Expect(t, "its mode or overrides are in force", observing(s) || overrides(s) != "", false)
	}
}

func TestAFileOfControlsThatCannotBeReadIsNotDestroyed(t *testing.T) {
	t.Parallel()
	const later = `{"version": 99, "data": {}}`
	file := filepath.Join(t.TempDir(), "controls.json")
	if err := os.WriteFile(file, []byte(later), 0o600); err != nil {
		t.Fatal(err)
	}
	reply := start(t, redistest.Start(t).Addr, "--state-dir", filepath.Dir(file)).API(everyChange[0])
	rig.Expect(t, "the change is temporary", strings.Contains(reply, "warning"), false)
	kept, _ := os.ReadFile(file + ".ignored")
	rig.Expect(t, "the file", string(kept), later)
}

func TestTheModeAtAStart(t *testing.T) {
	t.Parallel()
	const active, observe = admin.ModeActive, admin.ModeObserve
	for name, flags := range map[string][]string{"alone": nil, "in a fleet": {"--fleet", "shop"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, dir := redistest.Start(t), t.TempDir()
			for _, run := range []struct {
				why          string
				flag         string
				starts, then admin.Mode
			}{
				{"nothing was chosen", "--observe", observe, ""},
				{"the flag is no choice", "--observe=false", active, ""},
				{"the flag is new", "--observe", observe, active},
				{"the choice wins over the same flag", "--observe", active, ""},
				{"and does so again", "--observe", active, ""},
				{"the flag is removed", "--observe=false", active, ""},
				{"the flag is added", "--observe", observe, ""},
				{"and holds at the next start", "--observe", observe, observe},
				{"removing it does not undo a choice", "--observe=false", observe, active},
				{"the last choice", "--observe=false", active, ""},
			} {
				s := start(t, redis.Addr, append([]string{"--state-dir", dir, run.flag}, flags...)...)
				redistest.Eventually(t, "the sidecar is ready", s.Ready)
				rig.Expect(t, run.why, s.Mode(), run.starts)
				if run.then != "" {
					command(t, s, "mode "+string(run.then))
				}
				s.Stop()
			}
		})
	}
}

func TestAChangeWithNoPlaceToBeKeptSaysSo(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	lone, member := start(t, redis.Addr), join(t, redis.Addr)
	for _, change := range everyChange {
		rig.Contains(t, lone.API(change), `"warning":"this change ends with the process`, "--state-dir", `"temporary":true`)
		rig.Expect(t, change+" warns in a fleet", strings.Contains(member.API(change), "warning"), false)
	}
	rig.Expect(t, "an eviction warns", strings.Contains(lone.API(`POST /evict {"keys": ["k"]}`), "warning"), false)
	rig.Contains(t, command(t, lone, "mode active"), "active\nwarning: this change ends with the process")
	rig.Contains(t, command(t, lone, "prewarm "+rig.ConfigFile(t, "k")), "1 of 1 keys", "warning: this change ends with the process")

	// A reply can be sent back as a request.
	lone.API("PUT /overrides " + lone.API(everyChange[1]))
	lone.API("DELETE /pins " + lone.API(everyChange[2]))

	redis.Do("ACL", "SETUSER", "default", "-@scripting")
	for _, reply := range accepted(t, member.Ports, everyChange...) {
		rig.Contains(t, reply, "at this sidecar only", "ends with the process", "--state-dir")
	}
}

func TestAStateDirectoryThatCannotBeWrittenIsUsedOnceItCan(t *testing.T) {
	t.Parallel()
	redis, file := redistest.Start(t), rig.ConfigFile(t, "")
	dir := filepath.Join(file, "state")
	s := start(t, redis.Addr, "--state-dir", dir)
	rig.Expect(t, "a request", s.Dial().Do("PING"), "+PONG\r\n")
	rig.Expect(t, "the event", recorded(events.State, "", "not saved")(s), true)
	for _, change := range everyChange {
		rig.Contains(t, s.API(change), "ends with the process, since --state-dir cannot be written")
	}
	rig.Expect(t, "warnings", s.Logs.FilterMessageSnippet("--state-dir cannot be written").Len(), 1)

	rig.Expect(t, "the removal", os.Remove(file), nil)
	rig.Fleet{s}.Everywhere("it saves by itself", recorded(events.State, "", "can be saved again"))
	copied := filepath.Join(t.TempDir(), "copy")
	rig.Expect(t, "the copy", os.CopyFS(copied, os.DirFS(dir)), nil)
	rig.Expect(t, "all were saved", hasEveryChange(start(t, redis.Addr, "--state-dir", copied)), true)
	rig.Expect(t, "a further change warns", strings.Contains(s.API(everyChange[0]), "warning"), false)
}

func TestAStateDirectoryThatAppearsLaterIsReadBeforeItIsWritten(t *testing.T) {
	t.Parallel()
	redis, volume, link := redistest.Start(t), t.TempDir(), rig.ConfigFile(t, "")
	earlier := start(t, redis.Addr, "--state-dir", volume)
	earlier.API(`POST /pins {"key": "earlier"}`)
	earlier.Stop()

	s := start(t, redis.Addr, "--state-dir", link)
	s.API(`POST /pins {"key": "later"}`)
	rig.Expect(t, "the new link", os.Symlink(volume, link+".new"), nil)
	rig.Expect(t, "its move", os.Rename(link+".new", link), nil)
	s.Stop()
	rig.Expect(t, "the pins", pins(start(t, redis.Addr, "--state-dir", volume)), "earlier later")
}

func TestAReadOnlyStateDirectoryIsStillRead(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		t.Skip("root can write to any directory")
	}
	redis, dir := redistest.Start(t), t.TempDir()
	s := start(t, redis.Addr, "--state-dir", dir)
	for _, change := range everyChange {
		s.API(change)
	}
	s.Stop()
	rig.Expect(t, "chmod", os.Chmod(dir, 0o500), nil)
	t.Cleanup(func() { _ = os.Chmod(dir, 0o700) }) // or else its removal fails the test

	s = start(t, redis.Addr, "--state-dir", dir)
	rig.Expect(t, "all are in force, with a warning", hasEveryChange(s) && recorded(events.State, "", "not saved")(s), true)
}

// accepted makes changes that the fleet cannot be told of, and returns the replies.
func accepted(t *testing.T, s rig.Ports, changes ...string) (replies []string) {
	t.Helper()
	for _, change := range changes {
		r := s.TryAPI(change)
		rig.Expect(t, change, r.Status, http.StatusAccepted)
		replies = append(replies, r.Body)
	}
	return replies
}
