package command

import (
	"bytes"
	"slices"
)

// Overwrites reports whether a command leaves its keys the same whatever they held:
// it deletes them, or sets them with no condition. args may be the first of argc.
func (s *Spec) Overwrites(args [][]byte, argc int) bool {
	switch s.Name {
	case "del", "unlink", "setex", "psetex", "mset":
		return true
	case "set":
		if argc != 5 || len(args) != 5 {
			return argc == 3
		}
		return slices.ContainsFunc([]string{"ex", "px", "exat", "pxat"}, func(option string) bool {
			return bytes.EqualFold(args[3], []byte(option))
		})
	}
	return false
}
