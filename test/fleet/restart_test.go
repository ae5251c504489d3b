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
	"heatsink/internal/testutil/sidecartest"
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

// spawn starts a sidecar that can be killed, and returns it also in the form that request takes.
func spawn(t *testing.T, upstream string, flags ...string) (*sidecartest.Process, *sidecar) {
	process := sidecartest.Spawn(t, upstream, flags...)
	return process, &sidecar{AdminURL: process.AdminURL}
}

func TestEveryChangeSurvivesAKillRightAfterItsReply(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	for _, change := range everyChange {
		process, s := spawn(t, redis.Addr, "--state-dir", dir)
		reply := api(t, s, change)
		process.Kill()
		expect(t, change+" warns", strings.Contains(reply, "warning"), false)
	}
	expect(t, "all are in force", hasEveryChange(start(t, redis.Addr, "--state-dir", dir)), true)
}

func TestAChangeThatWasNotSharedBeforeAKillIsSharedAfterIt(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	other := join(t, redis.Addr)
	api(t, other, `PUT /mode {"mode": "active"}`)
	gone := redistest.Start(t)
	gone.Stop()
	process, s := spawn(t, redis.Addr, "--fleet", "shop", "--fleet-url", gone.Addr, "--connect-timeout", "1s", "--state-dir", dir)
	for _, reply := range accepted(t, s, everyChange[:3]...) {
		expect(t, "it is said to end with the process", strings.Contains(reply, "ends with the process"), false)
	}
	process.Kill()

	join(t, redis.Addr, "--state-dir", dir)
	everywhere(t, []*sidecar{other}, "the changes arrive", func(s *sidecar) bool { return observing(s) && overrides(s) == "z a" && pins(s) == "pinned" })
}

func TestACanaryDoesNotSwitchTheFleetThatItJoins(t *testing.T) {
	t.Parallel()
	redis, dir := redistest.Start(t), t.TempDir()
	canary := start(t, redis.Addr, "--fleet", "canary", "--state-dir", dir)
	for _, change := range everyChange[:3] {
		api(t, canary, change)
	}
	canary.Stop()
	all := []*sidecar{join(t, redis.Addr), join(t, redis.Addr, "--state-dir", dir)}
	everywhere(t, all, "its pin arrives", func(s *sidecar) bool { return pins(s) == "pinned" })
	for _, s := range all {
		expect(t, "its mode or overrides are in force", observing(s) || overrides(s) != "", false)
	}
}

func TestAFileOfControlsThatCannotBeReadIsNotDestroyed(t *testing.T) {
	t.Parallel()
	const later = `{"version": 99, "data": {}}`
	file := filepath.Join(t.TempDir(), "controls.json")
	if err := os.WriteFile(file, []byte(later), 0o600); err != nil {
		t.Fatal(err)
	}
	reply := api(t, start(t, redistest.Start(t).Addr, "--state-dir", filepath.Dir(file)), everyChange[0])
	expect(t, "the change is temporary", strings.Contains(reply, "warning"), false)
	kept, _ := os.ReadFile(file + ".ignored")
	expect(t, "the file", string(kept), later)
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
				expect(t, run.why, s.Mode(), run.starts)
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
		contains(t, api(t, lone, change), `"warning":"this change ends with the process`, "--state-dir", `"temporary":true`)
		expect(t, change+" warns in a fleet", strings.Contains(api(t, member, change), "warning"), false)
	}
	expect(t, "an eviction warns", strings.Contains(api(t, lone, `POST /evict {"keys": ["k"]}`), "warning"), false)
	contains(t, command(t, lone, "mode active"), "active\nwarning: this change ends with the process")
	contains(t, command(t, lone, "prewarm "+sidecartest.ConfigFile(t, "k")), "1 of 1 keys", "warning: this change ends with the process")

	// A reply can be sent back as a request.
	api(t, lone, "PUT /overrides "+api(t, lone, everyChange[1]))
	api(t, lone, "DELETE /pins "+api(t, lone, everyChange[2]))

	redis.Do("ACL", "SETUSER", "default", "-@scripting")
	for _, reply := range accepted(t, member, everyChange...) {
		contains(t, reply, "at this sidecar only", "ends with the process", "--state-dir")
	}
}

func TestAStateDirectoryThatCannotBeWrittenIsUsedOnceItCan(t *testing.T) {
	t.Parallel()
	redis, file := redistest.Start(t), sidecartest.ConfigFile(t, "")
	dir := filepath.Join(file, "state")
	s := start(t, redis.Addr, "--state-dir", dir)
	expect(t, "a request", s.Dial().Do("PING"), "+PONG\r\n")
	expect(t, "the event", recorded(events.State, "", "not saved")(s), true)
	for _, change := range everyChange {
		contains(t, api(t, s, change), "ends with the process, since --state-dir cannot be written")
	}
	expect(t, "warnings", s.Logs.FilterMessageSnippet("--state-dir cannot be written").Len(), 1)

	expect(t, "the removal", os.Remove(file), nil)
	everywhere(t, []*sidecar{s}, "it saves by itself", recorded(events.State, "", "can be saved again"))
	copied := filepath.Join(t.TempDir(), "copy")
	expect(t, "the copy", os.CopyFS(copied, os.DirFS(dir)), nil)
	expect(t, "all were saved", hasEveryChange(start(t, redis.Addr, "--state-dir", copied)), true)
	expect(t, "a further change warns", strings.Contains(api(t, s, everyChange[0]), "warning"), false)
}

func TestAStateDirectoryThatAppearsLaterIsReadBeforeItIsWritten(t *testing.T) {
	t.Parallel()
	redis, volume, link := redistest.Start(t), t.TempDir(), sidecartest.ConfigFile(t, "")
	earlier := start(t, redis.Addr, "--state-dir", volume)
	api(t, earlier, `POST /pins {"key": "earlier"}`)
	earlier.Stop()

	s := start(t, redis.Addr, "--state-dir", link)
	api(t, s, `POST /pins {"key": "later"}`)
	expect(t, "the new link", os.Symlink(volume, link+".new"), nil)
	expect(t, "its move", os.Rename(link+".new", link), nil)
	s.Stop()
	expect(t, "the pins", pins(start(t, redis.Addr, "--state-dir", volume)), "earlier later")
}

func TestAReadOnlyStateDirectoryIsStillRead(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		t.Skip("root can write to any directory")
	}
	redis, dir := redistest.Start(t), t.TempDir()
	s := start(t, redis.Addr, "--state-dir", dir)
	for _, change := range everyChange {
		api(t, s, change)
	}
	s.Stop()
	expect(t, "chmod", os.Chmod(dir, 0o500), nil)
	t.Cleanup(func() { _ = os.Chmod(dir, 0o700) }) // or else its removal fails the test

	s = start(t, redis.Addr, "--state-dir", dir)
	expect(t, "all are in force, with a warning", hasEveryChange(s) && recorded(events.State, "", "not saved")(s), true)
}

// accepted makes changes that the fleet cannot be told of, and returns the replies.
func accepted(t *testing.T, s *sidecar, changes ...string) (replies []string) {
	t.Helper()
	for _, change := range changes {
		r := request(t, s, change)
		expect(t, change, r.status, http.StatusAccepted)
		replies = append(replies, r.body)
	}
	return replies
}
