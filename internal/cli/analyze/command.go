package analyze

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"heatsink/internal/cli"
	"heatsink/internal/config"
)

const (
	defaultLength = 30 * time.Second
	maxLag        = 2 * time.Second
)

// Command is heatsink analyze on a command line.
type Command struct {
	flags  *pflag.FlagSet
	length time.Duration
	json   bool
}

// NewCommand adds the command's own flags to flags, which must also get the sidecar's.
func NewCommand(flags *pflag.FlagSet) *Command {
	c := &Command{flags: flags}
	flags.DurationVar(&c.length, "for", defaultLength, "how long to listen to --upstream, a `DURATION`")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return c
}

// Run analyzes the log that operands name, or else the upstream. MONITOR slows Redis, so it
// takes the flag to ask for that: an upstream in the environment or the file is not enough.
func (c *Command) Run(ctx context.Context, p cli.Process, cfg *config.Config, operands []string) (err error) {
	var report *Report
	progress := Progress{Writer: p.Stderr, Terminal: p.StderrTerminal}
	switch live := c.flags.Changed("upstream"); {
	case live && len(operands) > 0:
		return cli.Usagef("give either a FILE or --upstream, not both")
	case live && c.length <= 0:
		return cli.Usagef("--for must be above 0, such as 30s")
	case live:
		report, err = Live(ctx, cfg, Limits{Length: c.length, MaxLag: maxLag}, progress)
	case len(operands) == 0:
		return cli.Usagef("want heatsink analyze FILE for a log of redis-cli monitor (- is standard input), or --upstream URL to listen to a server")
	case c.flags.Changed("for"):
		return cli.Usagef("--for goes with --upstream; a FILE is read to its end")
	case operands[0] == "-":
		report, err = Log(ctx, cfg, "standard input", p.Stdin, progress)
	case isAddress(operands[0]): // an error about the file would repeat its password
		return cli.Usagef("the address of Redis goes after --upstream")
	default:
		report, err = File(ctx, cfg, operands[0], progress)
	}
	if err != nil {
		return err
	}
	if c.json {
		return report.PrintJSON(p.Stdout)
	}
	return report.Print(p.Stdout)
}

func isAddress(operand string) bool {
	_, noFile := os.Stat(operand)
	return noFile != nil && (strings.Contains(operand, "://") || strings.Contains(operand, "@"))
}
