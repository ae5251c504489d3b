package cluster

import (
	"hash/maphash"

	"heatsink/internal/redis/command"
	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
)

var seed = maphash.MakeSeed()

// describe returns a command as one part. One whose keys span slots goes by the
// first, and Redis answers CROSSSLOT.
func describe(cmd Command) part {
	flags := cmd.Spec.Flags
	p := part{raw: cmd.Raw, slot: slotOf(cmd), write: flags.Has(command.Write | command.WritesAll), loose: flags.Has(command.Unknown)}
	p.changes = p.write || cmd.Spec.Name == "spublish"
	for _, key := range cmd.Keys {
		p.keys = p.keys*31 + maphash.Bytes(seed, key.Name)
	}
	p.script = len(cmd.Keys) > 0 && runsScript(cmd.Spec)
	p.multi = len(cmd.Keys) > 1
	if len(cmd.Keys) == 0 && cmd.Spec.Name != "ping" && cmd.Spec.Name != "echo" {
		// A message, say, that announces what was just written. It is not known
		// to be safe to repeat.
		p.after, p.write = true, true
	}
	return p
}

func slotOf(cmd Command) int {
	if len(cmd.Keys) > 0 {
		return topology.Slot(cmd.Keys[0].Name)
	}
	switch args := cmd.Args; cmd.Spec.Name {
	case "spublish":
		if len(args) > 1 {
			return topology.Slot(args[1])
		}
	case "pubsub|shardnumsub":
		if len(args) > 2 {
			return topology.Slot(args[2])
		}
	case "cluster|countkeysinslot", "cluster|getkeysinslot":
		if slot, ok := resp.ParseInt(args[min(2, len(args)-1)]); ok && slot >= 0 && slot < topology.Slots {
			return int(slot)
		}
	}
	return noSlot
}
