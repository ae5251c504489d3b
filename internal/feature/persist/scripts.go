package persist

import (
	"embed"

	"heatsink/internal/redis/script"
)

//go:embed lua
var lua embed.FS

var (
	markScript    = compose("mark")
	claimScript   = compose("move", "claim")
	stampScript   = compose("stamp")
	emptyScript   = compose("move", "empty")
	settleScript  = compose("settle")
	measureScript = compose("measure")
	bidScript     = compose("bid")
	releaseScript = script.Compose(lua, "release")
	resumeScript  = compose("repair_resume")
	advanceScript = compose("repair_advance")
	scanScript    = script.Compose(lua, "scan")
	upgradeScript = compose("upgrade")
)

func compose(names ...string) *script.Script {
	return script.Compose(lua, append([]string{script.Clock, "prelude"}, names...)...)
}
