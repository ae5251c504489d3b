package resp

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func frameReplies(t *testing.T, input string, sizes ...int) (replies []string, end error) {
	t.Helper()
	r := NewReplyReader(&splitReader{data: input, sizes: sizes})
	var reply []byte
	for {
		piece, err := r.Next()
		if err == nil && len(piece.Bytes) == 0 {
			if err = r.Fill(); err == nil {
				continue
			}
		}
		if err != nil {
			return replies, err
		}
		if piece.First != (len(reply) == 0) || len(r.buf.data) > WholeReply {
			t.Fatalf("First is %t after %d bytes, in a buffer of %d", piece.First, len(reply), len(r.buf.data))
		}
		if reply = append(reply, piece.Bytes...); piece.Last {
			if !piece.First && len(reply) <= WholeReply {
				t.Fatalf("a reply of %d bytes came in pieces", len(reply))
			}
			replies, reply = append(replies, string(reply)), nil
		}
	}
}

var goodReplies = []string{
	"+OK\r\n", "-ERR no\r\n", ":0\r\n", ":-9223372036854775808\r\n", "$-1\r\n", "*-1\r\n", "$0\r\n\r\n", "*0\r\n",
	"$4\r\n\r\n*1\r\n", "*3\r\n:1\r\n*2\r\n$1\r\na\r\n*0\r\n-E\r\n",
	"_\r\n", "#t\r\n", ",-inf\r\n", "(123456789012345678901234567890123456789\r\n", "=7\r\ntxt:abc\r\n", "!3\r\nERR\r\n",
	"%1\r\n+k\r\n~2\r\n:1\r\n:2\r\n", ">2\r\n+kind\r\n_\r\n",
	"|1\r\n+about\r\n:1\r\n$1\r\nv\r\n", "*1\r\n|1\r\n+about\r\n:1\r\n:2\r\n",
	"*1\r\n>1\r\n+inside\r\n:1\r\n",
}

func TestFramesRepliesHoweverTheyAreSplit(t *testing.T) {
	want := append(slices.Clone(goodReplies),
		"$200000\r\n"+strings.Repeat("v", 200_000)+"\r\n",
		"+"+strings.Repeat("v", 200_000)+"\r\n",
		strings.Repeat("*1\r\n", 100_000)+":1\r\n",
		"$65526\r\n"+strings.Repeat("v", 65526)+"\r\n", // exactly WholeReply
		"+last\r\n")
	for _, size := range []int{1, 5, 4096, 1 << 20} {
		if got, _ := frameReplies(t, strings.Join(want, ""), size); !slices.Equal(got, want) {
			t.Errorf("in reads of %d: got %.40q", size, got)
		}
	}
}

func TestRefusesWhatIsNotAReply(t *testing.T) {
	for _, input := range []string{"HTTP/1.1 400\r\n", "$x\r\n", "$-2\r\n", "%-1\r\n", "*\r\n", "$?\r\n", "*99999999999999999\r\n", ":" + strings.Repeat("1", 99)} {
		if _, err := frameReplies(t, input); !errors.Is(err, ErrMalformedReply) {
			t.Errorf("%q ends with %v", input, err)
		}
	}
}

func FuzzRepliesInAnySplit(f *testing.F) {
	for _, reply := range goodReplies {
		f.Add(reply+reply, uint8(0), uint8(2))
	}
	f.Fuzz(func(t *testing.T, input string, a, b uint8) {
		want, wantErr := frameReplies(t, input)
		got, err := frameReplies(t, input, int(a)+1, int(b)+1)
		if !slices.Equal(got, want) || !errors.Is(err, wantErr) || !strings.HasPrefix(input, strings.Join(got, "")) {
			t.Fatalf("split: %q, %v\nwhole: %q, %v", got, err, want, wantErr)
		}
	})
}

func TestAnArrayIsTakenApart(t *testing.T) {
	want := slices.DeleteFunc(slices.Clone(goodReplies), func(reply string) bool { return reply[0] == '>' })
	array := "*" + strconv.Itoa(len(want)) + "\r\n" + strings.Join(want, "")
	var got []string
	for _, part := range Elements([]byte(array)) {
		got = append(got, string(part))
	}
	if !slices.Equal(got, want) || Elements([]byte(array[:len(array)-1])) != nil || Elements([]byte("*-1\r\n")) != nil {
		t.Errorf("got %q", got)
	}
}

func FuzzElements(f *testing.F) {
	f.Add([]byte("*2\r\n_\r\n$3\r\n_\r\n\r\n"))
	f.Fuzz(func(t *testing.T, reply []byte) {
		if parts := Elements(reply); !bytes.Contains(reply, bytes.Join(parts, nil)) {
			t.Errorf("got %q", parts)
		}
	})
}
