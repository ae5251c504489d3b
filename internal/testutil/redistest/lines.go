package redistest

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The methods here take each command as one line, which Words splits. A wanted
// reply is the start of a reply. No reply starts with another, so a whole one
// matches only itself.

// Words splits a command at white space, except within backquotes.
func Words(command string) (args []string) {
	const space = " \t\r\n"
	for {
		if command = strings.TrimLeft(command, space); command == "" {
			return args
		}
		if command[0] == '`' {
			if quoted, rest, closed := strings.Cut(command[1:], "`"); closed {
				args, command = append(args, quoted), rest
				continue
			}
		}
		end := strings.IndexAny(command, space)
		if end < 0 {
			end = len(command)
		}
		args, command = append(args, command[:end]), command[end:]
	}
}

// Pipeline encodes commands.
func Pipeline(commands ...string) string {
	var raw strings.Builder
	for _, command := range commands {
		raw.WriteString(Encode(Words(command)...))
	}
	return raw.String()
}

// Ask sends a command and returns the next reply.
func (c *Conn) Ask(command string) string {
	c.t.Helper()
	return c.Do(Words(command)...)
}

// SendPipeline writes commands at once, and does not wait for their replies.
func (c *Conn) SendPipeline(commands ...string) {
	c.t.Helper()
	c.SendRaw(Pipeline(commands...))
}

// Run sends commands one by one, none of which may fail.
func (c *Conn) Run(commands ...string) {
	c.t.Helper()
	for _, command := range commands {
		c.RunPipeline(command)
	}
}

// RunPipeline is Run in one write. It returns the last reply.
func (c *Conn) RunPipeline(commands ...string) (last string) {
	c.t.Helper()
	c.SendPipeline(commands...)
	for _, command := range commands {
		if last = c.Read(); last[0] == '-' {
			c.t.Fatalf("%.300s: %q", command, last)
		}
	}
	return last
}

// Expect sends commands one by one. They alternate with the wanted replies.
func (c *Conn) Expect(commandsAndReplies ...string) {
	c.t.Helper()
	for pair := range slices.Chunk(commandsAndReplies, 2) {
		c.ExpectPipeline(pair...)
	}
}

// ExpectPipeline is Expect in one write.
func (c *Conn) ExpectPipeline(commandsAndReplies ...string) {
	c.t.Helper()
	var commands []string
	for i := 0; i < len(commandsAndReplies); i += 2 {
		commands = append(commands, commandsAndReplies[i])
	}
	c.SendPipeline(commands...)
	for i, command := range commands {
		if got, want := c.Read(), commandsAndReplies[2*i+1]; !strings.HasPrefix(got, want) {
			c.t.Fatalf("%.300s: got %.300q, want %.300q", command, got, want)
		}
	}
}

// ExpectNext reads the wanted replies or pushes.
func (c *Conn) ExpectNext(wants ...string) {
	c.t.Helper()
	for i, want := range wants {
		if got := c.Read(); !strings.HasPrefix(got, want) {
			c.t.Fatalf("reply %d: got %.300q, want %.300q", i+1, got, want)
		}
	}
}

// Await repeats a command until it gets the wanted reply.
func (c *Conn) Await(command, want string) {
	c.t.Helper()
	Eventually(c.t, command+" to give "+strconv.Quote(want), func() bool { return strings.HasPrefix(c.Ask(command), want) })
}

// ReadWithin reports whether a reply, or the connection's end, came within limit.
func (c *Conn) ReadWithin(limit time.Duration) (reply string, answered bool) {
	usual := c.Timeout
	c.Timeout = limit
	reply, err := c.TryRead()
	c.Timeout = usual
	return reply, !errors.Is(err, os.ErrDeadlineExceeded)
}

// ExpectSilence listens for a moment for a reply that must not come yet.
func (c *Conn) ExpectSilence() {
	c.t.Helper()
	if reply, answered := c.ReadWithin(100 * time.Millisecond); answered {
		c.t.Fatalf("got %q, want no reply yet", reply)
	}
}
