package main

import (
	"bytes"
	"fmt"
	"net"
	"time"

	"github.com/tidwall/redcon"

	"heatsink/internal/redis/resp"
)

// patience is how long anything may go unanswered before the row fails.
const patience = time.Minute

// A client is one connection. It treats an error reply as an error.
type client struct {
	net.Conn
	replies *resp.ReplyReader
}

func dial(a address) (*client, error) {
	conn, err := net.DialTimeout(a.network, a.at, patience)
	if err != nil {
		return nil, err
	}
	return &client{Conn: conn, replies: resp.NewBusyReplyReader(conn)}, nil
}

// dialMany connects n clients, or none.
func dialMany(a address, n int) ([]*client, error) {
	clients := make([]*client, 0, n)
	for range n {
		c, err := dial(a)
		if err != nil {
			closeAll(clients)
			return nil, err
		}
		clients = append(clients, c)
	}
	return clients, nil
}

func closeAll(clients []*client) {
	for _, c := range clients {
		c.Close()
	}
}

func appendCommand(buf []byte, args ...string) []byte {
	buf = redcon.AppendArray(buf, len(args))
	for _, arg := range args {
		buf = redcon.AppendBulkString(buf, arg)
	}
	return buf
}

// send writes encoded commands and starts the wait for their replies.
func (c *client) send(commands []byte) error {
	c.SetDeadline(time.Now().Add(patience))
	_, err := c.Write(commands)
	return err
}

// do runs a command with a short reply, which it returns as RESP.
func (c *client) do(args ...string) (string, error) {
	if err := c.send(appendCommand(nil, args...)); err != nil {
		return "", err
	}
	reply, err := c.replies.Read()
	if err == nil && resp.IsError(reply) {
		err = fmt.Errorf("%s: %s", args[0], bytes.TrimSpace(reply))
	}
	return string(reply), err
}

// discard reads n replies of any length, and returns how many bytes they had.
func (c *client) discard(n int) (size int, err error) {
	for n > 0 && err == nil {
		var piece resp.Piece
		if piece, err = c.replies.Next(); err != nil {
			break
		}
		size += len(piece.Bytes)
		switch {
		case piece.First && resp.IsError(piece.Bytes):
			err = fmt.Errorf("error reply: %s", bytes.TrimSpace(piece.Bytes))
		case piece.Last:
			n--
		case len(piece.Bytes) == 0:
			err = c.replies.Fill()
		}
	}
	return size, err
}

// each runs command(0) to command(n-1) in pipelines.
func (c *client) each(n int, command func(i int) []string) error {
	const depth = 100
	var buf []byte
	for start := 0; start < n; start += depth {
		count := min(depth, n-start)
		buf = buf[:0]
		for i := range count {
			buf = appendCommand(buf, command(start+i)...)
		}
		if err := c.send(buf); err != nil {
			return err
		}
		if _, err := c.discard(count); err != nil {
			return err
		}
	}
	return nil
}

// setLarge stores a value of so many megabytes without holding it in memory.
func (c *client) setLarge(key string, megabytes int) error {
	pieces := [][]byte{fmt.Appendf(nil, "*3\r\n$3\r\nSET\r\n$%d\r\n%s\r\n$%d\r\n", len(key), key, megabytes*megabyte)}
	filler := bytes.Repeat([]byte("v"), megabyte)
	for range megabytes {
		pieces = append(pieces, filler)
	}
	for _, piece := range append(pieces, []byte("\r\n")) {
		if err := c.send(piece); err != nil {
			return err
		}
	}
	_, err := c.discard(1)
	return err
}

// info reads one number from INFO.
func (c *client) info(section, name string) (int64, error) {
	text, err := c.do("INFO", section)
	if err != nil {
		return 0, err
	}
	return numberField(text, name)
}
