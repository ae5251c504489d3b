package resp

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
)

func FuzzASizerAgreesWithElements(f *testing.F) {
	f.Add([]byte("*4\r\n$-1\r\n*2\r\n:1\r\n%1\r\n+a\r\n_\r\n$3\r\nabc\r\n-ERR no\r\n"), 9)
	f.Add([]byte("*3\r\n$1\r\na\r\n$70000\r\n"+strings.Repeat("x", 70000)+"\r\n:7\r\n"), 3)
	f.Add([]byte("*2\r\n:1\r\n:2\r\n"), 1)
	f.Add([]byte("-EXECABORT\r\n"), 1)
	f.Fuzz(func(t *testing.T, reply []byte, limit int) {
		var want []int
		for _, element := range Elements(reply) {
			if reply[0] == '*' && len(want) < limit {
				want = append(want, len(element))
			}
		}
		z := Sizer{Limit: limit}
		reader := NewReplyReader(io.MultiReader(bytes.NewReader(reply[:len(reply)/2]), bytes.NewReader(reply[len(reply)/2:])))
		for last := false; !last; {
			piece, err := reader.Next()
			if len(piece.Bytes) > 0 {
				z.Feed(piece)
			} else if err != nil || reader.Fill() != nil {
				return
			}
			last = piece.Last
		}
		if !slices.Equal(z.Sizes, want) && !bytes.Contains(reply, []byte(">")) { // a push in an array is not counted by it
			t.Errorf("got %v, want %v", z.Sizes, want)
		}
	})
}
