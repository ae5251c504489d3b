package peer

import (
	"bufio"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

var errMalformed = errors.New("a node got bytes that are no command")

// Conn is one connection to a Node.
type Conn struct {
	node   *Node
	socket net.Conn

	// Under the Node's mutex.
	name       string  // given in HELLO; only shared connections have one
	unexpected []*call // what Expect has not taken
	owed       []*call // what has not been answered on the socket
	reading    int     // the size of the argument that is arriving, or 0
	keepAlives int
	ended      bool
}

type call struct{ command, reply string }

// Exchange is commands that were expected, and the connection that they came on.
type Exchange struct {
	*Conn
	calls []*call // those without a reply
}

// Reply answers the next commands, one for each reply. As in Redis, a reply
// leaves only after those to the connection's earlier commands.
func (e *Exchange) Reply(replies ...string) *Exchange {
	e.node.mu.Lock()
	defer e.node.mu.Unlock()
	for _, reply := range replies {
		e.calls[0].reply, e.calls = reply, e.calls[1:]
	}
	e.flush()
	return e
}

func (c *Conn) flush() {
	var ready strings.Builder
	for ; len(c.owed) > 0 && c.owed[0].reply != ""; c.owed = c.owed[1:] {
		ready.WriteString(c.owed[0].reply)
	}
	c.Say(ready.String())
}

// Say writes bytes at once: a push, or the start of a reply that Reply will end.
func (c *Conn) Say(data string) {
	_ = c.socket.SetWriteDeadline(time.Now().Add(Patience))
	_, _ = io.WriteString(c.socket, data) // the other side may have left, which its test notices
}

// Close ends the connection, with whatever it owes.
func (c *Conn) Close() { c.socket.Close() }

// Shared reports whether it is a lane or a tracking connection.
func (c *Conn) Shared() bool {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	return c.name != ""
}

// KeepAlives counts the empty lines between commands.
func (c *Conn) KeepAlives() int {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	return c.keepAlives
}

// ExpectClosed waits for the other side to close.
func (c *Conn) ExpectClosed() {
	c.node.t.Helper()
	Await(c.node.t, "a connection to Redis to close", func() bool {
		return c.node.find(func(other *Conn) bool { return other == c && c.ended }) != nil
	})
}

func (c *Conn) locked(f func()) {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	f()
}

func (c *Conn) serve() {
	defer c.locked(func() { c.ended = true })
	defer c.socket.Close()
	for in := bufio.NewReader(c.socket); ; {
		args, err := c.read(in)
		if errors.Is(err, errMalformed) {
			c.node.t.Error(err)
		}
		if err != nil {
			return
		}
		c.locked(func() { c.receive(args) })
	}
}

func (c *Conn) receive(args []string) {
	if len(args) == 0 {
		c.keepAlives++
		return
	}
	k := &call{strings.Join(args, " "), c.routineReply(args)}
	if c.owed = append(c.owed, k); k.reply == "" {
		c.unexpected = append(c.unexpected, k)
	}
	c.flush()
}

// routineReply returns "" for a command that is the test's to answer.
func (c *Conn) routineReply(args []string) string {
	mode := "standalone"
	if c.node.slots != "" {
		mode = "cluster"
	}
	switch command := strings.ToUpper(strings.Join(args[:min(len(args), 2)], " ")); {
	case command == "HELLO 2", command == "HELLO 3":
		if len(args) > 3 && strings.HasPrefix(args[3], "heatsink-") {
			c.name = args[3]
		}
		return map[string]string{"2": "*4\r\n", "3": "%2\r\n"}[args[1]] + Bulk("version") + Bulk("7.2.0") + Bulk("mode") + Bulk(mode)
	case command == "PING":
		return "+PONG\r\n"
	case command == "INFO SERVER":
		return Bulk("run_id:" + c.node.Addr + "\r\nredis_mode:" + mode + "\r\n")
	case command == "CLUSTER SLOTS":
		return c.node.slots
	case command == "CLUSTER INFO":
		return Bulk("cluster_state:ok\r\n")
	case command == "CLIENT TRACKING", args[0] == "CLIENT" && c.name != "":
		return OK
	case args[0] == "TOUCH" && c.name == "heatsink-listener": // a barrier, or a report of hits
		return ":1\r\n"
	}
	return ""
}

// read returns no arguments for a keep-alive. It is strict, so that one inside a command shows.
func (c *Conn) read(in *bufio.Reader) (args []string, err error) {
	if next, _ := in.Peek(1); string(next) == "\n" {
		_, err = in.Discard(1)
		return nil, err
	}
	count, err := readLength(in, "*")
	for ; err == nil && len(args) < count; c.locked(func() { c.reading = 0 }) {
		var size int
		if size, err = readLength(in, "$"); err != nil {
			break
		}
		c.locked(func() { c.reading = size })
		arg := make([]byte, size+2)
		if _, err = io.ReadFull(in, arg); err == nil && string(arg[size:]) != "\r\n" {
			err = errMalformed
		}
		args = append(args, string(arg[:size]))
	}
	return args, err
}

func readLength(in *bufio.Reader, kind string) (int, error) {
	line, err := in.ReadString('\n')
	if err != nil {
		return 0, err
	}
	digits, isKind := strings.CutPrefix(strings.TrimSuffix(line, "\r\n"), kind)
	length, err := strconv.Atoi(digits)
	if !isKind || err != nil || length < 0 {
		return 0, errMalformed
	}
	return length, nil
}
