package command

import (
	"bytes"
	"testing"
)

func TestOnlyUnconditionalWritesOverwrite(t *testing.T) {
	for text, want := range map[string]bool{
		"DEL a b": true, "UNLINK a": true, "SET a 1": true, "set a 1 px 5": true, "SETEX a 5 1": true, "MSET a 1 b 2": true,
		"SET a 1 NX": false, "SET a 1 KEEPTTL": false, "SET a 1 EX 5 GET": false, "SET a 1 IFEQ 0": false, "SET a": false,
		"SETNX a 1": false, "GETDEL a": false, "HSET a f 1": false, "GET a": false,
	} {
		args := bytes.Fields([]byte(text))
		if got := Lookup(args).Overwrites(args, len(args)); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}
