package rig

import "heatsink/internal/control/admin"

// Fleet is several sidecars.
type Fleet []*Sidecar

// Addrs returns where their clients connect.
func (f Fleet) Addrs() (addrs []string) {
	for _, s := range f {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// Stop stops them one after another.
func (f Fleet) Stop() {
	for _, s := range f {
		s.Stop()
	}
}

// SwitchTo sets the mode of each.
func (f Fleet) SwitchTo(mode admin.Mode) {
	for _, s := range f {
		s.T.Helper()
		s.SwitchTo(mode)
	}
}

// Everywhere waits until something holds at each.
func (f Fleet) Everywhere(what string, holds func(*Sidecar) bool) {
	for _, s := range f {
		s.T.Helper()
		s.Eventually(what, func() bool { return holds(s) })
	}
}
