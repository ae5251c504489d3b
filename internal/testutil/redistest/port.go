package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// busOffset leads from a cluster node's port to that of its bus. Redis 6.2
// cannot be told otherwise.
const busOffset = 10000

// listen opens a free port on loopback.
func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

// freePort returns a port that was free a moment ago. For a cluster node, it and
// its bus port lie below those that the kernel lends to outgoing connections.
func freePort(t testing.TB, withBus bool) int {
	t.Helper()
	if !withBus {
		listener := listen(t)
		defer listener.Close()
		return listener.Addr().(*net.TCPAddr).Port
	}
	var port int
	Eventually(t, "a free pair of ports", func() bool {
		port = 12000 + rand.IntN(busOffset)
		return isFree(port) && isFree(port+busOffset)
	})
	return port
}

func isFree(port int) bool {
	listener, err := net.Listen("tcp", loopback(port))
	if err == nil {
		listener.Close()
	}
	return err == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
