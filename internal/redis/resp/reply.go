package resp

import (
	"bytes"
	"errors"
	"io"
)

const (
	// WholeReply is the longest reply that is handed on in one piece.
	WholeReply = burstSize
	// longestNumber bounds a line that holds a length or an integer.
	longestNumber = 32
	// largestLength keeps sums of announced lengths from overflowing.
	largestLength = 1 << 40
)

// ErrMalformedReply means that the peer does not speak RESP.
var ErrMalformedReply = errors.New("malformed reply")

// Piece is a reply, or a part of one that is longer than WholeReply. A length
// or an integer is never split between pieces.
type Piece struct {
	Bytes       []byte
	First, Last bool
	Spared      bool // Redis was not sent this command: the reply was made from another's
}

// ReplyReader frames what Redis sends. It counts the values that a reply still
// owes and keeps no stack, so nesting of any depth costs no memory.
type ReplyReader struct {
	src io.Reader
	buf buffer

	// How far the current reply has been scanned.
	pos     int  // lies past the buffer's end while a string is arriving
	owed    int  // values still to come
	begun   bool // its first line has been read
	inText  bool // pos is inside a line of text
	started bool // a piece of it has been handed on
}

// NewReplyReader returns a reader whose buffer stays small while src is quiet.
func NewReplyReader(src io.Reader) *ReplyReader {
	return &ReplyReader{src: src, buf: buffer{limit: WholeReply, kept: keptSize}, owed: 1}
}

// NewBusyReplyReader returns a reader that keeps the buffer it has grown.
func NewBusyReplyReader(src io.Reader) *ReplyReader {
	return &ReplyReader{src: src, buf: buffer{limit: WholeReply, kept: WholeReply}, owed: 1}
}

// Fill waits for more input. Call it when Next has nothing.
func (r *ReplyReader) Fill() error { return r.buf.fill(r.src) }

// Buffered returns the bytes received and not yet handed on.
func (r *ReplyReader) Buffered() []byte { return r.buf.unread() }

// TakeBuffered consumes Buffered without framing it, for a stream that has
// stopped being RESP. Next cannot be used afterwards.
func (r *ReplyReader) TakeBuffered() []byte {
	buf := r.buf.unread()
	r.buf.start = r.buf.end
	return buf
}

// Next returns the next piece, whose Bytes are empty if it has not arrived.
func (r *ReplyReader) Next() (Piece, error) {
	buf := r.buf.unread()
	if err := r.scan(buf); err != nil {
		return Piece{}, err
	}
	last := r.owed == 0 && !r.inText && r.pos <= len(buf)
	if !last && !r.started && !r.buf.full() {
		return Piece{}, nil
	}
	n := min(r.pos, len(buf))
	piece := Piece{Bytes: buf[:n], First: !r.started, Last: last}
	r.buf.start += n
	r.pos -= n
	if r.started = !last; last {
		r.owed, r.begun = 1, false
	}
	return piece, nil
}

// Read waits for a reply of at most WholeReply bytes.
func (r *ReplyReader) Read() ([]byte, error) {
	for {
		piece, err := r.Next()
		switch {
		case err != nil:
			return nil, err
		case piece.Last:
			return piece.Bytes, nil
		case piece.First:
			return nil, ErrMalformedReply
		}
		if err := r.Fill(); err != nil {
			return nil, err
		}
	}
}

// Elements takes a whole array or map apart, and gives nil for any other reply. The parts are borrowed.
func Elements(reply []byte) (parts [][]byte) {
	if !HasPrefix(reply, "*") && !HasPrefix(reply, "%") {
		return nil
	}
	n, at, _ := oddNumber(reply, 0)
	if reply[0] == '%' {
		n *= 2
	}
	for range n {
		part := First(reply[at:])
		if part == nil {
			return nil
		}
		parts, at = append(parts, part), at+len(part)
	}
	return parts
}

// First returns the whole value that data starts with, or nil.
func First(data []byte) []byte {
	r := ReplyReader{owed: 1}
	if r.scan(data) != nil || r.owed > 0 || r.inText || r.pos > len(data) {
		return nil
	}
	return data[:r.pos]
}

func (r *ReplyReader) scan(buf []byte) error {
	for r.pos < len(buf) {
		if r.inText {
			end := bytes.IndexByte(buf[r.pos:], '\n')
			if end < 0 {
				r.pos = len(buf)
				return nil
			}
			r.pos, r.inText = r.pos+end+1, false
			continue
		}
		if r.owed == 0 {
			return nil
		}
		switch kind := buf[r.pos]; kind {
		case '+', '-', '_', '#', ',', '(':
			r.inText = true
			r.owed--
		case '$', '*', ':', '%', '~', '>', '|', '=', '!':
			n, next := shortLength(buf, r.pos+1)
			if next == 0 {
				var err error
				if n, next, err = oddNumber(buf, r.pos); next == 0 {
					return err
				}
			}
			r.pos = next
			r.announce(kind, n)
		default:
			return ErrMalformedReply
		}
		r.begun = true
	}
	return nil
}

// announce accounts for a line with the number n.
func (r *ReplyReader) announce(kind byte, n int) {
	switch kind {
	case '$', '=', '!':
		if n >= 0 {
			r.pos += n + 2
		}
	case '*', '~':
		r.owed += max(n, 0)
	case '%':
		r.owed += 2 * n
	case '|':
		r.owed += 2*n + 1 // an attribute comes with the value that it describes
	case '>':
		r.owed += n
		if r.begun {
			// Redis 7.0 puts a message that a transaction publishes to its own
			// client inside EXEC's reply, without counting it.
			r.owed++
		}
	}
	r.owed--
}

// oddNumber reads a line at pos that shortLength would not. next is 0 if there
// is no number.
func oddNumber(buf []byte, pos int) (n, next int, err error) {
	line := buf[pos:min(len(buf), pos+longestNumber)]
	end := bytes.IndexByte(line, '\n')
	switch {
	case end < 0 && len(line) < longestNumber:
		return 0, 0, nil
	case end < len(":0\r"):
		return 0, 0, ErrMalformedReply
	case line[0] == ':':
		return 0, pos + end + 1, nil
	}
	length, ok := ParseInt(line[1 : end-1])
	null := length == -1 && (line[0] == '$' || line[0] == '*')
	if !ok || length > largestLength || length < 0 && !null {
		return 0, 0, ErrMalformedReply
	}
	return int(length), pos + end + 1, nil
}
