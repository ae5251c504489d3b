package resp

import (
	"io"
)

const (
	// WholeCommand is the longest command that is held whole without Retake.
	WholeCommand = 128 << 10
	// longestCount is how long Redis waits for the end of a length line.
	longestCount = 64 << 10
	// keptArgs is the most room for arguments that is kept between commands.
	keptArgs = 256
)

// Limits bound what a client may send.
type Limits struct {
	MaxArgs   int // arguments in one command
	MaxBulk   int // bytes in one argument
	MaxInline int // bytes in one inline command
}

// ProtocolError is input that ends the connection, in Redis's words.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Command is one request. It is valid until the reader's next call, and the
// bytes it points to until the next Fill.
type Command struct {
	Raw  []byte   // what to send to Redis; always an array of bulk strings
	Args [][]byte // the arguments that lie whole in Raw
	Argc int      // the number of arguments in all

	// Partial is set when Raw is only the start. Rest returns what follows.
	Partial bool
	// Irregular is set when a line or argument does not end in CRLF. Some
	// servers ignore those two bytes, and some close the connection.
	Irregular bool
	// AfterEmpty is set when an empty command came before this one.
	AfterEmpty bool
}

// CommandReader frames what a client sends.
type CommandReader struct {
	src      io.Reader
	limits   Limits
	buf      buffer
	whole    int // the limit of buf, except after Retake
	cmd      Command
	empty    bool   // the last command found was empty
	inline   []byte // inline commands since the last Fill, as arrays
	detached bool   // since the last Fill

	// How far the current command has been scanned.
	pos      int // lies past the buffer's end while an argument is arriving
	argsLeft int
	searched int // bytes from pos on that hold no line end
}

// NewCommandReader returns a reader of the commands in src.
func NewCommandReader(src io.Reader, limits Limits) *CommandReader {
	limit := max(WholeCommand, limits.MaxInline+len("\r\n"))
	return &CommandReader{src: src, limits: limits, whole: limit, buf: buffer{limit: limit, kept: keptSize}}
}

// Retake has the Partial command that Next has just returned come again, whole if it is no
// longer than size. It reports false, and does nothing, if it is known to be longer.
func (r *CommandReader) Retake(size int) bool {
	if len(r.cmd.Raw)+len(r.buf.unread()) >= size {
		return false
	}
	r.buf.start, r.buf.limit = r.buf.start-len(r.cmd.Raw), size
	r.pos, r.searched, r.empty = 0, 0, r.cmd.AfterEmpty
	return true
}

// Size returns the size that the buffer has after the next Fill, or needs for the commands before that.
func (r *CommandReader) Size() int { return max(r.buf.wantedSize(), len(r.buf.unread())) }

// Detach gives the caller the bytes of the commands returned so far, which then never change.
func (r *CommandReader) Detach() {
	r.buf.moveTo(make([]byte, max(firstSize, len(r.buf.unread()))))
	r.inline, r.detached = nil, true
}

// Fill waits for more input. Call it when Next or Rest has nothing.
func (r *CommandReader) Fill() error {
	if cap(r.cmd.Args) > keptArgs {
		r.cmd.Args = nil
	}
	if r.inline = r.inline[:0]; cap(r.inline) > keptSize {
		r.inline = nil
	}
	if r.detached || r.buf.wantedSize() < len(r.buf.data) {
		r.cmd.Raw, r.cmd.Args, r.detached = nil, nil, false // they would keep the larger buffer alive
	}
	return r.buf.fill(r.src)
}

// NewCommand returns a command made of args, which it copies.
func NewCommand(args ...string) *Command {
	raw := AppendCommand(nil, args...)
	return &Command{Raw: raw, Args: Args(raw), Argc: len(args)}
}

// Args returns the arguments of a whole, well-formed command. They are borrowed.
func Args(raw []byte) [][]byte {
	r := CommandReader{limits: Limits{MaxArgs: len(raw), MaxBulk: len(raw)}}
	_, _ = r.scanArray(raw)
	return r.cmd.Args
}

// Drained reports whether all that had arrived by the last Fill has been returned. If not,
// what comes next may have been sent together with it.
func (r *CommandReader) Drained() bool { return !r.buf.filled && len(r.buf.unread()) == 0 }

// Next returns the next command, or nil if it has not arrived. Like Redis, it
// passes over empty commands. An error is a ProtocolError.
func (r *CommandReader) Next() (*Command, error) {
	for {
		buf := r.buf.unread()
		if len(buf) == 0 {
			return nil, nil
		}
		var found bool
		var err error
		if buf[0] == '*' {
			found, err = r.nextArray(buf)
		} else {
			found, err = r.nextInline(buf)
		}
		if !found {
			return nil, err
		}
		if r.cmd.AfterEmpty, r.empty = r.empty, r.cmd.Argc <= 0; !r.empty {
			return &r.cmd, nil
		}
	}
}

// Rest returns the bytes that have arrived of a Partial command, and whether
// they end it.
func (r *CommandReader) Rest() (piece []byte, last bool, err error) {
	buf := r.buf.unread()
	r.cmd.Args = r.cmd.Args[:0]
	if last, err = r.scanArgs(buf); err != nil {
		return nil, false, err
	}
	return r.take(buf), last, nil
}

func (r *CommandReader) nextArray(buf []byte) (found bool, err error) {
	resumed := r.pos > 0
	whole, err := r.scanArray(buf)
	if err != nil || !whole && !r.buf.full() {
		return false, err
	}
	if resumed {
		// The buffer has moved under the arguments seen earlier. One more
		// pass, over bytes now known to be good, collects them all.
		r.pos, r.searched = 0, 0
		return r.nextArray(buf)
	}
	r.cmd.Raw, r.cmd.Partial, r.buf.limit = r.take(buf), !whole, r.whole
	return true, nil
}

// take consumes what has been scanned.
func (r *CommandReader) take(buf []byte) []byte {
	n := min(r.pos, len(buf))
	r.buf.start += n
	r.pos -= n
	return buf[:n]
}

func (r *CommandReader) scanArray(buf []byte) (whole bool, err error) {
	r.cmd.Args = r.cmd.Args[:0]
	if r.pos == 0 {
		r.cmd.Irregular = false
		argc, next := shortLength(buf, 1)
		if next == 0 {
			if argc, next, err = r.oddLength(buf, "mbulk", "multibulk"); next == 0 {
				return false, err
			}
		}
		if argc > r.limits.MaxArgs {
			return false, ProtocolError("invalid multibulk length")
		}
		r.cmd.Argc, r.argsLeft = argc, argc
		r.pos, r.searched = next, 0
	}
	return r.scanArgs(buf)
}

func (r *CommandReader) scanArgs(buf []byte) (whole bool, err error) {
	for r.argsLeft > 0 {
		if r.pos >= len(buf) {
			return false, nil
		}
		size, next := shortLength(buf, r.pos+1)
		if next == 0 || buf[r.pos] != '$' {
			if size, next, err = r.oddLength(buf, "bulk", "bulk"); next == 0 {
				return false, err
			}
		}
		if size < 0 || size > r.limits.MaxBulk {
			return false, ProtocolError("invalid bulk length")
		}
		end := next + size
		r.pos, r.searched = end+2, 0
		r.argsLeft--
		if end+2 <= len(buf) {
			r.cmd.Args = append(r.cmd.Args, buf[next:end])
			if buf[end] != '\r' || buf[end+1] != '\n' {
				r.cmd.Irregular = true
			}
		}
	}
	return r.pos <= len(buf), nil
}

// lineEnd returns the index of end in line, or -1. Redis searches a C string, so
// a line with a zero byte never ends, and nothing of it is run.
func (r *CommandReader) lineEnd(line []byte, end byte) int {
	for ; r.searched < len(line) && line[r.searched] != 0; r.searched++ {
		if line[r.searched] == end {
			return r.searched
		}
	}
	return -1
}

// oddLength reads a length line at pos that is incomplete, negative, huge or
// wrong, in the order in which Redis checks it. next is 0 if there is no length.
// short and long are the two names that Redis's errors have for the line.
func (r *CommandReader) oddLength(buf []byte, short, long string) (length, next int, err error) {
	line := buf[r.pos:min(len(buf), r.pos+longestCount+1)]
	cr := r.lineEnd(line, '\r')
	if cr < 0 {
		if len(line) > longestCount {
			return 0, 0, ProtocolError("too big " + short + " count string")
		}
		return 0, 0, nil
	}
	if next = r.pos + cr + 2; next > len(buf) {
		return 0, 0, nil
	}
	if long == "bulk" && line[0] != '$' {
		return 0, 0, ProtocolError("expected '$', got '" + string(line[:1]) + "'")
	}
	n, ok := ParseInt(line[1:cr])
	if !ok {
		return 0, 0, ProtocolError("invalid " + long + " length")
	}
	if buf[next-1] != '\n' {
		r.cmd.Irregular = true
	}
	return int(n), next, nil
}
