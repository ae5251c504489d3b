package counter

import (
	"embed"

	"heatsink/internal/feature/change"
	"heatsink/internal/redis/script"
)

//go:embed lua
var lua embed.FS

var (
	lookScript       = compose("look")
	reportScript     = compose("report")
	createScript     = compose("create")
	openScript       = compose("open")
	sealScript       = compose("seal")
	sumScript        = compose("unabsorbed", "sum")
	foldScript       = change.NewFold(compose("add_to", "unabsorbed", "fold"))
	takeScript       = change.NewWrite(compose("sale", "take"))
	indexTouchScript = compose("index_touch")
	addScript        = script.Compose(lua, "add")
	finishScript     = script.Compose(lua, "finish")
	takeAloneScript  = script.Compose(lua, "take_alone").Compact()

	format1SealScript   = compose("format1_seal")
	format1FoldScript   = change.NewFold(compose("add_to", "format1_fold"))
	format1FinishScript = compose("format1_finish")
)

func compose(names ...string) *script.Script {
	return script.Compose(lua, append([]string{script.Clock, "prelude"}, names...)...)
}

func call(s *script.Script, key string, args ...string) script.Call {
	return script.Call{Script: s, Keys: []string{key}, Args: args}
}
