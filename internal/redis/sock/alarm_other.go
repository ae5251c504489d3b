//go:build !linux

package sock

import "time"

type alarm struct{}

func (alarm) set(time.Duration) {}

// Close does nothing.
func (alarm) Close() {}
