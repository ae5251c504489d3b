package sock

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func pair(t *testing.T) (*Conn, net.Conn) {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	peer, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := ln.Accept()
	if err != nil {
		t.Fatal(err)
	}
	conn, err := New(accepted)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(); peer.Close() })
	return conn, peer
}

func TestTryWriteStopsAtAFullSocketAndWriteGoesOn(t *testing.T) {
	conn, peer := pair(t)
	data := bytes.Repeat([]byte("0123456"), 8<<20)
	n, err := conn.TryWrite(data)
	if err != nil || n == 0 || n == len(data) {
		t.Fatalf("TryWrite took %d of %d bytes, error %v", n, len(data), err)
	}
	go func() {
		_, _ = conn.Write(data[n:])
		_ = conn.CloseWrite()
	}()
	if got, err := io.ReadAll(peer); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("peer read %d of %d bytes, error %v", len(got), len(data), err)
	}
}

func TestReadSeesAnEndThatCameWithTheLastBytes(t *testing.T) {
	conn, peer := pair(t)
	_, _ = peer.Write([]byte("last"))
	peer.Close()
	if got, err := io.ReadAll(conn); err != nil || string(got) != "last" {
		t.Fatalf("read %q, error %v", got, err)
	}
}

func TestReadHonoursItsDeadline(t *testing.T) {
	conn, _ := pair(t)
	conn.SetReadDeadline(time.Now().Add(time.Millisecond))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("error is %v", err)
	}
}
