package rules

import (
	"bytes"
	"errors"
	"strings"
)

// runType is what a wildcard of no fixed length accepts.
type runType uint8

const (
	noRun   runType = iota
	starRun         // any bytes, or none
	bareRun         // <name>: as textRun, but it does not say whether an id is a number
	textRun         // <name:text>: one or more bytes
	wordRun         // <name:word>: one or more bytes, and no colon
	intRun          // <name:int>: a decimal in its shortest form
)

const nameBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

// cutCapture reads what follows a < up to its >.
func cutCapture(s string) (capture step, rest string, err error) {
	inside, rest, closed := strings.Cut(s, ">")
	name, _, _ := strings.Cut(inside, ":")
	if !closed || name == "" || strings.Trim(name, nameBytes) != "" {
		return step{}, "", errors.New(`< must open a <name> of letters, digits, _ and -; write \< for a plain one`)
	}
	run, known := map[string]runType{"": bareRun, ":text": textRun, ":word": wordRun, ":int": intRun}[inside[len(name):]]
	if !known {
		return step{}, "", errors.New(`want <name>, <name:int>, <name:word> or <name:text>; write \< for a plain <`)
	}
	return step{run: run, name: name}, rest, nil
}

// lengths returns the range of lengths that a run at the start of text can have. It
// is empty if none starts there.
func (r runType) lengths(text []byte) (shortest, longest int) {
	switch r {
	case starRun:
		return 0, len(text)
	case wordRun:
		word, _, _ := bytes.Cut(text, []byte(":"))
		return 1, len(word)
	case intRun:
		return intLengths(text)
	default:
		return 1, len(text)
	}
}

func intLengths(text []byte) (shortest, longest int) {
	sign := 0
	if len(text) > 0 && text[0] == '-' {
		sign = 1
	}
	if len(text) > sign && text[sign] == '0' {
		return sign + 1, 1 // no digit follows a first 0, and there is no -0
	}
	end := sign
	for end < len(text) && isDigit(text[end]) {
		end++
	}
	return sign + 1, end
}

// isLooseNumber reports whether a database may read id as a number that is also
// spelt another way. MariaDB and MySQL are the most lenient: they skip blanks, read a
// number, and ignore whatever follows. That covers PostgreSQL's 0x7 and 1_000.
func isLooseNumber(id []byte) bool {
	if shortest, longest := intLengths(id); shortest <= longest && longest == len(id) {
		return false
	}
	for len(id) > 0 && strings.IndexByte(blanks, id[0]) >= 0 {
		id = id[1:]
	}
	if len(id) > 0 && (id[0] == '+' || id[0] == '-') {
		id = id[1:]
	}
	id = bytes.TrimPrefix(id, []byte("."))
	return len(id) > 0 && isDigit(id[0])
}

// blanks end with Latin-1's no-break space, which MariaDB skips too.
const blanks = " \t\n\v\f\r\xa0"

func isDigit(b byte) bool { return '0' <= b && b <= '9' }
