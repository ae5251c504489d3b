package counter

import (
	"embed"

	"heatsink/internal/change"
	"heatsink/internal/script"
)

//go:embed lua
var lua embed.FS

var (
	lookScript       = script.Compose(lua, "prelude", "look")
	holdScript       = script.Compose(lua, "prelude", "hold")
	createScript     = script.Compose(lua, "prelude", "create")
	openScript       = script.Compose(lua, "prelude", "open")
	addScript        = script.Compose(lua, "prelude", "add")
	takeBucketScript = script.Compose(lua, "prelude", "take_bucket")
	snapshotScript   = script.Compose(lua, "prelude", "snapshot")
	foldScript       = change.NewFold(script.Compose(lua, "prelude", "fold"))
	finishScript     = script.Compose(lua, "prelude", "finish")
	indexTouchScript = script.Compose(lua, "prelude", "index_touch")
	indexDropScript  = script.Compose(lua, "index_drop")
	takeScript       = script.Compose(lua, "take")
)

func call(s *script.Script, key string, args ...string) script.Call {
	return script.Call{Script: s, Keys: []string{key}, Args: args}
}
