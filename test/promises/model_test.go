package promises

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/anishathalye/porcupine"

	"heatsink/internal/testutil/rig"
)

const maxCallers = 8

// operation is one command in a history of one key.
type operation struct {
	caller, turn int
	args         []string
	forbidden    bool // by the caller's ACL
}

type keyType uint8

const (
	missingKey keyType = iota
	stringKey
	hashKey // with one field
	setKey  // with one member
)

type keyState struct {
	kind    keyType
	value   string
	expires bool
}

// modelState also counts each caller's commands. Those of one pipeline overlap in
// time, so nothing else would hold them to their order.
type modelState struct {
	key   keyState
	turns [maxCallers]int
}

func keyModel() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return modelState{} },
		Step: func(state, input, output any) (bool, any) {
			s, op := state.(modelState), input.(operation)
			if s.turns[op.caller] != op.turn {
				return false, s
			}
			s.turns[op.caller]++
			if op.forbidden {
				return output == "NOPERM", s
			}
			legal := output == s.key.apply(op.args)
			return legal, s
		},
	}
}

// apply runs a command as Redis does, and returns its reply in normal form.
func (k *keyState) apply(args []string) string {
	name, existed := args[0], k.kind != missingKey
	switch name {
	case "SET":
		*k = keyState{kind: stringKey, value: args[2], expires: len(args) > 3}
		return rig.OK
	case "LIMIT":
		return normalForm("*2\r\n" + k.apply([]string{"INCR"}) + k.apply([]string{"EXPIRE", "", "1000"}))
	case "MGET":
		if k.kind != stringKey {
			return "*3\r\n" + strings.Repeat(rig.Null, 3)
		}
		return "*3\r\n" + strings.Repeat(rig.Bulk(k.value), 2) + rig.Null
	case "ECHO":
		return rig.Bulk(args[1])
	case "EXISTS":
		return flag(existed)
	case "DEL":
		*k = keyState{}
		return flag(existed)
	case "EXPIRE":
		if k.expires = existed; args[2] == "0" {
			*k = keyState{}
		}
		return flag(existed)
	case "PERSIST":
		expired := k.expires
		k.expires = false
		return flag(expired)
	}

	kind := stringKey
	if name[0] == 'H' {
		kind = hashKey
	} else if name == "SADD" {
		kind = setKey
	}
	if name == "GETEX" && k.kind == kind {
		k.expires = true
	}
	switch {
	case existed && k.kind != kind:
		return "WRONGTYPE"
	case kind == setKey:
		k.kind = kind
		return flag(!existed)
	case !strings.Contains(name, "GET"):
		return k.add(kind, delta(args))
	case existed:
		return rig.Bulk(k.value)
	}
	return rig.Null
}

func (k *keyState) add(kind keyType, delta int) string {
	n, err := strconv.Atoi(k.value)
	switch {
	case err != nil && k.kind != missingKey:
		return "not an integer"
	case delta > 0 && n > math.MaxInt64-delta, delta < 0 && n < math.MinInt64-delta:
		return "overflow"
	}
	k.kind, k.value = kind, strconv.Itoa(n+delta)
	return rig.Integer(n + delta)
}

func delta(args []string) int {
	n := 1
	if strings.HasSuffix(args[0], "BY") {
		n, _ = strconv.Atoi(args[len(args)-1])
	}
	if strings.HasPrefix(args[0], "DECR") {
		return -n
	}
	return n
}

func flag(set bool) string {
	if set {
		return rig.Integer(1)
	}
	return rig.Integer(0)
}

// normalForm hides the protocol, and the wording of errors.
func normalForm(reply string) string {
	if reply == "_\r\n" {
		return rig.Null
	}
	kinds := []string{"NOPERM", "WRONGTYPE", "not an integer", "overflow"}
	if i := slices.IndexFunc(kinds, func(kind string) bool { return strings.Contains(reply, kind) }); i >= 0 {
		return kinds[i]
	}
	return reply
}
