package session

import (
	"maps"
	"slices"
	"strings"

	"heatsink/internal/redis/resp"
)

// Settings is what a client has told Redis about its connection, and that changes no
// reply: its name, its library, NO-EVICT and CAPA. It holds the latest command for each,
// and Redis knows five. A Settings never changes, so it can be shared. Nil has none.
type Settings map[string][]string

// IsSetting reports whether a command, by its name in the table, goes into Settings.
// So does HELLO, if it gives a name.
func IsSetting(name string) bool {
	switch name {
	case "client|setname", "client|setinfo", "client|no-evict", "client|capa":
		return true
	}
	return false
}

// With returns s after a setting or a HELLO that Redis has accepted. It copies args.
func (s Settings) With(args [][]byte) Settings {
	words := resp.Words(args)
	if strings.EqualFold(words[0], "hello") {
		for i := 2; i+1 < len(words); i += 2 {
			if strings.EqualFold(words[i], "auth") {
				i++
			} else if strings.EqualFold(words[i], "setname") { // its user may not be allowed CLIENT SETNAME
				s = s.with("setname", []string{"SETNAME", words[i+1]})
			}
		}
		return s
	}
	what := strings.ToLower(words[1])
	if what == "setinfo" {
		if len(words) < 3 {
			return s
		}
		what = strings.ToLower(words[2])
	}
	switch what {
	case "setname", "lib-name", "lib-ver", "no-evict", "capa":
		return s.with(what, words)
	}
	return s
}

func (s Settings) without(what string) Settings {
	left := maps.Clone(s)
	delete(left, what)
	return left
}

func (s Settings) with(what string, command []string) Settings {
	return s.Then(Settings{what: command})
}

// Then returns s with later applied to it.
func (s Settings) Then(later Settings) Settings {
	if len(later) == 0 {
		return s
	}
	both := make(Settings, len(s)+len(later))
	maps.Copy(both, s)
	maps.Copy(both, later)
	return both
}

// AfterReset returns what RESET leaves, which is the library.
func (s Settings) AfterReset() Settings {
	left := maps.Clone(s)
	maps.DeleteFunc(left, func(what string, _ []string) bool { return !strings.HasPrefix(what, "lib-") })
	return left
}

// Lasting returns the names of the settings in s that Commands cannot take back.
func (s Settings) Lasting() string {
	return strings.Join(slices.Concat(s["capa"], s["no-evict"]), " ")
}

// Commands returns what gives s to a connection that has had.
func (s Settings) Commands(had Settings, protocol string) (commands [][]string) {
	for what, args := range had {
		if s[what] == nil && what != "capa" && what != "no-evict" {
			commands = append(commands, append(slices.Clone(args[:len(args)-1]), ""))
		}
	}
	for what, args := range s {
		if !slices.Equal(args, had[what]) {
			commands = append(commands, args)
		}
	}
	for i, args := range commands {
		if args[0] == "SETNAME" {
			commands[i] = append([]string{"HELLO", protocol}, args...)
		}
	}
	return commands
}

// Name returns the name that the client has given itself, or "".
func (s Settings) Name() string {
	if words := s["setname"]; len(words) > 0 {
		return words[len(words)-1]
	}
	return ""
}
