package resp

import (
	"bytes"
	"encoding/hex"
	"strings"

	"github.com/tidwall/redcon"
)

const errUnbalanced = ProtocolError("unbalanced quotes in request")

// nextInline reads a command typed as a line, and encodes it as an array, so
// that Redis cannot split it into other words than the ones seen here.
func (r *CommandReader) nextInline(buf []byte) (found bool, err error) {
	buf = buf[:min(len(buf), r.limits.MaxInline+1)]
	end := r.lineEnd(buf, '\n')
	if end < 0 {
		if len(buf) > r.limits.MaxInline {
			return false, ProtocolError("too big inline request")
		}
		return false, nil
	}
	r.searched = 0
	r.buf.start += end + 1

	args, err := splitWords(r.cmd.Args[:0], bytes.TrimSuffix(buf[:end], []byte("\r")))
	if err != nil {
		return false, err
	}
	if len(args) > r.limits.MaxArgs {
		return false, ProtocolError("invalid multibulk length")
	}
	start := len(r.inline)
	r.inline = redcon.AppendArray(r.inline, len(args))
	for _, arg := range args {
		if len(arg) > r.limits.MaxBulk {
			return false, ProtocolError("invalid bulk length")
		}
		r.inline = redcon.AppendBulk(r.inline, arg)
	}
	r.cmd = Command{Raw: r.inline[start:], Args: args, Argc: len(args)}
	return true, nil
}

const spaces = " \t\r\v\f"

// splitWords splits a line by redis-cli's quoting rules. It unquotes in place:
// no word is longer than its spelling.
func splitWords(words [][]byte, line []byte) ([][]byte, error) {
	for {
		if line = bytes.TrimLeft(line, spaces); len(line) == 0 {
			return words, nil
		}
		end := bytes.IndexAny(line, " \t\r\"'")
		if end < 0 {
			return append(words, line), nil
		}
		word, rest := line[:end], line[end:]
		if rest[0] == '"' || rest[0] == '\'' {
			var closed bool
			word, rest, closed = unquote(word, rest)
			if !closed || len(rest) > 0 && strings.IndexByte(spaces, rest[0]) < 0 {
				return nil, errUnbalanced
			}
		}
		words, line = append(words, word), rest
	}
}

// unquote appends the quoted start of text to word.
func unquote(word, text []byte) (joined, rest []byte, closed bool) {
	quote := text[0]
	for i := 1; i < len(text); i++ {
		b := text[i]
		if b == quote {
			return word, text[i+1:], true
		}
		if b == '\\' && i+1 < len(text) && (quote == '"' || text[i+1] == quote) {
			var width int
			b, width = unescape(text[i+1:])
			i += width
		}
		word = append(word, b)
	}
	return nil, nil, false
}

// unescape reads what follows a backslash.
func unescape(text []byte) (b byte, width int) {
	if text[0] == 'x' && len(text) >= 3 {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], text[1:3]); err == nil {
			return decoded[0], 3
		}
	}
	if i := strings.IndexByte("nrtba", text[0]); i >= 0 {
		return "\n\r\t\b\a"[i], 1
	}
	return text[0], 1
}
