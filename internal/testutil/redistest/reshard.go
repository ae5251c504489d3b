package redistest

import "strconv"

type slotMove struct{ from, to *Server }

// MoveSlot gives a slot and its keys to another primary.
func (c *Cluster) MoveSlot(slot int, to *Server) {
	c.t.Helper()
	c.BeginMove(slot, to)
	c.FinishMove(slot)
}

// BeginMove starts to move a slot. From now on its owner answers -ASK for the
// keys that it does not have.
func (c *Cluster) BeginMove(slot int, to *Server) {
	c.t.Helper()
	from := c.SlotOwner(slot)
	to.Must("CLUSTER", "SETSLOT", strconv.Itoa(slot), "IMPORTING", c.ids[from])
	from.Must("CLUSTER", "SETSLOT", strconv.Itoa(slot), "MIGRATING", c.ids[to])
	c.moves[slot] = slotMove{from, to}
}

// MoveKeys moves these keys of a slot that is being moved, or all if none is given.
func (c *Cluster) MoveKeys(slot int, keys ...string) {
	c.t.Helper()
	move, begun := c.moves[slot]
	if !begun {
		c.t.Fatalf("slot %d is not being moved", slot)
	}
	if len(keys) > 0 {
		move.migrate(keys)
		return
	}
	for {
		keys = Bulks(move.from.Must("CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), "100"))
		if len(keys) == 0 {
			return
		}
		move.migrate(keys)
	}
}

func (m slotMove) migrate(keys []string) {
	m.from.t.Helper()
	command := []string{"MIGRATE", "127.0.0.1", strconv.Itoa(m.to.Port), "", "0", "5000"}
	if m.to.Password != "" {
		command = append(command, "AUTH", m.to.Password)
	}
	m.from.Must(append(append(command, "KEYS"), keys...)...)
}

// FinishMove moves the keys that are left and hands the slot over. From now on
// the old owner answers -MOVED. Replicas hear of it a little later.
func (c *Cluster) FinishMove(slot int) {
	c.t.Helper()
	c.MoveKeys(slot)
	move := c.moves[slot]
	delete(c.moves, slot)
	// Or the new owner may not outbid it, and a late message of the old one take the slot back.
	Eventually(c.t, "the new owner to know the old one's epoch", func() bool {
		return c.nodes(move.to)[move.from].epoch == c.nodes(move.from)[move.from].epoch
	})

	command := []string{"CLUSTER", "SETSLOT", strconv.Itoa(slot), "NODE", c.ids[move.to]}
	move.to.Must(command...)
	move.from.Do(command...) // refused if losing its last slot has made it a replica
	for _, s := range running(c.Servers) {
		if s != move.from && s != move.to {
			s.Do(command...) // refused by replicas
		}
	}
}
