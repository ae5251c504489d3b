package stampede

import (
	"embed"

	"heatsink/internal/redis/script"
)

//go:embed lua
var lua embed.FS

var (
	extendScript  = compose("extend")
	earlyScript   = compose("early")
	replaceScript = compose("replace").Compact()
	leaseScript   = compose("lease")
	releaseScript = compose("release")
)

func compose(names ...string) *script.Script {
	return script.Compose(lua, append([]string{script.Clock, "prelude"}, names...)...)
}
