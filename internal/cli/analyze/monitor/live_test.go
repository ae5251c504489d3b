package monitor

import (
	"errors"
	"slices"
	"testing"
	"time"

	"heatsink/internal/redis/resp"
	"heatsink/internal/redis/topology"
	"heatsink/internal/redis/upstream"
	"heatsink/internal/testutil/redistest"
)

func TestStreamReadsAnyBytesAndStopsWhenItIsBehind(t *testing.T) {
	const maxLag = 10 * time.Millisecond
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	streams, _, err := Connect(t.Context(), topology.Config{Network: "tcp", Address: server.Addr, Options: upstream.Options{ConnectTimeout: time.Minute}})
	if err != nil {
		t.Fatal(err)
	}
	defer Close(streams)
	began := time.Now()
	if err := streams[0].Start("", "", time.Minute, time.Hour); err != nil {
		t.Fatal(err)
	}

	var every []byte
	for c := range 256 {
		every = append(every, byte(c))
	}
	sent := []string{"SET", string(every), ""}
	conn.Do(sent...)
	for arrived := false; !arrived; { // a last question of the topology may come first
		line, err := streams[0].Next()
		if err != nil {
			t.Fatal(err)
		}
		if arrived = string(line.Args[0]) == "SET"; arrived && !slices.Equal(resp.Words(line.Args), sent) {
			t.Fatalf("read %q", line.Args)
		}
	}

	longestWait := time.Since(began)
	streams[0].maxLag = maxLag
	conn.Do("PING")
	time.Sleep(longestWait + 2*maxLag) // being slow is what is tested
	if _, err := streams[0].Next(); !errors.Is(err, ErrBehind) {
		t.Errorf("got %v", err)
	}
}
