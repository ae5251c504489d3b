package replay

import (
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/cli/analyze/monitor"
	"heatsink/internal/config/rules"
	"heatsink/internal/redis/command"
	"heatsink/internal/redis/merge"
	"heatsink/internal/redis/resp"
)

const (
	// A client's lines were sent together if they follow each other within pipelineGap. That is
	// more than Redis takes for a small command, and less than a round trip.
	pipelineGap = 20 * time.Microsecond

	// A pipeline is cut at either limit.
	maxPipelined     = 1024
	maxPipelineBytes = 256 << 10
)

// pipeline is the commands that one client has sent together. Its memory serves the next one too.
type pipeline struct {
	client   *client
	at       time.Duration
	requests []request

	bytes []byte
	args  [][]byte
	keys  []keyUse
	names []command.Key

	// What its commands so far mean for the next.
	sent        bool     // one has gone to Redis
	handingOver bool     // one of those is a hand-over
	written     []uint64 // the hashes of the hot keys that they write
}

// request is one command, and what becomes of it.
type request struct {
	resp.Command
	db, size int
	spec     *command.Spec
	keys     []keyUse
	scope    *scope // nil unless it may use the cache and a lane

	path      path
	mergeable bool
	merge     merge.Command
}

// path is how a command is answered.
type path uint8

const (
	toRedis path = iota
	fromCache
	merged
	leadsFill // its read is that of the fill
	inRound   // it is sent with a round, and others may merge into it
)

// keyUse is a key of a command.
type keyUse struct {
	command.Key
	id     uint64 // the same in every run, unlike hash, so that a log always makes the same keys hot
	hash   uint64 // the cache's
	policy *rules.Policy
	hot    bool
	added  int // commands of the sidecar's own that it has caused
}

func (k *keyUse) cacheable() bool { return k.hot && k.policy.Cache }

func (p *pipeline) goesOnWith(line *monitor.Line, gap time.Duration) bool {
	return len(p.requests) > 0 && gap <= pipelineGap && p.client.address == string(line.Client) &&
		len(p.requests) < maxPipelined && len(p.bytes) < maxPipelineBytes
}

func (p *pipeline) begin(c *client, at time.Duration) {
	*p = pipeline{
		client: c, at: at,
		requests: p.requests[:0], bytes: p.bytes[:0], args: p.args[:0], keys: p.keys[:0], names: p.names, written: p.written[:0],
	}
}

// add copies a line, in the form in which its client sent it.
func (p *pipeline) add(line *monitor.Line) {
	from, firstArg := len(p.bytes), len(p.args)
	p.bytes = redcon.AppendArray(p.bytes, line.Argc)
	for _, arg := range line.Args {
		p.bytes = redcon.AppendBulk(p.bytes, arg)
		end := len(p.bytes) - len("\r\n")
		p.args = append(p.args, p.bytes[end-len(arg):end])
	}
	cmd := resp.Command{Raw: p.bytes[from:], Args: p.args[firstArg:], Argc: line.Argc, Partial: len(line.Args) < line.Argc}
	p.requests = append(p.requests, request{Command: cmd, db: line.DB, size: line.Size})
}
