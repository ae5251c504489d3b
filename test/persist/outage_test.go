package persist

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// acknowledged sends commands one at a time, and reports whether none has failed.
func acknowledged(c *redistest.Conn, commands []string) bool {
	return !slices.ContainsFunc(commands, func(command string) bool {
		reply, err := c.TryDo(strings.Fields(command)...)
		return err != nil || reply[0] == '-'
	})
}

func TestWritesByEveryPathFailWhileTheirRedisIsAway(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *world{"single": onSQLite, "cluster": onTwoNodes} {
		t.Run(name, func(t *testing.T) { start(t).writeThroughAnOutage() })
	}
}

func (w *world) writeThroughAnOutage() {
	rename := func(rule, prefix string) string { return strings.Replace(rule, "views:", prefix, 1) }
	s := w.start(rename(added(soon), "{t}:added:") + rename(views(soon), "{t}:merged:") +
		rename(views(soon), "{t}:split:") + "    split: 4\n" + rename(views(soon), "{t}:stock:") + "    stock: 4\n")
	writes := [][]string{{"HEATSINK.TAKE {t}:stock:4 1"}}
	for id, kind := range []string{"added", "merged", "split"} {
		for _, path := range paths {
			writes = append(writes, withKey(path, fmt.Sprint("{t}:", kind, ":", id+1)))
		}
	}
	conns := make([]*redistest.Conn, len(writes))
	writeAll := func(times int) {
		for i, commands := range writes {
			w.await(fmt.Sprint(commands, " is acknowledged"), func() bool {
				conns[i] = s.Dial()
				return acknowledged(conns[i], commands)
			})
		}
		for id := 1; id <= 3; id++ {
			w.awaitColumn("views", id, 200+times*len(paths))
		}
		w.awaitColumn("views", 4, 200-times)
		w.awaitNoMarks()
	}
	writeAll(1)

	node := w.Servers[0]
	if w.Cluster != nil {
		node = w.Cluster.Owner("{t}")
	}
	node.Do("SAVE")
	node.Stop()
	w.await("a lane cannot be opened", func() bool { return s.Logs.FilterMessageSnippet("cannot open a lane").Len() > 0 })
	for i, commands := range writes {
		if acknowledged(conns[i], commands) || acknowledged(s.Dial(), commands) {
			w.T.Errorf("%q was acknowledged", commands)
		}
	}
	node.Restart()
	writeAll(2)
}
