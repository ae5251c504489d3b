package insight

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/fxamacker/cbor/v2"
)

const (
	// Version is that of the stored form: a Summary in CBOR, compressed with gzip. It is in the
	// names of the files and of the fleet's keys. Fields go by their names, so one
	// may be added within a version, but none renamed.
	Version = 1

	// maxDecoded is above the size of the fullest Summary.
	maxDecoded = 8 << 20
)

// Names may hold any bytes. The options are valid, and these never change.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString, ShortestFloat: cbor.ShortestFloat16}.UserBufferEncMode()
	decoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed}.DecMode()
)

// Codec stores Summaries compactly. Its buffers take over a megabyte, so one is kept for a
// run of calls and no longer. The zero Codec is ready, and its owner guards it.
type Codec struct {
	writer *gzip.Writer
	reader gzip.Reader
	plain  bytes.Buffer
}

// Encode returns the stored form.
func (c *Codec) Encode(s *Summary) []byte {
	var out bytes.Buffer
	if c.writer == nil {
		c.writer, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed) // a valid level
	}
	c.writer.Reset(&out)
	c.plain.Reset()
	_ = encoding.MarshalToBuffer(s, &c.plain) // a Summary is plain data, and a Buffer takes all
	_, _ = c.plain.WriteTo(c.writer)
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
	if c.plain.Reset(); err == nil {
		_, err = c.plain.ReadFrom(io.LimitReader(&c.reader, maxDecoded))
	}
	if err == nil {
		err = decoding.Unmarshal(c.plain.Bytes(), s)
	}
	if err == nil && (hasNil(s.Keys) || hasNil(s.Families) || hasNil(s.Big)) {
		err = errors.New("an entry is empty")
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a summary of traffic: %w", err)
	}
	return s, nil
}

func hasNil[K comparable, V any](m map[K]*V) bool {
	for _, v := range m {
		if v == nil {
			return true
		}
	}
	return false
}
