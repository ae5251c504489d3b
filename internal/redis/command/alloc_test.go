//go:build !race

package command

import "testing"

func TestLookupAndAppendKeysDoNotAllocate(t *testing.T) {
	for _, c := range keyCases() {
		args := split(c.line)
		allocs := testing.AllocsPerRun(10, func() {
			var room [8]Key // must stay on the stack
			Lookup(args).AppendKeys(room[:0], args, len(args))
		})
		if allocs != 0 {
			t.Errorf("%s: %v allocations", c.line, allocs)
		}
	}
}
