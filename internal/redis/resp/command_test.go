package resp

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"weak"
)

var roomy = Limits{MaxArgs: math.MaxInt32, MaxBulk: 512 << 20, MaxInline: 64 << 10}

// splitReader hands out data in reads whose sizes cycle through sizes.
type splitReader struct {
	data  string
	sizes []int
	reads int
}

func (s *splitReader) Read(p []byte) (int, error) {
	if s.data == "" {
		return 0, io.EOF
	}
	if len(s.sizes) > 0 {
		p = p[:min(len(p), s.sizes[s.reads%len(s.sizes)])]
	}
	n := copy(p, s.data)
	s.data = s.data[n:]
	s.reads++
	return n, nil
}

type framed struct {
	raw  string
	args string // quoted
	note string
}

// frameCommands returns all that a reader finds in input, and the error it ends with.
func frameCommands(input string, limits Limits, sizes ...int) (found []framed, end error) {
	r := NewCommandReader(&splitReader{data: input, sizes: sizes}, limits)
	for {
		cmd, err := r.Next()
		if cmd == nil {
			if err == nil {
				err = r.Fill()
			}
			if err != nil {
				return found, err
			}
			continue
		}
		f := framed{args: fmt.Sprintf("%q", cmd.Args)}
		if cmd.Irregular {
			f.note = "irregular"
		}
		raw := slices.Clone(cmd.Raw)
		for last := !cmd.Partial; !last; {
			f.note = "partial"
			var piece []byte
			if err = r.Fill(); err == nil {
				piece, last, err = r.Rest()
			}
			if err != nil {
				return found, err
			}
			raw = append(raw, piece...)
		}
		f.raw = string(raw)
		found = append(found, f)
	}
}

func encode(args ...string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "*%d\r\n", len(args))
	for _, arg := range args {
		fmt.Fprintf(&b, "$%d\r\n%s\r\n", len(arg), arg)
	}
	return b.String()
}

func whole(args ...string) framed {
	return framed{raw: encode(args...), args: fmt.Sprintf("%q", args)}
}

var goodCommands = map[string][]framed{
	encode("GET", "k") + encode("SET", "", "\r\n"): {whole("GET", "k"), whole("SET", "", "\r\n")},
	"*0\r\n*-1\r\n\r\n \t\nPING\n":                 {whole("PING")},
	"SET  k \"a b\\x41\\n\\\"\\q\\xZ\"\r\n":        {whole("SET", "k", "a bA\n\"qxZ")},
	"SET k 'it\\'s \\n'\r\nGET k\r\n":              {whole("SET", "k", `it's \n`), whole("GET", "k")},
	"ECHO pre\"fix\" \"\" a\vb\r\n":                {whole("ECHO", "prefix", "", "a\vb")},
	"*1\r\n$4\r\nPINGxx":                           {{raw: "*1\r\n$4\r\nPINGxx", args: `["PING"]`, note: "irregular"}},
	"*1\rx$4\r\nPING\r\n":                          {{raw: "*1\rx$4\r\nPING\r\n", args: `["PING"]`, note: "irregular"}},
}

var badCommands = map[string]ProtocolError{
	"SET k a\x00b\r\n" + strings.Repeat("PING\r\n", 12_000): "too big inline request",
	"*x\r\n":                                "invalid multibulk length",
	"*01\r\n":                               "invalid multibulk length",
	"*+1\r\n":                               "invalid multibulk length",
	"*\r\n":                                 "invalid multibulk length",
	"*2147483648\r\n":                       "invalid multibulk length",
	"*1\r\n$-1\r\n":                         "invalid bulk length",
	"*1\r\n$-0\r\n":                         "invalid bulk length",
	"*1\r\n$536870913\r\n":                  "invalid bulk length",
	"*1\r\n$9223372036854775807\r\n":        "invalid bulk length",
	"*1\r\n$99999999999999999999\r\n":       "invalid bulk length",
	"*1\r\n:1\r\n":                          "expected '$', got ':'",
	"*1\r\n\r\n":                            "expected '$', got '\r'",
	"GET \"k\r\n":                           errUnbalanced,
	"GET 'k'x\r\n":                          errUnbalanced,
	"*" + strings.Repeat("1", 70_000):       "too big mbulk count string",
	"*1\r\n$" + strings.Repeat("1", 70_000): "too big bulk count string",
	"GET " + strings.Repeat("k", 70_000):    "too big inline request",
}

func TestFramesCommandsHoweverTheyAreSplit(t *testing.T) {
	for input, want := range goodCommands {
		for _, size := range []int{1, 2, 7, 1 << 20} {
			if got, err := frameCommands(input, roomy, size); !slices.Equal(got, want) || err != io.EOF { //nolint:errorlint // not wrapped
				t.Errorf("%q in reads of %d: got %q, %v; want %q", input, size, got, err, want)
			}
		}
	}
}

func TestRefusesBadCommandsInRedisWords(t *testing.T) {
	for input, want := range badCommands {
		for _, size := range []int{1, 1 << 20} {
			got, err := frameCommands("PING\r\n"+input, roomy, size)
			if len(got) != 1 || err.Error() != want.Error() {
				t.Errorf("%.40q in reads of %d: %d commands and %q, want 1 and %q", input, size, len(got), err, want)
			}
		}
	}
}

func TestLimitsAreExact(t *testing.T) {
	limits := Limits{MaxArgs: 2, MaxBulk: 4, MaxInline: 12}
	for input, wantCommands := range map[string]int{
		encode("ECHO", "1234"): 1, encode("ECHO", "12345"): 0, encode("a", "b", "c"): 0,
		"ECHO    1234\n": 1, "ECHO     1234\n": 0, "ECHO 12345\n": 0, "a b c\n": 0,
	} {
		if got, _ := frameCommands(input, limits); len(got) != wantCommands {
			t.Errorf("%q gave %d commands, want %d", input, len(got), wantCommands)
		}
	}
}

func TestStreamsWhatOutgrowsTheBuffer(t *testing.T) {
	huge := encode("MSET", "a", strings.Repeat("v", 3<<20), "b", "w")
	want := []framed{{raw: huge, args: `["MSET" "a"]`, note: "partial"}, whole("PING")}
	for _, size := range []int{999, 1 << 22} {
		if got, _ := frameCommands(huge+"PING\r\n", roomy, size); !slices.Equal(got, want) {
			t.Errorf("in reads of %d: got %.60q", size, got)
		}
	}
}

// The limit falls on each kind of byte in turn.
func TestARetakenCommandComesWholeOrIsRefusedOnce(t *testing.T) {
	long := encode("MSET", "a", strings.Repeat("v", 2<<20), "b", "w")
	for size := len(long) - 20; size <= len(long)+1; size++ {
		r := NewCommandReader(strings.NewReader("\r\n"+long+long), roomy)
		next := func() *Command {
			for {
				if cmd, err := r.Next(); cmd != nil {
					return cmd
				} else if err != nil || r.Fill() != nil {
					t.Fatal(size, err)
				}
			}
		}
		if !next().Partial || !r.Retake(size) {
			t.Fatal(size, "it was not retaken")
		}
		switch cmd := next(); {
		case size < len(long):
			if !cmd.Partial || r.Retake(size) {
				t.Error(size, "it was not refused")
			}
		case cmd.Partial || string(cmd.Raw) != long || len(cmd.Args) != 5 || !cmd.AfterEmpty:
			t.Error(size, "it is not whole")
		case !next().Partial:
			t.Error(size, "the next is held whole too")
		}
	}
}

func TestMemoryFollowsBytesAndNotAnnouncedLengths(t *testing.T) {
	r := NewCommandReader(strings.NewReader("*2000000000\r\n$500000000\r\nabc"), roomy)
	for r.Fill() == nil {
		if cmd, err := r.Next(); cmd != nil || err != nil {
			t.Fatal(cmd, err)
		}
	}
	if len(r.buf.data) > firstSize || cap(r.cmd.Args) > 0 {
		t.Fatalf("holds %d bytes and room for %d arguments", len(r.buf.data), cap(r.cmd.Args))
	}
}

func holdsAMebibyte() Limits {
	limits := roomy
	limits.MaxInline = 1 << 20
	return limits
}

func TestGivesBackTheRoomOfALargeCommand(t *testing.T) {
	r := NewCommandReader(strings.NewReader(encode(slices.Repeat([]string{"arg"}, 50_000)...)), holdsAMebibyte())
	for r.Fill() == nil {
		_, _ = r.Next()
	}
	if len(r.buf.data) > keptSize || cap(r.cmd.Args) > keptArgs {
		t.Fatalf("keeps %d bytes and room for %d arguments", len(r.buf.data), cap(r.cmd.Args))
	}
}

// A client may stay idle for good after a long command, so nothing of that may be kept.
func TestADetachedCommandIsNotKeptAndWhatFollowsItIsCounted(t *testing.T) {
	for _, pings := range []int{1, 20_000} {
		long, rest := encode("SET", "k", strings.Repeat("v", 600<<10)), strings.Repeat(encode("PING"), pings)
		r := NewCommandReader(strings.NewReader(long+rest), roomy)
		var cmd *Command
		for cmd == nil || cmd.Partial && r.Retake(1<<20) {
			if err := r.Fill(); err != nil {
				t.Fatal(err)
			}
			cmd, _ = r.Next()
		}
		given := weak.Make(&cmd.Raw[0])
		if r.Detach(); r.Size() < len(rest) {
			t.Errorf("the size is %d, with %d bytes unread", r.Size(), len(rest))
		}
		for cmd != nil {
			cmd, _ = r.Next()
		}
		_ = r.Fill() // the input has ended
		if runtime.GC(); given.Value() != nil {
			t.Errorf("the reader keeps the command, %d commands later", pings)
		}
		runtime.KeepAlive(r)
	}
}

// A reader that started over at each read would scan 10^11 bytes here, and the
// test would not end.
func TestADrippedCommandIsScannedOnce(t *testing.T) {
	args := slices.Repeat([]string{"x"}, 140_000)
	if got, _ := frameCommands(encode(args...), holdsAMebibyte(), 1); !slices.Equal(got, []framed{whole(args...)}) {
		t.Fatalf("got %.60q", got)
	}
}

func FuzzCommandsInAnySplit(f *testing.F) {
	for input := range goodCommands {
		f.Add(input, uint8(1), uint8(3))
	}
	for input := range badCommands {
		f.Add(input[:min(len(input), 100)], uint8(2), uint8(0))
	}
	limits := Limits{MaxArgs: 50, MaxBulk: 5000, MaxInline: 200}
	f.Fuzz(func(t *testing.T, input string, a, b uint8) {
		want, wantErr := frameCommands(input, limits)
		got, err := frameCommands(input, limits, int(a)+1, int(b)+1)
		if !slices.Equal(got, want) || err.Error() != wantErr.Error() {
			t.Fatalf("split: %q, %v\nwhole: %q, %v", got, err, want, wantErr)
		}
		// What goes to Redis must mean there what it meant here.
		for _, cmd := range want {
			if again, _ := frameCommands(cmd.raw, limits); !slices.Equal(again, []framed{cmd}) {
				t.Fatalf("%q reads back as %q", cmd, again)
			}
		}
	})
}

func FuzzParseIntTakesOnlyCanonicalNumbers(f *testing.F) {
	for _, seed := range []string{"0", "-0", "01", "+1", "", "-", " 1", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseInt(text, 10, 64)
		canonical := err == nil && strconv.FormatInt(want, 10) == text
		if got, ok := ParseInt([]byte(text)); ok != canonical || ok && got != want {
			t.Fatalf("ParseInt(%q) = %d, %t", text, got, ok)
		}
	})
}
