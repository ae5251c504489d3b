package load

import (
	"embed"

	"heatsink/internal/script"
)

//go:embed lua
var lua embed.FS

var (
	claimScript     = script.Compose(lua, "prelude", "claim")
	storeScript     = script.Compose(lua, "prelude", "store")
	releaseScript   = script.Compose(lua, "prelude", "release")
	reclaimScript   = script.Compose(lua, "prelude", "reclaim")
	confirmScript   = script.Compose(lua, "prelude", "confirm")
	exemptScript    = script.Compose(lua, "exempt")
	announceScript  = script.Compose(lua, "announce")
	incrementScript = script.Compose(lua, "increment")
	swapScript      = script.Compose(lua, "swap")
)
