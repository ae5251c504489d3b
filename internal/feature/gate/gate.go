// Package gate refuses a command that would give a row a second key or a column a
// second field. Such a twin is neither loaded nor persisted, so without an error its
// client would lose data and not know.
//
// It keeps no state, so any goroutine may use it. It goes on in observe mode, as
// loading and persistence do.
package gate

import (
	"fmt"

	"github.com/tidwall/redcon"

	"heatsink/internal/config/rules"
	"heatsink/internal/feature"
	"heatsink/internal/redis/command"
)

// Gate is a feature.Feature. It must see a command before those that act on its keys.
type Gate struct{}

// Serve implements feature.Feature. It allocates nothing for keys and fields that fit.
func (Gate) Serve(call *feature.Call) {
	spec := call.Spec
	if passes(spec) {
		return
	}
	for _, k := range call.Keys {
		var err error
		if !k.Policy.Binds(k.DB, k.Name) {
			err = k.Policy.CheckKey(k.DB, k.Name)
		} else if k.Policy.HasFields() {
			err = checkFields(k.Policy, spec, call.Args)
		}
		if err != nil {
			call.Reply = redcon.AppendError(nil, fmt.Sprintf("ERR heatsink refuses the key %+.64q: %v", k.Name, err))
			return
		}
	}
}

// passes reports whether a command may name any key:
//   - DEL and UNLINK, so that twins can be cleaned up;
//   - EXEC, whose commands were checked as they were queued;
//   - WATCH, without which a pipelined transaction would run unguarded.
func passes(spec *command.Spec) bool {
	return spec.Name == "del" || spec.Name == "unlink" || spec.Effect != command.None
}

func checkFields(p *rules.Policy, spec *command.Spec, args [][]byte) error {
	fields, stride := fieldsOf(spec, args)
	for i := 0; i < len(fields); i += stride {
		if err := p.CheckField(fields[i]); err != nil {
			return err
		}
	}
	return nil
}
