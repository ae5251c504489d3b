package counters

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"heatsink/internal/control/admin"
	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestALargeIncrementOverflowsTheWholeValue(t *testing.T) {
	s := single(t).sidecar()
	c := s.Dial()
	n := split(t, s, c, "INCR likes:1")
	c.ExpectPipeline(fmt.Sprint("INCRBY likes:1 ", math.MaxInt64-n+1), "-ERR increment or decrement would overflow", "GET likes:1", bulk(n))
}

func TestAWriteFromAnotherDatabaseActsOnTheWholeValue(t *testing.T) {
	s := single(t).sidecar()
	writer, c := s.Dial(), s.Dial()
	writer.ExpectPipeline("SELECT 1", rig.OK)
	split(t, s, writer, "INCR likes:1")
	c.ExpectPipeline("MULTI", rig.OK, "SELECT 1", "+QUEUED", "SET likes:1 0", "+QUEUED", "SELECT 0", "+QUEUED", "EXEC", "*3")
	writer.ExpectPipeline("GET likes:1", bulk(0))
	split(t, s, writer, "INCR likes:1")
	c.ExpectPipeline("SET zero 0", rig.OK, "COPY zero likes:1 DB 1 REPLACE", rig.Integer(1))
	writer.ExpectPipeline("GET likes:1", bulk(0))
}

func TestAPipelinesTakesAreDecidedInOrder(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c := s.Dial()
	for i := range 5 {
		key := fmt.Sprint("stock:", i)
		c.SendRaw(redistest.Encode("HEATSINK.TAKE", key, fmt.Sprint(r.openBuckets(s, key))) + redistest.Encode("HEATSINK.TAKE", key, "1"))
		if first, second := c.Read(), c.Read(); first != rig.Integer(1) || second != rig.Integer(0) {
			t.Fatalf("got %q and %q", first, second)
		}
		redistest.Eventually(t, "its buckets are closed", func() bool { return s.Stats().Counters.Keys == 0 })
	}
}

func TestAPlainWriteDoesNotPassAReadOfASplitKey(t *testing.T) {
	r := single(t, "--slowlog-log-slower-than", "0")
	s := r.sidecar()
	c := s.Dial()
	split(t, s, c, "INCR likes:1")
	c.SendRaw("GET likes:1\r\nDEL lock\r\n")
	c.Read()
	c.Read()
	log := r.Servers[0].Do("SLOWLOG", "GET", "100") // the latest first
	if del, get := indexOf(t, log, "DEL", "lock"), indexOf(t, log, "GET", "likes:1"); del > get {
		t.Fatalf("DEL ran first: %q", log)
	}
}

func TestABucketSellsOnlyToThoseWhoMayTakeFromTheKey(t *testing.T) {
	r := single(t)
	s := r.sidecar()
	c, reader := s.Dial(), s.Dial()
	c.ExpectPipeline("ACL SETUSER reader on >pw ~* +@all -decrby", rig.OK)
	left := r.openBuckets(s, "stock:1")
	reader.ExpectPipeline("AUTH reader pw", rig.OK, "HEATSINK.TAKE stock:1 1", "-", "GET stock:1", bulk(left))
}

func TestAStockSaysWhenItsClientsMayNotUseBuckets(t *testing.T) {
	s := single(t).sidecar()
	c := s.Dial()
	c.ExpectPipeline("SET stock:1 1000000", rig.OK, "ACL SETUSER shop on >pw ~stock:* +@all", rig.OK, "AUTH shop pw", rig.OK)
	awaitReport(t, s, c, "HEATSINK.TAKE stock:1 1", admin.ActionNone, "may not run scripts")
}

func indexOf(t *testing.T, log string, command ...string) int {
	t.Helper()
	i := strings.Index(log, redistest.Encode(command...))
	if i < 0 {
		t.Fatalf("%s is not in %q", command, log)
	}
	return i
}
