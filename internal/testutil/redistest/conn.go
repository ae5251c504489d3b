package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Conn is a client that deals in exact bytes. One goroutine may send while
// another reads.
type Conn struct {
	// Timeout bounds each send and each read. A test that expects silence can
	// shorten it and look for os.ErrDeadlineExceeded from TryRead.
	Timeout time.Duration

	t      testing.TB
	socket halfCloser
	reader *bufio.Reader

	deadlineSet bool // for the reply that is being read
}

// socketReader sets a reply's deadline only once it has to wait for the socket.
// Most replies of a pipeline are in the buffer already.
type socketReader struct{ *Conn }

func (r socketReader) Read(p []byte) (int, error) {
	if !r.deadlineSet {
		r.socket.SetReadDeadline(time.Now().Add(r.Timeout))
		r.deadlineSet = true
	}
	return r.socket.Read(p)
}

// A halfCloser is a TCP or Unix connection.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// Dial connects to host:port, or to the path of a Unix socket, until the test
// ends.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	c, err := dial(t, addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Accepted takes the server's end of a connection, for a test that plays a server.
// A command is read as a reply is. The caller closes it.
func Accepted(t testing.TB, socket *net.TCPConn) *Conn { return newConn(t, socket) }

func newConn(t testing.TB, socket halfCloser) *Conn {
	c := &Conn{Timeout: patience, t: t, socket: socket}
	c.reader = bufio.NewReader(socketReader{c})
	return c
}

func dial(t testing.TB, addr string) (*Conn, error) {
	socket, err := dialSocket(addr)
	if err != nil {
		return nil, err
	}
	return newConn(t, socket), nil
}

func dialSocket(addr string) (halfCloser, error) {
	network := "tcp"
	if strings.Contains(addr, "/") {
		network = "unix"
	}
	socket, err := net.DialTimeout(network, addr, patience)
	if err != nil {
		return nil, err
	}
	return socket.(halfCloser), nil
}

// Do sends a command and returns the next reply.
func (c *Conn) Do(args ...string) string {
	reply, err := c.TryDo(args...)
	if err != nil {
		c.t.Helper()
		c.t.Fatalf("%.60q: %v", args[:min(len(args), 8)], err)
	}
	return reply
}

// TryDo is Do, but returns the error instead of failing the test.
func (c *Conn) TryDo(args ...string) (string, error) {
	if err := c.TrySendRaw(Encode(args...)); err != nil {
		return "", err
	}
	return c.TryRead()
}

// Send sends a command and does not wait for its reply.
func (c *Conn) Send(args ...string) {
	c.t.Helper()
	c.SendRaw(Encode(args...))
}

// SendRaw sends exactly these bytes.
func (c *Conn) SendRaw(data string) {
	if err := c.TrySendRaw(data); err != nil {
		c.t.Helper()
		c.t.Fatalf("sending %.60q: %v", data, err)
	}
}

// TrySendRaw is SendRaw, but returns the error instead of failing the test.
func (c *Conn) TrySendRaw(data string) error {
	c.socket.SetWriteDeadline(time.Now().Add(c.Timeout))
	_, err := io.WriteString(c.socket, data)
	return err
}

// Read returns the exact bytes of the next RESP2 or RESP3 reply. A push counts
// as a reply, and an attribute is part of the reply that it precedes.
func (c *Conn) Read() string {
	reply, err := c.TryRead()
	if err != nil {
		c.t.Helper()
		c.t.Fatalf("reading a reply: %v, after %.200q", err, reply)
	}
	return reply
}

// TryRead is Read, but returns the error instead of failing the test, together
// with as much of the reply as did arrive.
func (c *Conn) TryRead() (string, error) {
	c.deadlineSet = false
	var reply strings.Builder
	for values := 1; values > 0; values-- {
		nested, err := c.readValue(&reply)
		if err != nil {
			return reply.String(), err
		}
		values += nested
	}
	return reply.String(), nil
}

// readValue copies one value to reply or, of an aggregate, only the header. It
// returns how many more values that header announces.
func (c *Conn) readValue(reply *strings.Builder) (nested int, err error) {
	line, err := c.reader.ReadString('\n')
	reply.WriteString(line)
	if err != nil {
		return 0, err
	}
	if !strings.HasSuffix(line, "\r\n") {
		return 0, fmt.Errorf("line %q does not end in CRLF", line)
	}
	kind := line[0]
	if strings.IndexByte("+-:_#,(", kind) >= 0 {
		return 0, nil
	}
	if strings.IndexByte("$=!*~>%|", kind) < 0 {
		return 0, fmt.Errorf("line %q starts no RESP type", line)
	}

	n, err := strconv.Atoi(line[1 : len(line)-2])
	switch {
	case err != nil || n < -1:
		return 0, fmt.Errorf("line %q has a bad length", line)
	case n == -1:
		return 0, nil
	case kind == '*', kind == '~', kind == '>':
		return n, nil
	case kind == '%':
		return 2 * n, nil
	case kind == '|':
		return 2*n + 1, nil
	}
	if n+2 <= c.reader.Buffered() {
		text, _ := c.reader.Peek(n + 2)
		reply.Write(text)
		_, _ = c.reader.Discard(n + 2) // it is buffered
	} else if _, err := io.CopyN(reply, c.reader, int64(n)+2); err != nil {
		return 0, err
	}
	if !strings.HasSuffix(reply.String(), "\r\n") {
		return 0, fmt.Errorf("the string after %q does not end in CRLF", line)
	}
	return 0, nil
}

// ExpectClosed fails the test unless the peer closes the connection without
// sending anything more.
func (c *Conn) ExpectClosed() {
	c.t.Helper()
	switch reply, err := c.TryRead(); {
	case reply != "":
		c.t.Fatalf("got %.200q, want the connection closed", reply)
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.t.Fatalf("the connection is still open after %v", c.Timeout)
	}
}

// CloseWrite tells the peer that nothing more will be sent. Replies can still
// be read.
func (c *Conn) CloseWrite() {
	c.t.Helper()
	if err := c.socket.CloseWrite(); err != nil {
		c.t.Fatal(err)
	}
}

// Close closes the connection. It may be called again, and from any goroutine.
func (c *Conn) Close() { c.socket.Close() }

// Encode returns an array of bulk strings: a command, or a reply of that shape.
func Encode(args ...string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "*%d\r\n", len(args))
	for _, arg := range args {
		b.WriteString(Bulk(arg))
	}
	return b.String()
}

// Bulk returns s as a bulk string.
func Bulk(s string) string {
	return "$" + strconv.Itoa(len(s)) + "\r\n" + s + "\r\n"
}

// Bulks returns the strings in a reply, however they are nested.
func Bulks(reply string) (values []string) {
	for reply != "" {
		header, rest, _ := strings.Cut(reply, "\r\n")
		reply = rest
		if n, err := strconv.Atoi(header[1:]); header[0] == '$' && err == nil && n >= 0 {
			values, reply = append(values, rest[:n]), rest[n+2:]
		}
	}
	return values
}

// Number reads an integer reply, or a bulk string that holds one.
func Number(t testing.TB, reply string) int {
	n, err := ParseNumber(reply)
	if err != nil {
		t.Helper()
		t.Fatalf("got %q, want a number", reply)
	}
	return n
}

// ParseNumber is Number, but returns the error instead of failing the test.
func ParseNumber(reply string) (int, error) {
	if strings.HasPrefix(reply, "$") {
		_, reply, _ = strings.Cut(reply, "\n")
	}
	return strconv.Atoi(strings.Trim(reply, ":\r\n"))
}
