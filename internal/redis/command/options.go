package command

import "slices"

// A few commands have keys among their options. Searching for the keyword is
// not enough, since a pattern, a password or a consumer may be called STORE,
// KEYS or STREAMS too. So these loops step over such values as Redis does.
// Numeric values need no care: Redis refuses a keyword in their place.

// isOption reports whether Redis takes arg for the option word, given in lower
// case. Redis compares C strings here, so whatever follows a NUL does not count.
func isOption(arg []byte, word string) bool {
	if len(arg) > len(word) && arg[len(word)] == 0 {
		arg = arg[:len(word)]
	}
	return equalFold(arg, word)
}

// scanStreamRead walks the options of XREAD or XREADGROUP. It returns the
// position of STREAMS, which is past args if they lack it, and whether BLOCK
// came first.
func scanStreamRead(args [][]byte) (streams int, block bool) {
	i := 1
	for ; i < len(args) && !isOption(args[i], "streams"); i++ {
		switch {
		case isOption(args[i], "block"):
			block = true
		case isOption(args[i], "group"):
			i += 2
		}
	}
	return i, block
}

// streamReadMayBlock reports whether BLOCK is among the options, or could be
// among those that are not in memory.
func streamReadMayBlock(args [][]byte) bool {
	streams, block := scanStreamRead(args)
	return block || streams >= len(args)
}

// appendStreams appends what follows STREAMS: as many keys as there are ids.
func (f *finder) appendStreams(dst []Key, sp span) []Key {
	streams, _ := scanStreamRead(f.args)
	if !f.has(streams) {
		return dst
	}
	return f.appendRun(dst, sp, streams+1, (f.argc-streams-1)/2)
}

// appendSortStore appends every STORE destination, though only the last counts.
func (f *finder) appendSortStore(dst []Key, sp span) []Key {
	for i := sp.at; f.has(i); i++ {
		switch arg := f.args[i]; {
		case isOption(arg, "by"), isOption(arg, "get"):
			i++
		case isOption(arg, "store"):
			i++
			dst = f.appendRun(dst, sp, i, 1)
		}
	}
	return dst
}

// appendGeoStore appends every STORE and STOREDIST destination, though only the
// last counts.
func (f *finder) appendGeoStore(dst []Key, sp span) []Key {
	for i := sp.at; f.has(i); i++ {
		if arg := f.args[i]; isOption(arg, "store") || isOption(arg, "storedist") {
			i++
			dst = f.appendRun(dst, sp, i, 1)
		}
	}
	return dst
}

// storesNothing tests a GEORADIUS whose options begin at an argument.
func storesNothing(options int) func([][]byte) bool {
	return func(args [][]byte) bool {
		return len(args) >= options && !slices.ContainsFunc(args[options:], func(arg []byte) bool {
			return isOption(arg, "store") || isOption(arg, "storedist")
		})
	}
}

// onlyGets tests a BITFIELD.
func onlyGets(args [][]byte) bool {
	for i := 2; i < len(args); i += 3 {
		if !isOption(args[i], "get") {
			return false
		}
	}
	return len(args) > 2
}

// appendMigrated appends the keys of
//
//	MIGRATE host port key db timeout [AUTH password] [AUTH2 user password] [KEYS key...]
//
// KEYS requires an empty key argument. Without KEYS, the empty name is a key
// like any other.
func (f *finder) appendMigrated(dst []Key, sp span) []Key {
	if len(f.args[sp.at]) > 0 {
		return f.appendRun(dst, sp, sp.at, 1)
	}
	for i := sp.at + 3; f.has(i); i++ {
		switch arg := f.args[i]; {
		case isOption(arg, "auth"):
			i++
		case isOption(arg, "auth2"):
			i += 2
		case isOption(arg, "keys"):
			return f.appendRun(dst, sp, i+1, f.argc-i-1)
		}
	}
	return f.appendRun(dst, sp, sp.at, 1)
}

// appendLCSKeys appends the two keys of STRALGO LCS, unless it is given STRINGS.
func (f *finder) appendLCSKeys(dst []Key, sp span) []Key {
	for i := sp.at; f.has(i) && !isOption(f.args[i], "strings"); i++ {
		if isOption(f.args[i], "keys") {
			return f.appendRun(dst, sp, i+1, 2)
		}
	}
	return dst
}
