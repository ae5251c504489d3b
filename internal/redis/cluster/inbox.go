package cluster

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

var errTooMuchInput = errors.New("too many bytes of commands are waiting")

// inbox holds a client's commands until its Session gets to them. Like Redis, it
// takes them while an earlier one blocks or its replies are not being read.
type inbox struct {
	limit int

	mu      sync.Mutex
	changed sync.Cond
	data    bytes.Buffer
	closed  bool
}

func newInbox(limit int) *inbox {
	in := &inbox{limit: limit}
	in.changed.L = &in.mu
	return in
}

func (in *inbox) Write(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.closed:
		return 0, io.ErrClosedPipe
	case in.data.Len()+len(p) > in.limit:
		return 0, errTooMuchInput
	}
	in.changed.Signal()
	return in.data.Write(p)
}

func (in *inbox) Read(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.data.Len() == 0 && !in.closed {
		if in.data.Cap() > 64<<10 {
			in.data = bytes.Buffer{}
		}
		in.changed.Wait()
	}
	return in.data.Read(p)
}

// close lets Read reach the end, at once if the rest is to be dropped.
func (in *inbox) close(drop bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed = true; drop {
		in.data = bytes.Buffer{}
	}
	in.changed.Signal()
}
