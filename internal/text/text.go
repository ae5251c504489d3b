// Package text turns the bytes of a file or a body into text.
//
// A leading byte order mark says UTF-8 or UTF-16, and is dropped. Nothing is guessed.
// Unless the mark says UTF-16, bytes that are not UTF-8 stay as they are, since a
// replacement character would make another key or password of them.
package text

import (
	"bufio"
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// Decode returns the text in data, as a copy that the caller owns.
func Decode(data []byte) []byte {
	decoded, _, _ := transform.Bytes(decoder(), data) // no input makes this decoder fail
	return decoded
}

// NewReader is Decode for a stream.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }

// ScanLines is bufio.ScanLines for lines that end in LF, CR LF or CR alone.
func ScanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	i := bytes.IndexAny(data, "\r\n")
	if i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF) // which waits to see what follows a last CR
}

// NewLineReader is NewReader that also ends every line in LF, as ScanLines would split them.
func NewLineReader(r io.Reader) io.Reader { return &lineReader{src: NewReader(r)} }

type lineReader struct {
	src     io.Reader
	afterCR bool
}

func (r *lineReader) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		var read int
		if read, err = r.src.Read(p); !r.afterCR && bytes.IndexByte(p[:read], '\r') < 0 {
			return read, err
		}
		for _, b := range p[:read] {
			if b == '\r' {
				p[n], n = '\n', n+1
			} else if b != '\n' || !r.afterCR {
				p[n], n = b, n+1
			}
			r.afterCR = b == '\r'
		}
	}
	return n, err
}
