// Package redistest gives tests real Redis servers (alone, with replicas and
// sentinels, or as a cluster), a raw client, and a relay that breaks the network
// between client and server on demand.
//
// It shares no code with the product, so that a fault in the product's framing
// cannot hide itself. Everything it starts listens on loopback and ends with
// the test. Whatever can fail the test must be called on the test's goroutine;
// the Try methods and a Relay's methods may be called from any.
package redistest

import (
	"testing"
	"time"
)

// patience bounds every wait. Only a failing test waits so long, so it can be
// generous enough for a busy machine under the race detector.
const patience = 10 * time.Second

// Eventually waits until done returns true, and fails the test if that takes
// too long. what completes the sentence "timed out waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("timed out waiting for %s", what)
	}
}

// poll calls done until it returns true, and reports whether it did so in time.
func poll(done func() bool) bool {
	deadline := time.Now().Add(patience)
	for !done() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(2 * time.Millisecond)
	}
	return true
}

// Slow leaves a test out of `make test-quick`, for what it needs.
func Slow(t testing.TB, needs string) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out tests that need " + needs)
	}
}
