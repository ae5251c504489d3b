package localcache

import "sync/atomic"

// Relief must pay for itself. A credit is the commands that Redis has been spared, less those
// that the sidecar has sent to bring that about. While there is none, each missed chance adds a
// little, so that trying again costs Redis under 1% more.
const (
	commandCredit = 1 << 11
	hitCredit     = commandCredit * 7 / 8 // so that what only breaks even is left alone
	missCredit    = commandCredit / 128
	fillCost      = 2 * commandCredit // the PTTL and the read
	firstCredit   = 8 * fillCost
	maxCredit     = 128 * fillCost
)

// credit is safe for any goroutine. Its zero value has firstCredit.
type credit struct{ beyondFirst atomic.Int32 }

func (c *credit) left() int32 { return firstCredit + c.beyondFirst.Load() }

func (c *credit) earn(amount int32) {
	if c.left() < maxCredit {
		c.beyondFirst.Add(amount)
	}
}

// spend leaves no greater debt than exhaust does.
func (c *credit) spend(commands int) {
	if c.beyondFirst.Add(-int32(commands)*commandCredit) < -2*firstCredit {
		c.exhaust()
	}
}

func (c *credit) exhaust() { c.beyondFirst.Store(-2 * firstCredit) }
