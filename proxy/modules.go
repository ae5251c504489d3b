package proxy

import (
	"bytes"
	"cmp"
	"time"

	"golang.org/x/time/rate"

	"heatsink/internal/expiring"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/session"
)

const (
	// maxModuleCommands bounds the names that Redis has been asked about.
	maxModuleCommands = 1024
	longestName       = 64
	// infoLife is how long its answer holds, since a module can be loaded or replaced.
	infoLife = time.Minute
)

// modules is what Redis has said of the commands that are not in the table.
type modules struct {
	known  *expiring.Map[string, *command.Spec] // nil if Redis does not know it either
	asking *rate.Limiter                        // so that made-up names cost Redis little
}

func newModules() modules {
	return modules{expiring.New[string, *command.Spec](maxModuleCommands, infoLife), rate.NewLimiter(10, 100)}
}

// learn returns the keys and flags of a module's command, or else spec. It may wait.
func (c *client) learn(spec *command.Spec, cmd *resp.Command) *command.Spec {
	if !spec.Flags.Has(command.Unknown) || len(cmd.Args) == 0 || len(cmd.Args[0]) > longestName ||
		!command.Lookup(cmd.Args[:1]).Flags.Has(command.Unknown) || c.session.Access != session.Granted {
		return spec
	}
	m, name, id := &c.server.modules, string(bytes.ToLower(cmd.Args[0])), c.session.Scope
	known, current := m.known.GetShared(name)
	if !current && m.asking.Allow() {
		c.unlocked(func() {
			if replies := c.server.backend.AskApart(id, []string{"COMMAND", "INFO", name}); replies != nil && !resp.IsError(replies[0]) {
				known = command.FromInfo(replies[0])
			}
		})
		m.known.Put(name, known)
	}
	return cmp.Or(known, spec)
}
