// Package rig puts whole sidecars in front of real Redis servers, for tests.
//
//	redis := rig.Cluster(t, 3, 0)
//	fleet := redis.StartMany(2, rig.Rules(t, `{match: "k*", threshold: 5}`))
//	c := fleet[0].Client("SET k v")
//	fleet[0].Heat(c, "GET", "k")
//	ran := redis.CommandsDuring(func() { c.Expect("GET k", rig.Bulk("v")) })
//
// All that it starts listens on loopback and ends with the test. Whatever can fail
// the test must be called on the test's goroutine. Package redistest has the
// servers, the relay and the client that it is built from.
//
// With HEATSINK_TEST_POOL=1 in the environment, every sidecar gets --pool.
package rig

import (
	"flag"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"heatsink/internal/testutil/redistest"
)

// Main is a suite's TestMain. It lets the suite call Spawn, and fails it if a
// goroutine outlives the tests and the cleanups.
//
// parallel is how many tests run at once, unless the command line says otherwise.
// 0 is one for each core, which is too few for tests that mostly wait.
func Main(m *testing.M, parallel int, cleanups ...func()) {
	serveIfSpawned()
	if parallel > 0 {
		if err := flag.Set("test.parallel", strconv.Itoa(parallel)); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(suite{m, cleanups})
}

type suite struct {
	m        *testing.M
	cleanups []func()
}

func (s suite) Run() int {
	for _, cleanup := range s.cleanups {
		defer cleanup()
	}
	return s.m.Run()
}

// Volume returns n, or a fifth of it under the race detector, which makes each
// command several times as costly. Call it in the Test function itself: `make test`
// finds it there, and runs that test in full without the detector too.
func Volume(n int) int { return n / volumeDivisor }

// Common replies.
const (
	OK     = "+OK\r\n"
	Pong   = "+PONG\r\n"
	Queued = "+QUEUED\r\n"
	Null   = "$-1\r\n"
)

// Bulk returns s as a bulk string.
func Bulk(s string) string { return redistest.Bulk(s) }

// Integer returns n as an integer reply.
func Integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

// Array returns an array of encoded replies.
func Array(replies ...string) string {
	return "*" + strconv.Itoa(len(replies)) + "\r\n" + strings.Join(replies, "")
}

// AtOnce connects n clients, spread over addrs, and then runs each on a goroutine
// of its own. It returns when they have all ended.
func AtOnce(t testing.TB, n int, addrs []string, client func(i int, c *redistest.Conn)) {
	t.Helper()
	conns := make([]*redistest.Conn, n)
	for i := range conns {
		conns[i] = redistest.Dial(t, addrs[i%len(addrs)])
	}
	var running sync.WaitGroup
	start := make(chan struct{})
	for i, c := range conns {
		running.Go(func() {
			defer c.Close()
			<-start
			client(i, c)
		})
	}
	close(start)
	running.Wait()
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// Equal fails the test if got is not want, and lets it go on.
func Equal[T comparable](t testing.TB, got, want T) {
	if got != want {
		t.Helper()
		t.Errorf("got %#v, want %#v", got, want)
	}
}

// Expect is Equal with a name for what is compared.
func Expect[T comparable](t testing.TB, what string, got, want T) {
	if got != want {
		t.Helper()
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

// Between fails the test if got is outside least to most, and lets it go on.
func Between(t testing.TB, got, least, most int) {
	if got < least || got > most {
		t.Helper()
		t.Errorf("got %d, want %d to %d", got, least, most)
	}
}

// Contains ends the test unless text has all the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}
