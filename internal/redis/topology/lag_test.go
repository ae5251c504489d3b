package topology

import (
	"fmt"
	"testing"
	"time"

	"heatsink/internal/redis/upstream"
)

func TestAReplicaIsCaughtUpAsOfTheLatestMarkThatItHasReached(t *testing.T) {
	primary, replica := new(upstream.Node), new(upstream.Node)
	shard := &Shard{Primary: primary, Replicas: []*upstream.Node{replica}}
	w := &lagWatch{gauges: map[*upstream.Node]*gauge{primary: {}, replica: {}}}
	wrote := func(stream string, offset int) string {
		return fmt.Sprintf("master_replid:%s\r\nmaster_repl_offset:%d\r\n", stream, offset)
	}
	applied := func(link, stream string, offset int) string {
		return fmt.Sprintf("master_link_status:%s\r\nslave_read_repl_offset:999\r\nslave_repl_offset:%d\r\nmaster_replid:%s\r\n", link, offset, stream)
	}
	for i, step := range []struct {
		node *upstream.Node
		info any
		want time.Duration // the number of a step
	}{
		1:  {primary, wrote("a", 10), 0},
		2:  {replica, applied("up", "a", 10), 1},
		3:  {primary, wrote("a", 10), 3}, // idle
		4:  {primary, wrote("a", 20), 3},
		5:  {primary, wrote("a", 30), 3},
		6:  {replica, applied("up", "a", 25), 4}, // always a little behind
		7:  {primary, nil, 4},
		8:  {replica, applied("down", "a", 30), 0},
		9:  {replica, applied("up", "a", 30), 5},
		10: {replica, nil, 0},
		11: {replica, applied("up", "a", 30), 5},
		12: {primary, wrote("b", 0), 0}, // restarted
		13: {replica, applied("up", "b", 0), 12},
	} {
		if step.node == nil {
			continue
		}
		if w.note(shard, step.node, w.gauges[step.node], step.info, time.Duration(i)); replica.CaughtUpAt() != step.want {
			t.Errorf("step %d: got %d, want %d", i, replica.CaughtUpAt(), step.want)
		}
	}
	for offset := range 2 * maxMarks {
		w.note(shard, primary, w.gauges[primary], wrote("b", offset+1), time.Hour)
	}
	if kept := len(w.gauges[primary].written); kept != maxMarks || replica.CaughtUpAt() != 0 {
		t.Errorf("%d marks are kept, and the replica is caught up at %v", kept, replica.CaughtUpAt())
	}
}
