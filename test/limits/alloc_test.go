//go:build !race

package limits

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

// The whole process is counted, the test's own client too. So a pipeline of 16
// that allocates less than once has no allocation for each command or batch.
func TestNoAllocationForACommandOnAnyPath(t *testing.T) {
	const depth = 16
	type paths struct{ cache, lane, own, merged bool }
	for name, c := range map[string]struct {
		setup, command, reply string
		want                  paths
	}{
		"hit":         {"", "GET hot:1", "$-1\r\n", paths{cache: true}},
		"cold read":   {"", "GET cold:%d", "$-1\r\n", paths{lane: true}},
		"cold write":  {"", "SET cold:%d v", "+OK\r\n", paths{lane: true}},
		"merged read": {"", "TTL hot:2", ":-2\r\n", paths{lane: true, merged: true}},
		"merged sum":  {"", "INCRBY hot:3 0", ":0\r\n", paths{lane: true, merged: true}},
		"own":         {"WATCH w", "GET cold:%d", "$-1\r\n", paths{own: true}},
	} {
		t.Run(name, func(t *testing.T) {
			rules := rig.ConfigFile(t, "max_age: 1h\nrules: [{match: 'cold:*', threshold: 1000000}]")
			s := rig.Single(t).Start("--config", rules)
			first := s.Dial()
			s.JoinLane(first)
			s.Heat(first, "GET", "hot:1")

			conn, err := net.Dial("tcp", s.Addr)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if c.setup != "" {
				fmt.Fprintf(conn, "%s\r\n", c.setup)
				_, _ = io.ReadFull(conn, make([]byte, len("+OK\r\n")))
			}
			var request []byte
			for i := range depth {
				request = append(request, redistest.Encode(strings.Fields(strings.Replace(c.command, "%d", fmt.Sprint(i), 1))...)...)
			}
			want := strings.Repeat(c.reply, depth)
			replies := make([]byte, len(want))
			roundTrip := func() {
				_, _ = conn.Write(request)
				if _, err := io.ReadFull(conn, replies); err != nil || string(replies) != want {
					t.Fatalf("got %q, %v", replies, err)
				}
			}
			for range 50 {
				roundTrip()
			}

			before := s.Stats()
			allocations := testing.AllocsPerRun(500, roundTrip)
			now := s.Stats()
			took := paths{
				now.CommandsCache > before.CommandsCache, now.CommandsLane > before.CommandsLane,
				now.CommandsOwn > before.CommandsOwn, now.MergeSaved > before.MergeSaved,
			}
			if allocations > 0 || took != c.want {
				t.Fatalf("%v allocations for %d commands on %+v, want none on %+v", allocations, depth, took, c.want)
			}
		})
	}
}
