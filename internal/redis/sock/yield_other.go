//go:build !linux

package sock

import "runtime"

// Yielder lets other goroutines run. Only on Linux does that include those whose
// sockets have just become ready.
type Yielder struct{}

// Yield lets the goroutines run that can.
func (*Yielder) Yield() { runtime.Gosched() }

// Close does nothing.
func (*Yielder) Close() {}
