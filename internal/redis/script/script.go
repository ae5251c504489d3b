// Package script runs the sidecar's Lua scripts through a Runner.
// Any goroutine may call anything.
package script

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
)

// Script is a Lua script. It returns only strings, integers and arrays of them,
// which both protocols write alike.
type Script struct{ Source, sha string }

// New returns the script with that source.
func New(source string) *Script { return &Script{Source: source, sha: SHA([]byte(source))} }

//go:embed lua/clock.lua
var clock string

// Clock is the name by which Compose takes this package's lua/clock.lua.
const Clock = "script/clock"

// Compose returns the script that is made of the files lua/NAME.lua, in order.
func Compose(files embed.FS, names ...string) *Script {
	var source []byte
	for _, name := range names {
		if name == Clock {
			source = append(source, clock...)
			continue
		}
		text, err := files.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are part of the program
		}
		source = append(source, text...)
	}
	return New(string(source))
}

// Compact returns the script without comments and indentation. No string in it may have "-- ".
func (s *Script) Compact() *Script {
	return New(regexp.MustCompile(`(?m)^ +| *--( .*)?$`).ReplaceAllString(s.Source, ""))
}

// Millis writes a duration as scripts and commands take one.
func Millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// SHA returns the name by which Redis knows a script.
func SHA(source []byte) string {
	sum := sha1.Sum(source)
	return hex.EncodeToString(sum[:])
}

// Call is a script with its keys and arguments.
type Call struct {
	Script *Script
	Keys   []string
	Args   []string
}

// Eval returns the call as a command that needs nothing loaded.
func (c Call) Eval() []string { return c.command("EVAL", c.Script.Source) }

// EvalSHA returns the call as a command that needs the script to be loaded.
func (c Call) EvalSHA() []string { return c.command("EVALSHA", c.Script.sha) }

func (c Call) command(name, script string) []string {
	return slices.Concat([]string{name, script, strconv.Itoa(len(c.Keys))}, c.Keys, c.Args)
}

// Refusal is an error reply.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Code returns the first word, such as OOM.
func (r Refusal) Code() string {
	code, _, _ := strings.Cut(string(r), " ")
	return code
}

// RefusalIn returns a raw error reply as a Refusal, and nil for any other reply.
func RefusalIn(reply []byte) error {
	if !resp.IsError(reply) {
		return nil
	}
	return Refusal(strings.TrimSpace(string(reply[1:])))
}

// Refused reports whether err is a Refusal.
func Refused(err error) bool {
	_, refused := errors.AsType[Refusal](err)
	return refused
}

// Forbidden reports whether err says that Redis will not let the user do what was asked.
func Forbidden(err error) bool {
	r, _ := errors.AsType[Refusal](err)
	marks := []string{"NOAUTH", "NOPERM", "WRONGPASS", "ERR unknown command", "ACL failure", "user executing the script"}
	return slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(string(r), mark) })
}

// Run runs one call. An error reply is returned as a Refusal. After any other
// error the script may have run.
func (c Call) Run(r Runner) (redcon.RESP, error) {
	replies, err := RunAll(r, c)
	if err != nil {
		return redcon.RESP{}, err
	}
	return replies[0], nil
}

// RunAll is Run for several calls at once, in any order. All are tried, and the
// first Refusal is returned with the replies.
func RunAll(r Runner, calls ...Call) ([]redcon.RESP, error) {
	commands := make([][]string, len(calls))
	for i, c := range calls {
		commands[i] = c.EvalSHA()
	}
	raw, err := r.Do(commands...)
	if err != nil {
		return nil, err
	}
	replies := make([]redcon.RESP, len(calls))
	var refusal error
	for i, reply := range raw {
		if resp.HasPrefix(reply, "-NOSCRIPT") {
			again, err := r.Do(calls[i].Eval())
			if err != nil {
				return nil, err
			}
			reply = again[0]
		}
		if _, replies[i] = redcon.ReadNextRESP(reply); resp.IsError(reply) && refusal == nil {
			refusal = Refusal(replies[i].Data)
		}
	}
	return replies, refusal
}

// Fields takes apart the raw reply to HGETALL in RESP2.
func Fields(reply []byte) map[string]string {
	_, array := redcon.ReadNextRESP(reply)
	fields := make(map[string]string)
	for pair := range slices.Chunk(Elements(array), 2) {
		fields[pair[0].String()] = pair[len(pair)-1].String()
	}
	return fields
}

// Elements returns the elements of an array, or none for any other reply.
func Elements(reply redcon.RESP) []redcon.RESP {
	var elements []redcon.RESP
	reply.ForEach(func(e redcon.RESP) bool {
		elements = append(elements, e)
		return true
	})
	return elements
}
