package persist

import (
	"embed"

	"heatsink/internal/redis/script"
)

//go:embed lua
var lua embed.FS

var (
	markScript    = script.Compose(lua, "prelude", "mark")
	claimScript   = script.Compose(lua, "prelude", "move", "claim")
	stampScript   = script.Compose(lua, "prelude", "stamp")
	emptyScript   = script.Compose(lua, "prelude", "move", "empty")
	settleScript  = script.Compose(lua, "prelude", "settle")
	measureScript = script.Compose(lua, "prelude", "measure")
	bidScript     = script.Compose(lua, "prelude", "bid")
	releaseScript = script.Compose(lua, "release")
	resumeScript  = script.Compose(lua, "prelude", "repair_resume")
	advanceScript = script.Compose(lua, "prelude", "repair_advance")
	scanScript    = script.Compose(lua, "scan")
	upgradeScript = script.Compose(lua, "prelude", "upgrade")
)
