package session

import (
	"bytes"
	"strings"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// Scope is the connection state that a reply can depend on.
type Scope struct {
	LoggedIn       bool // false for a client that never sent credentials
	User, Password string
	DB             int
	RESP3          bool
}

// User is whose rights a connection has. Clients of one User can share connections and
// cached replies, though each has a password or token of its own.
type User struct {
	LoggedIn     bool
	Name, Tenant string
}

// Identity returns the scope's User. Some services have only the default user, and tell
// accounts apart by a password of the form account:secret.
func (s Scope) Identity() User {
	user := User{LoggedIn: s.LoggedIn, Name: s.User}
	if tenant, _, found := strings.Cut(s.Password, ":"); found && s.User == "default" {
		user.Tenant = tenant
	}
	return user
}

// LogsIn reports whether a command gives credentials.
func LogsIn(effect command.Effect, args [][]byte) bool {
	var s Scope
	return s.Apply(effect, args) && s.LoggedIn
}

// Apply follows an AUTH, HELLO or SELECT that Redis accepts. It reports false if
// the command has more to it than is known here.
func (s *Scope) Apply(effect command.Effect, args [][]byte) bool {
	switch {
	case effect == command.Auth && len(args) == 2:
		s.logIn([]byte("default"), args[1])
	case effect == command.Auth && len(args) == 3:
		s.logIn(args[1], args[2])
	case effect == command.Hello:
		return s.hello(args[1:])
	case effect == command.Select && len(args) == 2:
		db, ok := resp.ParseInt(args[1])
		if !ok || db < 0 || db >= 1<<31 {
			return false
		}
		s.DB = int(db)
	default:
		return false
	}
	return true
}

// Protocol is what HELLO is given.
func (s Scope) Protocol() string {
	if s.RESP3 {
		return "3"
	}
	return "2"
}

func (s *Scope) logIn(user, password []byte) {
	s.LoggedIn, s.User, s.Password = true, string(user), string(password)
}

// hello applies [protocol [AUTH user password] [SETNAME name]].
func (s *Scope) hello(args [][]byte) bool {
	if len(args) == 0 {
		return true
	}
	s.RESP3 = string(args[0]) == "3"
	for options := args[1:]; len(options) > 0; {
		switch {
		case len(options) >= 3 && bytes.EqualFold(options[0], []byte("auth")):
			s.logIn(options[1], options[2])
			options = options[3:]
		case len(options) >= 2 && bytes.EqualFold(options[0], []byte("setname")):
			options = options[2:]
		default:
			return false
		}
	}
	return true
}

// MayHaveLoggedIn is about a HELLO that was refused. Before Redis 7.2, it logs in as
// it reads its options, and can fail later.
func MayHaveLoggedIn(args [][]byte, refusal []byte) bool {
	logins := 0
	for _, arg := range args {
		if bytes.EqualFold(arg, []byte("auth")) {
			logins++
		}
	}
	failedFirst := resp.HasPrefix(refusal, "-NOPROTO") || logins == 1 && resp.HasPrefix(refusal, "-WRONGPASS")
	return logins > 0 && !failedFirst
}
