package batch

import (
	"slices"
	"strings"
)

// Command is a client's command that a feature has taken over. It is a feature.Pending,
// and a feature embeds it in its own record of the command.
type Command struct {
	Args []string
	// Merges lets a read share the reply to an equal one, if that keeps the order of its
	// Client's commands. Commands with no Client count as one client's.
	Merges bool
	Client uint64

	Ready  <-chan struct{} // closed once Result or Err is final
	Result []byte
	Err    error
}

// Done implements feature.Pending.
func (c *Command) Done() <-chan struct{} { return c.Ready }

// Reply implements feature.Pending.
func (c *Command) Reply() ([]byte, error) { return c.Result, c.Err }

// Request returns what Send sends. A type that embeds a Command may have its own.
func (c *Command) Request() []string { return c.Args }

func (c *Command) embedded() *Command { return c }

// Sendable is any type that embeds a Command.
type Sendable interface {
	Request() []string
	embedded() *Command
}

// Send runs commands in order with one call of do, which is as a Runner's, and sets the
// Result or Err of each. Merged reads share the bytes of a Result.
func Send[C Sendable](do func(...[]string) ([][]byte, error), commands []C) {
	if len(commands) == 0 {
		return
	}
	var requests [][]string
	places := make([]int, len(commands))
	latest, reached := make(map[string]int), make(map[uint64]int) // places, by request and by client
	var before *Command
	for i, sendable := range commands {
		c, args, place := sendable.embedded(), sendable.Request(), len(requests)
		switch {
		case !c.Merges || len(commands) == 1:
		case i > 0 && c.Client == before.Client && slices.Equal(args, requests[places[i-1]]):
			places[i] = places[i-1] // most are in pipelines, and need no look-up
			continue
		default:
			text := strings.Join(args, " ")
			if equal, seen := latest[text]; seen && equal >= reached[c.Client] && slices.Equal(args, requests[equal]) {
				place = equal
			}
			latest[text] = place
		}
		if place == len(requests) {
			requests = append(requests, args)
		}
		places[i], reached[c.Client], before = place, place, c
	}
	replies, err := do(requests...)
	for i, sendable := range commands {
		c := sendable.embedded()
		if c.Err = err; err == nil {
			c.Result = replies[places[i]]
		}
	}
}
