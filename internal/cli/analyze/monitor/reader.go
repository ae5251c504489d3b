// Package monitor reads what Redis's MONITOR prints, from a saved log or from the servers themselves.
//
// A line of any length is read in bounded memory. No error repeats any part of a line,
// since it may hold a value or a password. A Reader is for one goroutine.
package monitor

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"time"

	"heatsink/internal/text"
)

const (
	// pieceSize is how much of a line is parsed at once. Its time and client must lie within the first piece.
	pieceSize = 64 << 10
	// maxListed bounds the line numbers in Skipped. Further lines are only counted.
	maxListed = 20
)

// Line is one command that Redis ran. Its bytes are borrowed until the next one is read.
type Line struct {
	At     time.Duration // since 1970, by Redis's clock
	DB     int
	Client []byte // host:port, unix:PATH, or lua

	Args [][]byte // as in resp.Command: of a huge command, only the first
	Argc int
	Size int // of the whole command, as a client sends it
}

// FromScript reports whether a script ran the command, and no client sent it.
func (l *Line) FromScript() bool { return string(l.Client) == "lua" }

// Skipped is the lines that could not be read.
type Skipped struct {
	Count int64   `json:"count"`
	Lines []int64 `json:"lines"` // the numbers of the first maxListed, from 1

	// CutLastLine is not in Count, since that is how a recording ends when it is stopped.
	CutLastLine bool `json:"cut_last_line"`
}

// Reader gives the commands in MONITOR's output.
type Reader struct {
	src     *bufio.Reader
	line    Line
	args    arguments
	number  int64
	skipped Skipped
}

// NewReader returns a Reader of src.
func NewReader(src io.Reader) *Reader {
	return &Reader{src: bufio.NewReaderSize(text.NewLineReader(src), pieceSize)}
}

// Skipped returns what Next has passed over so far, apart from blank lines, MONITOR's OK and redis-cli's last words.
func (r *Reader) Skipped() Skipped { return r.skipped }

// Next returns the next command, or the source's error. That is io.EOF at the end.
func (r *Reader) Next() (*Line, error) {
	for {
		piece, err := r.src.ReadSlice('\n')
		r.number++
		if !errors.Is(err, bufio.ErrBufferFull) && saysNothing(piece) {
			if err != nil {
				return nil, err
			}
			continue
		}
		switch ok, err := r.parse(piece, err); {
		case ok && (err == nil || errors.Is(err, io.EOF)):
			return &r.line, nil
		case err != nil:
			r.skipped.CutLastLine = errors.Is(err, io.EOF)
			return nil, err
		}
		if r.skipped.Count++; len(r.skipped.Lines) < maxListed {
			r.skipped.Lines = append(r.skipped.Lines, r.number)
		}
	}
}

func saysNothing(line []byte) bool {
	line = trimStart(bytes.TrimSpace(line))
	return len(line) == 0 || string(line) == "OK" || string(line) == "^C" || string(line) == "Error: Server closed the connection"
}

// parse takes the first piece of a line with the error of its read, and reads the rest.
func (r *Reader) parse(piece []byte, err error) (bool, error) {
	piece, ok := r.line.parseHeader(trimStart(piece))
	r.args.reset()
	for ok = ok && r.args.parse(piece); errors.Is(err, bufio.ErrBufferFull); {
		piece, err = r.src.ReadSlice('\n')
		ok = ok && r.args.parse(piece)
	}
	return ok && r.args.finish(&r.line), err
}
