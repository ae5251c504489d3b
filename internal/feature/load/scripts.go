package load

import (
	"embed"

	"heatsink/internal/feature/change"
	"heatsink/internal/redis/script"
)

//go:embed lua
var lua embed.FS

var (
	claimStep   = newStep("claim", 0)
	storeStep   = newStep("store", 3)
	releaseStep = newStep("release", 0)
	reclaimStep = newStep("reclaim", 0)
	confirmStep = newStep("confirm", 5)

	exemptScript             = script.Compose(lua, "exempt")
	announceScript           = script.Compose(lua, "announce")
	incrementScript          = script.Compose(lua, "increment", "increment_loaded")
	persistedIncrementScript = change.Extend(script.Compose(lua, "increment", "increment_persisted"))
	swapScript               = script.Compose(lua, "swap")
)

// step is a script of a flight, and the same for a key with a record of changes.
type step struct {
	plain, persisted *script.Script
	putAt            int // the place of the arguments of put, or 0 if it has none
}

func newStep(name string, putAt int) step {
	plain := script.Compose(lua, "prelude", name)
	wrapped := change.AsStep(plain) + script.Compose(lua, "persisted").Source
	return step{plain, change.Extend(script.New(wrapped)), putAt}
}
