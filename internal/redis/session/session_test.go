package session_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

// after returns a granted client's state after steps of the form "command > reply". The usual reply is +OK.
func after(steps ...string) session.State {
	state := session.State{Access: session.Granted}
	for _, step := range steps {
		words, reply, given := strings.Cut(step, " > ")
		if !given {
			reply = "+OK"
		}
		cmd := resp.NewCommand(strings.Fields(words)...)
		if spec := command.Lookup(cmd.Args); session.Follows(spec) {
			followed := session.NewCommand(spec, cmd)
			clear(cmd.Raw) // it was only borrowed
			state.Apply(followed, []byte(reply+"\r\n"))
		}
	}
	return state
}

func steps(script string) []string { return strings.Split(script, "; ") }

func TestTheScopeFollowsWhatRedisAccepts(t *testing.T) {
	ann := session.Scope{LoggedIn: true, User: "ann", Password: "p"}
	for script, want := range map[string]session.Scope{
		"AUTH p":                                {LoggedIn: true, User: "default", Password: "p"},
		"AUTH ann p; AUTH bob q > -WRONGPASS":   ann,
		"HELLO 3; HELLO":                        {RESP3: true},
		"HELLO 3; HELLO 2 SETNAME n auth ann p": ann,
		"HELLO 3 SETNAME auth":                  {RESP3: true},
		"HELLO 3 AUTH ann p > -WRONGPASS":       {},
		"SELECT 3; SELECT 99 > -ERR range":      {DB: 3},
		"HELLO 3 AUTH ann p; SELECT 3; RESET":   {},
		"SELECT 3; RESET > -NOPERM":             {DB: 3},
	} {
		if got := after(steps(script)...).Scope; got != want {
			t.Errorf("%s: got %+v, want %+v", script, got, want)
		}
	}
}

func TestAClientIsPlainOnlyWithoutStateThatALaneLacks(t *testing.T) {
	for script, want := range map[string]bool{
		"CLIENT SETNAME n; SELECT 1; HELLO 3":      true,
		"MULTI":                                    false,
		"MULTI > -NOPERM":                          true,
		"MULTI; MULTI > -ERR nested":               false,
		"WATCH k; MULTI; EXEC > *-1":               true,
		"WATCH k; MULTI; EXEC > -EXECABORT":        true,
		"WATCH k; MULTI; DISCARD":                  true,
		"WATCH k; EXEC > -ERR EXEC without MULTI":  false,
		"WATCH k; UNWATCH":                         true,
		"WATCH k; MULTI; UNWATCH > +QUEUED":        false,
		"MULTI; SELECT 1 > +QUEUED; EXEC > *1":     false,
		"CLIENT TRACKING ON":                       false,
		"CLIENT TRACKING ON; client tracking off":  true,
		"CLIENT NO-TOUCH ON; CLIENT TRACKING OFF":  false,
		"CLIENT NO-TOUCH ON; CLIENT NO-TOUCH OFF":  true,
		"HELLO 3 FUTURE option":                    false,
		"HELLO 4 AUTH ann p > -NOPROTO":            true,
		"HELLO 3 AUTH ann p > -WRONGPASS":          true,
		"HELLO 3 AUTH a p AUTH b q > -WRONGPASS":   false,
		"HELLO 3 AUTH ann p SETNAME é > -ERR name": false,
		"RESET":                                  false,
		"HELLO 3 FUTURE; WATCH k; RESET; AUTH p": true,
		"CLIENT TRACKING ON; MULTI; RESET; AUTH p": true,
		"AUTH " + strings.Repeat("p", 32<<10):      false,
	} {
		if state := after(steps(script)...); state.Plain() != want {
			t.Errorf("%.60s: plain is %t", script, !want)
		}
	}
}

func TestSomeQueuedCommandsEndThePairingOfReplies(t *testing.T) {
	for queued, want := range map[string]bool{
		"HELLO 3": true, "SUBSCRIBE c": true, "CLIENT REPLY OFF": true, "MONITOR": true, "SELECT 1": false, "CLIENT SETNAME n": false,
	} {
		if after("MULTI", queued+" > +QUEUED").Raw != want {
			t.Errorf("%s: raw is %t", queued, !want)
		}
	}
}

func TestClientReplyMutesTheNextCommands(t *testing.T) {
	for script, want := range map[string][2]bool{
		"CLIENT REPLY OFF":                    {true, true},
		"client reply skip":                   {true, false},
		"CLIENT REPLY OFF; CLIENT REPLY SKIP": {true, true},
		"CLIENT REPLY OFF; CLIENT REPLY ON":   {},
		"CLIENT REPLY OFF; RESET":             {},
		"CLIENT REPLY OFF > -NOPERM":          {},
	} {
		state := after(steps(script)...)
		if got := [2]bool{state.Begin(), state.Begin()}; got != want {
			t.Errorf("%s: muted %v, want %v", script, got, want)
		}
	}
}

func TestAProbeSetsAccess(t *testing.T) {
	for _, tc := range []struct {
		before session.Access
		reply  string
		want   session.Access
	}{
		{session.Unproven, "+PONG", session.Granted},
		{session.Unproven, "-NOPERM ping", session.Granted},
		{session.Unproven, "-NOAUTH", session.Denied},
		{session.Unproven, "-ERR max number of clients", session.Unproven},
		{session.Unproven, "-DENIED", session.Unproven},
		{session.Unproven, "-CLUSTERDOWN", session.Unproven},
		{session.Denied, "+PONG", session.Tolerated},
		{session.Tolerated, "+PONG", session.Tolerated},
		{session.Tolerated, "-NOAUTH", session.Denied},
	} {
		state := session.State{Access: tc.before}
		if state.Probed([]byte(tc.reply + "\r\n")); state.Access != tc.want {
			t.Errorf("%s in %d: got %d, want %d", tc.reply, tc.before, state.Access, tc.want)
		}
	}
}

func TestOnlyTheDefaultUserHasTenants(t *testing.T) {
	same := func(a, b string) bool { return after(a).Scope.Identity() == after(b).Scope.Identity() }
	if !same("AUTH ann x:1", "AUTH ann y:2") || !same("AUTH x:1", "AUTH x:2") || same("AUTH x:1", "AUTH y:1") || same("AUTH p", "PING") {
		t.Error("clients share a user that should not, or the other way round")
	}
}

func TestSettingsAreReplayedByDifference(t *testing.T) {
	const name, library = "CLIENT SETNAME n", "CLIENT SETINFO LIB-NAME l"
	for _, tc := range []struct {
		had, wanted string
		want        []string
	}{
		{"PING", name + "; " + library, []string{library, name}},
		{name + "; " + library, name + "; " + library, nil},
		{name + "; " + library, "CLIENT SETNAME m; " + library, []string{"CLIENT SETNAME m"}},
		{name + "; " + library, "PING", []string{"CLIENT SETINFO LIB-NAME ", "CLIENT SETNAME "}},
		{"PING", "HELLO 3 AUTH setname p SETNAME n", []string{"HELLO 3 SETNAME n"}},
		{"HELLO 3 SETNAME n", "PING", []string{"HELLO 3 SETNAME "}},
		{"CLIENT NO-EVICT ON", "PING", nil},
		{"PING", name + " > -ERR name", nil},
		{"PING", name + "; " + library + "; CLIENT NO-EVICT ON; RESET", []string{library}},
		{"PING", "MULTI; " + name + " > +QUEUED; EXEC > *1", []string{name}},
		{"PING", "MULTI; " + name + " > +QUEUED; EXEC > *-1", nil},
		{"PING", "MULTI; " + name + " > +QUEUED; DISCARD; MULTI; EXEC > *0", nil},
	} {
		var got []string
		for _, args := range after(steps(tc.wanted)...).Settings.Commands(after(steps(tc.had)...).Settings, "3") {
			got = append(got, strings.Join(args, " "))
		}
		if slices.Sort(got); !slices.Equal(got, tc.want) {
			t.Errorf("from %q to %q: got %q, want %q", tc.had, tc.wanted, got, tc.want)
		}
	}
}

func TestSettingsThatAreSharedNeverChange(t *testing.T) {
	shared := after("HELLO 3 SETNAME n").Settings
	shared.With(resp.NewCommand("CLIENT", "SETNAME", "m").Args)
	shared.AfterReset()
	shared.Commands(nil, "3")
	session.Settings(nil).Commands(shared, "3")
	if !reflect.DeepEqual(shared, after("HELLO 3 SETNAME n").Settings) {
		t.Errorf("they became %q", shared)
	}
}
