package counter

import "heatsink/internal/config/rules"

// Spreading must pay for itself. An epoch has a credit in its record, which all sidecars
// share: each batch that goes to a sub-key adds to it, and each command that the key would
// not have needed otherwise is taken from it. An epoch whose credit is used up is closed.
//
// While a key is whole, a sidecar keeps a lead of its own, which says whether an epoch would
// pay: how far the commands that could be spread are ahead of those that would need the rest.

// cost is work for Redis, in parts of a command. Those inside scripts count.
type cost int64

const (
	oneCommand cost = 32

	// batchGain is what it is worth to keep a batch off the key's node. A batch of one
	// increment has saved Redis as a whole nothing, and gets loneGain.
	batchGain = oneCommand / 2
	loneGain  = 1
	// takeGain is what a batch of takes saves: on the key itself it is a script of three commands or more.
	takeGain = 2 * oneCommand

	reportCost = 6 * oneCommand
	lotCost    = 4 * oneCommand

	// trialCredit is what an epoch starts with, and the most that it can save up.
	trialCredit = 1024 * oneCommand

	// neededLead starts an epoch. Reads take the lead no lower than leastLead. An epoch that has not
	// paid takes it to owedLead, so that the next trial adds at most a command in 32.
	neededLead = 32 * batchGain
	leastLead  = -256 * batchGain
	owedLead   = -32 * trialCredit / oneCommand * batchGain
)

func shardsOf(p *rules.Policy) int { return max(p.Split, p.Stock) }

func foldCost(shards int) cost   { return cost(shards+7) * oneCommand }
func readCost(shards int) cost   { return cost(shards+8) * oneCommand }
func gatherCost(shards int) cost { return cost(12*shards+50) * oneCommand } // with the next epoch's opening
