package proxy

import (
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
)

// A long command is streamed, unless features must see keys that lie past its start.

const (
	// maxRetakenArgs bounds a command that is held for its keys to be seen. It is Redis 6.2's limit.
	maxRetakenArgs = 1 << 20

	errKeysUnseen = resp.ProtocolError("heatsink's rules must see all of a command's keys, and this one is longer than client-buffer or 1048576 arguments")
)

// hidesKeys reports whether a Partial command may go on to name a key whose value
// would be wrong without its features.
func (c *client) hidesKeys(cmd *resp.Command) bool {
	_, complete := command.Lookup(cmd.Args).AppendKeys(nil, cmd.Args, cmd.Argc)
	return !complete && c.rules.Any(func(p *rules.Policy) bool { return p.UsesOrigin() || p.Sharded() })
}

// awaitWhole has the Partial command that was just read come up again, whole.
func (c *client) awaitWhole(cmd *resp.Command) error {
	switch refusal := c.awaitAccess(); {
	case c.session.access == accessDenied:
		return errUnauthenticated
	case refusal != nil:
		return errRefusedPartly
	case cmd.Argc > maxRetakenArgs || !c.commands.Retake(c.server.cfg.ClientBuffer):
		return errKeysUnseen
	}
	return nil
}
