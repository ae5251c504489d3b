package monitor

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"heatsink/internal/redis/resp"
)

// A line looks like this, and its arguments are escaped as in C:
//
//	1700000000.123456 [0 10.0.0.7:51234] "SET" "caf\xc3\xa9" "a \"b\""

const (
	longestClient = 256
	microDigits   = 6
)

// trimStart drops indentation, the plus sign that a line has on the wire, and the byte order mark of a log that was joined on.
func trimStart(line []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(line, []byte("\ufeff")), " \t+")
}

// parseHeader sets the time, database and client, and returns what follows them.
func (l *Line) parseHeader(text []byte) (rest []byte, ok bool) {
	header, _, found := bytes.Cut(text, []byte(`] "`)) // an IPv6 address has brackets of its own
	stamp, origin, _ := bytes.Cut(header, []byte(" ["))
	whole, fraction, _ := bytes.Cut(stamp, []byte("."))
	number, client, _ := bytes.Cut(origin, []byte(" "))
	if !found || len(fraction) != microDigits || len(client) == 0 || len(client) > longestClient {
		return nil, false
	}
	seconds, badSeconds := strconv.ParseUint(string(whole), 10, 32)
	micros, badMicros := strconv.ParseUint(string(fraction), 10, 32)
	db, badDB := strconv.ParseUint(string(number), 10, 31)
	l.At = time.Duration(seconds)*time.Second + time.Duration(micros)*time.Microsecond
	l.DB, l.Client = int(db), append(l.Client[:0], client...)
	return text[len(header)+len("] "):], badSeconds == nil && badMicros == nil && badDB == nil
}

// position is where in a line's arguments the next byte lies.
type position uint8

const (
	betweenArguments position = iota
	inArgument
	afterBackslash
	atFirstHexDigit
	atSecondHexDigit
	afterQuote
)

// arguments unquotes a line's arguments, piece by piece. Like the sidecar, it keeps
// those that lie within the command's first resp.WholeCommand bytes, and measures the rest.
type arguments struct {
	at     position
	hex    [2]byte
	length int // of the current argument
	count  int // of the whole ones
	size   int // of those, as a client sends them

	kept []byte
	ends []int // in kept
}

func (a *arguments) reset() { *a = arguments{kept: a.kept[:0], ends: a.ends[:0]} }

// parse reports whether the line can still be read after this piece.
func (a *arguments) parse(piece []byte) bool {
	for _, c := range piece {
		switch a.at {
		case inArgument:
			switch c {
			case '\\':
				a.at = afterBackslash
			case '"':
				a.endArgument()
			default:
				a.add(c)
			}
		case afterBackslash:
			if i := strings.IndexByte(`\"nrtab`, c); i >= 0 {
				a.add("\\\"\n\r\t\a\b"[i])
			} else if a.at = atFirstHexDigit; c != 'x' {
				return false
			}
		case atFirstHexDigit:
			a.hex[0], a.at = c, atSecondHexDigit
		case atSecondHexDigit:
			a.hex[1] = c
			value, err := strconv.ParseUint(string(a.hex[:]), 16, 8)
			if err != nil {
				return false
			}
			a.add(byte(value))
		default:
			if c == '"' && a.at == betweenArguments {
				a.at = inArgument
			} else if a.at = betweenArguments; c != ' ' && c != '\t' && c != '\r' && c != '\n' {
				return false
			}
		}
	}
	return true
}

func (a *arguments) add(c byte) {
	if a.at, a.length = inArgument, a.length+1; a.size+a.length <= resp.WholeCommand {
		a.kept = append(a.kept, c)
	}
}

func (a *arguments) endArgument() {
	if a.size += headerSize(a.length) + a.length + len("\r\n"); a.size <= resp.WholeCommand {
		a.ends = append(a.ends, len(a.kept))
	}
	a.at, a.length, a.count = afterQuote, 0, a.count+1
}

// headerSize returns the length of the line that starts an array or a string of n elements.
func headerSize(n int) int {
	size := len("$0\r\n")
	for ; n >= 10; n /= 10 {
		size++
	}
	return size
}

// finish gives the arguments to l, and reports whether they are a whole command.
func (a *arguments) finish(l *Line) bool {
	l.Args, l.Argc, l.Size = l.Args[:0], a.count, headerSize(a.count)+a.size
	from := 0
	for _, end := range a.ends {
		l.Args, from = append(l.Args, a.kept[from:end:end]), end
	}
	return len(l.Args) > 0 && (a.at == betweenArguments || a.at == afterQuote)
}
