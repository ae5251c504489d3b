package resp

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"
)

// These make one reply of several nodes' replies to the same command. They take at
// least one, and give the first error if there is any.

// FirstError returns nil if there is none. It takes any number of replies.
func FirstError(replies [][]byte) []byte {
	if i := slices.IndexFunc(replies, IsError); i >= 0 {
		return replies[i]
	}
	return nil
}

// Agreed is for replies that are all the same, such as OK.
func Agreed(replies [][]byte) []byte {
	if failure := FirstError(replies); failure != nil {
		return failure
	}
	return replies[0]
}

// Concatenated is for arrays.
func Concatenated(replies [][]byte) []byte {
	if failure := FirstError(replies); failure != nil {
		return failure
	}
	count, bodies := 0, [][]byte{nil}
	for _, reply := range replies {
		header, body, _ := bytes.Cut(reply, []byte("\r\n"))
		n, _ := ParseInt(header[1:])
		count, bodies = count+int(n), append(bodies, body)
	}
	bodies[0] = redcon.AppendArray(nil, count)
	return slices.Concat(bodies...)
}

// Sum is for integers.
func Sum(replies [][]byte) []byte {
	return eachInteger(replies, func(a, b int64) int64 { return a + b })
}

// Least chooses each integer among replies of one shape.
func Least(replies [][]byte) []byte {
	return eachInteger(replies, func(a, b int64) int64 { return min(a, b) })
}

// Greatest is the opposite of Least.
func Greatest(replies [][]byte) []byte {
	return eachInteger(replies, func(a, b int64) int64 { return max(a, b) })
}

func eachInteger(replies [][]byte, combine func(a, b int64) int64) []byte {
	if failure := FirstError(replies); failure != nil {
		return failure
	}
	lines := bytes.SplitAfter(replies[0], []byte("\n"))
	for _, reply := range replies[1:] {
		others := bytes.SplitAfter(reply, []byte("\n"))
		for i := range min(len(lines), len(others)) {
			had, _ := Integer(lines[i])
			// A line of a string may read as an integer. It is the same in all, and stays as it is.
			if n, ok := Integer(others[i]); ok && combine(had, n) != had {
				lines[i] = redcon.AppendInt(nil, combine(had, n))
			}
		}
	}
	return bytes.Join(lines, nil)
}
