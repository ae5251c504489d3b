package command

import (
	"bytes"
	"slices"
	"strings"

	"heatsink/internal/redis/resp"
)

const (
	longestName  = 64      // bytes of a name that Redis gives; the rest is cut
	mostKeySpecs = 64      // a command with more has the keys of first, last and step
	lastPosition = 1 << 20 // a larger position or step is malformed
)

// The fields of one command in the reply to COMMAND INFO.
const (
	infoName = iota
	_        // arity
	infoFlags
	infoFirstKey
	infoLastKey
	infoKeyStep
	_            // ACL categories
	_            // tips
	infoKeySpecs // since Redis 7.0
)

// deterministicReads are the modules' commands whose reply depends only on their arguments and their one key.
// Time series are left out: a write to one key can change another, through a compaction rule.
var deterministicReads = strings.Fields(`
	json.get json.type json.strlen json.arrlen json.arrindex json.objkeys json.objlen json.resp
	bf.exists bf.mexists bf.card cf.exists cf.mexists cf.count cms.query topk.query topk.count topk.list`)

// FromInfo describes a command that is not in the table, such as a module's, from the
// whole reply to COMMAND INFO name in either protocol. It returns nil if the reply is
// an error, has no such command or is malformed. The reply is borrowed.
//
// Unless Redis calls the command read-only, it is taken to block and to write both its
// keys and others, since nothing holds a module to what it declares.
func FromInfo(reply []byte) *Spec {
	entries := resp.Elements(reply)
	if len(entries) != 1 {
		return nil
	}
	info := resp.Elements(entries[0])
	if len(info) <= infoKeyStep {
		return nil
	}
	name, flags := text(info[infoName]), info[infoFlags]
	keys, ok := keyRange(number(info[infoFirstKey]), number(info[infoLastKey]), number(info[infoKeyStep]))
	if name == "" || flags[0] != '*' && flags[0] != '~' || !ok {
		return nil
	}
	if hasFlag(flags, "movablekeys") && len(info) > infoKeySpecs {
		if exact, ok := fromKeySpecs(members(info[infoKeySpecs])); ok {
			keys = exact
		}
	}

	s := &Spec{Name: safeName(name), Flags: Own, keys: keys}
	switch {
	case !hasFlag(flags, "readonly"):
		s.Flags, s.handOver = Own|Blocking|Write|Script, OnAnyReply
		for i := range keys {
			keys[i].written = true
		}
	case hasFlag(flags, "blocking"):
		s.Flags |= Blocking
	case slices.Contains(deterministicReads, s.Name) && slices.Equal(keys, readsFirst):
		s.Flags = Cacheable | Repeatable
	}
	return s
}

// safeName returns a name that is fit for a log, and that code which looks for one of the
// table's commands cannot mistake. Redis gives a renamed command's original name.
func safeName(name string) string {
	safe := []byte(name[:min(len(name), longestName)])
	for i, c := range safe {
		if c <= ' ' || c > '~' {
			safe[i] = '?'
		}
	}
	name = strings.ToLower(string(safe))
	container, _, _ := strings.Cut(name, "|")
	if name == commands.missing.Name || commands.find([]byte(container)) != commands.missing {
		return "other:" + name
	}
	return name
}

// keyRange returns the layout of keys from first to last. A negative last counts from the end.
func keyRange(first, last, step int) (keys layout, ok bool) {
	switch {
	case first == noNumber || last == noNumber || step == noNumber || first < 0:
		return nil, false
	case first == 0:
		return nil, true
	case first == last:
		return layout{key(first)}, true
	case step <= 0:
		return nil, false
	case last < 0:
		return layout{{kind: toEnd, at: first, step: step, spare: -last - 1}}, true
	}
	return layout{{kind: fixed, at: first, step: step, count: (last-first)/step + 1}}, last > first
}

// fromKeySpecs returns the layout that key specs give, if each starts at a fixed position.
func fromKeySpecs(specs [][]byte) (keys layout, ok bool) {
	if len(specs) == 0 || len(specs) > mostKeySpecs {
		return nil, false
	}
	for _, spec := range specs {
		if hasFlag(field(spec, "flags"), "not_key") {
			continue
		}
		begin, find := field(spec, "begin_search"), field(spec, "find_keys")
		at := number(field(field(begin, "spec"), "index"))
		of := func(name string) int { return number(field(field(find, "spec"), name)) }
		if text(field(begin, "type")) != "index" || at <= 0 {
			return nil, false
		}
		var more layout
		switch text(field(find, "type")) {
		case "range":
			last := of("lastkey")
			if last >= 0 {
				last += at
			}
			more, ok = keyRange(at, last, of("keystep"))
			ok = ok && (last >= 0 || of("limit") <= 1) // a limit makes only a share of the rest keys
		case "keynum":
			count, step := of("keynumidx"), of("keystep")
			more = layout{{kind: counted, at: at + count, step: step}}
			ok = count >= 0 && step > 0 && of("firstkey") == count+1
		default:
			ok = false
		}
		if !ok {
			return nil, false
		}
		keys = append(keys, more...)
	}
	return keys, true
}

// noNumber is what number gives for anything but a small integer.
const noNumber = -lastPosition - 1

func number(reply []byte) int {
	n, ok := resp.Integer(reply)
	if !ok || n < -lastPosition || n > lastPosition {
		return noNumber
	}
	return int(n)
}

// text returns a simple or bulk string, and "" for any other reply.
func text(reply []byte) string {
	line, rest, _ := bytes.Cut(reply, []byte("\r\n"))
	switch {
	case resp.HasPrefix(line, "+"):
		return string(line[1:])
	case resp.HasPrefix(line, "$"):
		return strings.TrimSuffix(string(rest), "\r\n")
	}
	return ""
}

// members returns the elements of an array or set.
func members(reply []byte) [][]byte {
	if resp.HasPrefix(reply, "~") {
		reply = append([]byte("*"), reply[1:]...)
	}
	return resp.Elements(reply)
}

// hasFlag reports whether an array or set of strings has the given one.
func hasFlag(flags []byte, name string) bool {
	return slices.ContainsFunc(members(flags), func(flag []byte) bool { return text(flag) == name })
}

// field returns a value of a map, which RESP2 writes as an array, or nil.
func field(reply []byte, name string) []byte {
	for pair := range slices.Chunk(resp.Elements(reply), 2) {
		if len(pair) == 2 && text(pair[0]) == name {
			return pair[1]
		}
	}
	return nil
}
