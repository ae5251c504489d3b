package resp

import "io"

const (
	// firstSize keeps an idle connection cheap.
	firstSize = 1 << 10
	// keptSize is the most that a connection keeps once a burst is over.
	keptSize = 16 << 10
	// burstSize is how far a buffer grows only to save system calls.
	burstSize = 64 << 10
)

// buffer holds the bytes received and not yet handed on.
type buffer struct {
	data       []byte
	start, end int
	limit      int  // the most it holds
	kept       int  // the size it returns to
	filled     bool // the last read took all the room there was
}

func (b *buffer) unread() []byte { return b.data[b.start:b.end] }

func (b *buffer) full() bool { return b.end-b.start >= b.limit }

// fill reads once. The buffer must not be full.
func (b *buffer) fill(src io.Reader) error {
	if size := b.wantedSize(); size != len(b.data) {
		b.moveTo(make([]byte, size))
	} else if b.start > 0 {
		b.moveTo(b.data)
	}
	n, err := src.Read(b.data[b.end:])
	b.end += n
	b.filled = b.end == len(b.data)
	if n > 0 {
		return nil // a lasting error comes again with the next read
	}
	return err
}

func (b *buffer) wantedSize() int {
	size, held := len(b.data), b.end-b.start
	switch {
	case held == size, b.filled && size < burstSize:
		return min(max(firstSize, 2*size), b.limit)
	case held == 0 && size > burstSize:
		return b.kept
	case held == 0 && !b.filled:
		return min(size, b.kept)
	}
	return min(size, b.limit)
}

func (b *buffer) moveTo(data []byte) {
	b.end = copy(data, b.unread())
	b.start, b.data = 0, data
}
