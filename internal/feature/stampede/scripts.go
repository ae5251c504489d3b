package stampede

import (
	"embed"

	"heatsink/internal/redis/script"
)

//go:embed lua
var lua embed.FS

var (
	extendScript  = script.Compose(lua, "prelude", "extend")
	earlyScript   = script.Compose(lua, "prelude", "early")
	replaceScript = script.Compose(lua, "prelude", "replace").Compact()
	leaseScript   = script.Compose(lua, "prelude", "lease")
	releaseScript = script.Compose(lua, "prelude", "release")
)
