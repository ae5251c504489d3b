package insight

import (
	"bytes"
	"compress/gzip"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
)

const (
	// Version is that of the stored form: a Summary in gob, compressed with gzip. It is in the
	// names of the files and of the fleet's keys. gob goes by the names of fields, so one
	// may be added within a version, but none renamed.
	Version = 1

	// maxDecoded is above the size of the fullest Summary.
	maxDecoded = 8 << 20
)

// Codec stores Summaries compactly. It keeps its buffers, which are large. The zero Codec
// is ready, and its owner guards it.
type Codec struct {
	writer *gzip.Writer
	reader gzip.Reader
}

// Encode returns the stored form.
func (c *Codec) Encode(s *Summary) []byte {
	var out bytes.Buffer
	if c.writer == nil {
		c.writer, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed) // a valid level
	}
	c.writer.Reset(&out)
	_ = gob.NewEncoder(c.writer).Encode(s) // a Summary is plain data, and a Buffer takes all
	_ = c.writer.Close()
	return bytes.Clone(out.Bytes())
}

// EncodeWithin trims s until its stored form has at most so many bytes, or as far as it can be.
func (c *Codec) EncodeWithin(s *Summary, limit int) []byte {
	for size := closedSize; ; size /= 2 {
		s.Trim(size)
		if stored := c.Encode(s); len(stored) <= limit || size <= leastSize {
			return stored
		}
	}
}

// Decode reads the stored form.
func (c *Codec) Decode(stored []byte) (*Summary, error) {
	s := new(Summary)
	err := c.reader.Reset(bytes.NewReader(stored))
	if limited := io.LimitReader(&c.reader, maxDecoded); err == nil {
		err = gob.NewDecoder(limited).Decode(s)
		_, rest := io.Copy(io.Discard, limited) // the checksum is at the end
		err = errors.Join(err, rest)
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a summary of traffic: %w", err)
	}
	return s, nil
}
