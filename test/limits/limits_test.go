// Package limits tests that one client cannot take more than its share, and that
// the request path neither allocates nor leaks.
package limits

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"heatsink/internal/testutil/redistest"
	"heatsink/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m, 0) }

func expect(t *testing.T, got, want string) {
	if got != want {
		t.Helper()
		t.Fatalf("got %.80q, want %.80q", got, want)
	}
}

func TestPastALimitOnlyThatClientGetsAnErrorAtOnce(t *testing.T) {
	s := rig.Single(t).Start("--max-args", "5", "--max-bulk", "2MiB", "--max-inline", "1KiB")
	other := s.Dial()
	s.JoinLane(other)
	for input, want := range map[string]string{
		"*6\r\n":                          "invalid multibulk length",
		"*2\r\n$3\r\nGET\r\n$2097153\r\n": "invalid bulk length",
		strings.Repeat("x", 1025):         "too big inline request",
		// Already being streamed to Redis when the bad length comes.
		"*5\r\n$4\r\nMSET\r\n$1\r\na\r\n" + redistest.Bulk(strings.Repeat("v", 2<<20)) + "$2097153\r\n": "invalid bulk length",
	} {
		conn := s.Dial()
		conn.SendRaw("ECHO before\r\n" + input)
		expect(t, conn.Read(), redistest.Bulk("before"))
		expect(t, conn.Read(), "-ERR Protocol error: "+want+"\r\n")
		conn.ExpectClosed()
		expect(t, other.Do("EXISTS", "a"), ":0\r\n")
	}
	expect(t, other.Do("SET", "a", strings.Repeat("v", 2<<20)), "+OK\r\n")
}

func TestPastMaxClientsANewcomerIsRefusedUntilOneLeaves(t *testing.T) {
	s := rig.Single(t).Start("--max-clients", "2")
	first, second := s.Dial(), s.Dial()
	expect(t, first.Do("PING")+second.Do("PING"), "+PONG\r\n+PONG\r\n")
	third := s.Dial()
	expect(t, third.Read(), "-ERR max number of clients reached\r\n")
	third.ExpectClosed()

	first.Close()
	redistest.Eventually(t, "the first client is gone", func() bool { return s.Traffic().Clients == 1 })
	expect(t, s.Dial().Do("PING"), "+PONG\r\n")
}

func TestRedisOwnClientLimitReachesTheClient(t *testing.T) {
	redis := redistest.Start(t)
	s, direct := rig.Start(t, redis.Addr), redistest.Dial(t, redis.Addr)
	expect(t, s.Dial().Do("PING"), "+PONG\r\n")
	expect(t, direct.Do("CONFIG", "SET", "maxclients", "1"), "+OK\r\n")
	conn := s.Dial()
	expect(t, conn.Read(), "-ERR max number of clients reached\r\n")
	conn.ExpectClosed()
}

func TestAClientThatOverfillsItsBufferFromALaneIsDisconnected(t *testing.T) {
	s := rig.Single(t).Start("--client-buffer", "1MiB")
	other, greedy := s.Dial(), s.Dial()
	expect(t, other.Do("SETRANGE", "big", "3999999", "x"), ":4000000\r\n")
	s.JoinLane(greedy)
	greedy.SendRaw(strings.Repeat("GET big\r\n", 20))
	redistest.Eventually(t, "it is disconnected", func() bool { return s.Traffic().SlowClients == 1 })
	expect(t, other.Do("ECHO", "mine"), redistest.Bulk("mine"))
	if lost := s.Traffic().LaneFailures; lost > 0 {
		t.Fatal("the lane was lost with it")
	}
}

func TestAClientThatTricklesPastItsBufferDoesNotSetTheLanesPace(t *testing.T) {
	s := rig.Single(t).Start("--client-buffer", "1MiB")
	slow := s.Dial()
	expect(t, slow.Do("SETRANGE", "big", "199999", "x"), ":200000\r\n")
	s.JoinLane(slow)
	const window = 1024
	slow.SendRaw(strings.Repeat("GET none\r\n", 2*window))
	for range 2 * window {
		slow.Read()
	}
	var reads strings.Builder
	for i := range window {
		fmt.Fprintf(&reads, "GETRANGE big %d -1\r\n", i)
	}
	slow.SendRaw(reads.String())
	for i := range window {
		if _, err := slow.TryRead(); err != nil {
			break
		}
		if time.Sleep(10 * time.Millisecond); i == window-1 {
			t.Fatal("the lane waited for it to the end")
		}
	}
	if s.Traffic().SlowClients != 1 {
		t.Fatalf("got %+v", s.Traffic())
	}
}

func TestAValueLargerThanTheBufferStreamsToAClientThatReads(t *testing.T) {
	s := rig.Single(t).Start("--client-buffer", "1MiB")
	conn := s.Dial()
	s.JoinLane(conn)
	value := strings.Repeat("0123456789", 3<<20)
	expect(t, conn.Do("SET", "big", value), "+OK\r\n")
	before := s.Traffic()
	expect(t, conn.Do("GET", "big"), redistest.Bulk(value))
	expect(t, conn.Do("GET", "big"), redistest.Bulk(value))
	if now := s.Traffic(); now.CommandsLane != before.CommandsLane+1 || now.CommandsOwn != before.CommandsOwn+1 {
		t.Fatalf("want the first read on the lane and the second off it: from %+v to %+v", before, now)
	}
}

func heapInUse() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only moves pooled blocks aside
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestASlowReadersRepliesWaitInRedisAndNoneIsLost(t *testing.T) {
	const reads, size = 300, 1 << 20
	redis := redistest.Start(t)
	s := rig.Start(t, redis.Addr, "--threshold", "1000000")
	other, slow := s.Dial(), s.Dial()
	value := strings.Repeat("v", size)
	expect(t, other.Do("SET", "big", value), "+OK\r\n")
	s.JoinLane(slow)

	before := heapInUse()
	slow.SendRaw(strings.Repeat("GET big\r\n", reads))
	redistest.Eventually(t, "Redis has run them all", func() bool { return redis.Calls("get") == reads })
	expect(t, other.Do("ECHO", "mine"), redistest.Bulk("mine"))
	if held := heapInUse() - before; held > reads*size/4 {
		t.Fatalf("the sidecar holds %d MiB of %d", held>>20, reads)
	}
	want := redistest.Bulk(value)
	for range reads {
		expect(t, slow.Read(), want)
	}
}

func TestAVeryLongPipelineIsTakenWholeBeforeAnyReplyIsRead(t *testing.T) {
	const count = 700_000 // with their keys, well past what one client may have outstanding
	redis := redistest.Start(t)
	s := rig.Start(t, redis.Addr)
	conn := s.Dial()
	conn.Timeout *= 10
	// The large reply fills the socket, so the small ones find no room.
	conn.Send("SETRANGE", "big", "19999999", "x")
	conn.SendRaw("GET big\r\n" + strings.Repeat(redistest.Encode("INCR", "n"), count))
	for start := time.Now(); redis.Calls("incr") < count/2; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > conn.Timeout {
			t.Fatal("the pipeline has stopped")
		}
	}
	conn.Read()
	conn.Read()
	for i := range count {
		expect(t, conn.Read(), fmt.Sprintf(":%d\r\n", i+1))
	}
}

func openDescriptors(t *testing.T) int {
	t.Helper()
	dir, err := os.Open("/dev/fd")
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		t.Fatal(err)
	}
	return len(names)
}

func TestChurnLeavesNoGoroutineDescriptorOrHeldWrite(t *testing.T) {
	s := rig.Single(t).Start("--threshold", "1")
	steady := s.Dial()
	steady.Do("SETRANGE", "big", "3999999", "x")
	s.JoinLane(steady)
	s.Heat(steady, "GET", "k")
	s.Stats() // opens the connection that asks after Redis's health
	goroutines, descriptors := goleak.IgnoreCurrent(), openDescriptors(t)

	for _, input := range slices.Repeat([]string{
		"", "GET k\r\n", "INCR k\r\n", "*3\r\n$3\r\nSE", "*x\r\n", "QUIT\r\n", "BLPOP k2 0\r\n", "SUBSCRIBE c\r\n",
		"MULTI\r\nSET k 1\r\nFLUSHALL\r\n", "MONITOR\r\nRESET\r\nSET k 1\r\n", "GET big\r\nGET big\r\nGET big\r\n",
		"CLIENT REPLY OFF\r\nSET k 1\r\n", "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$9000000\r\n" + strings.Repeat("v", 1100<<10),
	}, 15) {
		conn := s.Dial()
		conn.SendRaw(input)
		conn.Close()
	}
	redistest.Eventually(t, "every client is released", func() bool {
		traffic := s.Traffic()
		return traffic.ConnectionsAccepted == 1+15*13 && traffic.Clients == 1
	})
	goleak.VerifyNone(t, goroutines)
	// The two lanes and the tracking connection each open one more descriptor once they are busy.
	// Any leak would be of fifteen.
	if now := openDescriptors(t); now > descriptors+3 {
		t.Fatalf("%d descriptors are open, and were %d", now, descriptors)
	}
	s.Heat(steady, "GET", "k")
}
