package proxy

import (
	"time"

	"heatsink/internal/redis/command"
)

// This file notes the repeats in a client's batch, for Call.Repeats.

// run is a series of equal commands on one key, with nothing between them.
type run struct {
	spec    *command.Spec
	key     uint64
	started time.Duration
	next    uint64 // the place in the batch of the command that would continue it
	passed  int    // how many features let the latest one pass
}

// noteRun follows the features' turn. Their own answer ends a run.
func (c *client) noteRun(k *call, r *request) {
	switch {
	case k.reply != nil || len(r.keys) != 1:
		c.seam.run = run{}
	case k.continuesRun():
		c.seam.run.next, c.seam.run.passed = k.place+1, k.turn
	default:
		c.seam.run = run{r.spec, r.keys[0].hash, c.now, k.place + 1, k.turn}
	}
}
