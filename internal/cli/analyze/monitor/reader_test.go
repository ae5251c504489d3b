package monitor

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"heatsink/internal/redis/resp"
)

// command is an owned Line.
type command struct {
	at         time.Duration
	db         int
	client     string
	args       []string
	argc, size int
}

func whole(micros, db int, client string, args ...string) command {
	at := 1700000000*time.Second + time.Duration(micros)*time.Microsecond
	return command{at, db, client, args, len(args), len(resp.AppendCommand(nil, args...))}
}

func readAll(t *testing.T, log io.Reader) (all []command, _ Skipped) {
	t.Helper()
	for r := NewReader(log); ; {
		l, err := r.Next()
		if errors.Is(err, io.EOF) {
			return all, r.Skipped()
		} else if err != nil {
			t.Fatal(err)
		}
		all = append(all, command{l.At, l.DB, string(l.Client), resp.Words(l.Args), l.Argc, l.Size})
	}
}

const clean = `1700000000.000001 [0 10.0.0.7:51234] "GET" "cart"
1700000000.000002 [3 [2001:db8::1]:40000] "SET" "caf\xc3\xa9" "] \"a\\b\"\r\n\t\a\b" ""
1700000000.000003 [0 lua] "incr" "n"
1700000000.000004 [15 unix:/run/my redis.sock] "PING"
`

func TestLogsAsPeopleSaveThemReadLikeCleanOnes(t *testing.T) {
	want := []command{
		whole(1, 0, "10.0.0.7:51234", "GET", "cart"),
		whole(2, 3, "[2001:db8::1]:40000", "SET", "café", "] \"a\\b\"\r\n\t\a\b", ""),
		whole(3, 0, "lua", "incr", "n"),
		whole(4, 15, "unix:/run/my redis.sock", "PING"),
	}
	crlf := strings.ReplaceAll("OK\n"+clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, log := range map[string]string{
		"clean":            clean,
		"OK and CRLF":      crlf,
		"CR alone":         strings.ReplaceAll(clean, "\n", "\r"),
		"joined":           strings.Replace(clean, "\n", "\n^C\n\ufeffOK\n", 1) + "Error: Server closed the connection\n",
		"PowerShell":       utf16,
		"byte order mark":  "\ufeff" + clean,
		"off the wire":     "+" + strings.TrimSuffix(strings.ReplaceAll(crlf, "\r\n", "\r\n+"), "+"),
		"spaced out":       strings.ReplaceAll(clean, "\n", " \n\n  "),
		"no last line end": strings.TrimSpace(clean),
		"cut in a value":   clean + `1700000000.000005 [0 10.0.0.7:51234] "SET" "a" "b`,
		"cut in the time":  clean + `17000`,
	} {
		got, skipped := readAll(t, iotest.OneByteReader(strings.NewReader(log)))
		if !reflect.DeepEqual(got, want) || skipped.Count > 0 || skipped.CutLastLine != strings.HasPrefix(name, "cut") {
			t.Errorf("%s: got %v, skipping %+v", name, got, skipped)
		}
	}
}

func TestUnreadableLinesAreNumberedAndPassedOver(t *testing.T) {
	for _, bad := range []string{
		"NOAUTH Authentication required.",
		`1700000000.000001 [0 10.0.0.7:1]`,
		`1700000000.000001 [0 10.0.0.7:1] "GET" "a`,
		`1700000000.000001 [0 10.0.0.7:1] "GET" a`,
		`1700000000.000001 [0 10.0.0.7:1] "GET""a"`,
		`1700000000.000001 [0 10.0.0.7:1] "GET" "\q"`,
		`1700000000.000001 [0 10.0.0.7:1] "GET" "\x4g"`,
		`1700000000.000001 [0 10.0.0.7:1] "GET" "ca1700000000.000002 [0 10.0.0.7:1] "GET" "b"`,
		`1700000000.000001 [-1 10.0.0.7:1] "PING"`,
		`1700000000.000001 [0] "PING"`,
		`1700000000,000001 [0 10.0.0.7:1] "PING"`,
		`99999999999999.000001 [0 10.0.0.7:1] "PING"`,
		strings.Repeat("x", 3*pieceSize),
	} {
		got, skipped := readAll(t, strings.NewReader("OK\n"+bad+"\n"+clean+bad+"\n"))
		if len(got) != 4 || skipped.Count != 2 || !slices.Equal(skipped.Lines, []int64{2, 7}) {
			t.Errorf("%.80s: read %d commands, skipping %+v", bad, len(got), skipped)
		}
	}
	if _, skipped := readAll(t, strings.NewReader(strings.Repeat("?\n", 100))); skipped.Count != 100 || len(skipped.Lines) != maxListed {
		t.Errorf("skipped %+v", skipped)
	}
}

func TestHugeLinesAreMeasuredAndNotKept(t *testing.T) {
	const start, n = `1700000000.000001 [0 10.0.0.7:1] `, 4 * resp.WholeCommand
	for name, c := range map[string]struct {
		text string
		args []string
	}{
		"value":     {`"SET" "big" "` + strings.Repeat(`\x00`, n) + `" "EX" "5"`, []string{"SET", "big", strings.Repeat("\x00", n), "EX", "5"}},
		"arguments": {`"SADD"` + strings.Repeat(` ""`, n/4), append([]string{"SADD"}, make([]string, n/4)...)},
	} {
		r := NewReader(strings.NewReader(start + c.text + "\n" + clean))
		l, err := r.Next()
		if err != nil || l.Argc != len(c.args) || l.Size != len(resp.AppendCommand(nil, c.args...)) {
			t.Fatalf("%s: %v", name, err)
		}
		if kept := resp.Words(l.Args); len(kept) < 2 || !slices.Equal(kept, c.args[:len(kept)]) {
			t.Errorf("%s: kept the wrong %d arguments", name, len(kept))
		}
		if len(r.args.kept) > resp.WholeCommand || len(r.args.ends) > resp.WholeCommand/len("$0\r\n\r\n") {
			t.Errorf("%s: kept %d bytes of %d arguments", name, len(r.args.kept), len(r.args.ends))
		}
		if l, err = r.Next(); err != nil || string(l.Args[1]) != "cart" {
			t.Errorf("%s: the next line is lost: %v", name, err)
		}
	}
}

func quote(arg string) string {
	var text strings.Builder
	for _, c := range []byte(arg) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&text, `\x%02x`, c)
		} else {
			text.WriteByte(c)
		}
	}
	return `"` + text.String() + `"`
}

// Whatever a line holds, the next one is read, and any bytes come back from their quotes.
func FuzzReader(f *testing.F) {
	for line := range strings.Lines(clean) {
		f.Add(line)
		f.Add(line[:len(line)-4])
	}
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > resp.WholeCommand/2 {
			t.Skip()
		}
		log := "OK\n" + text + "\n" + `1700000000.000001 [2 [::1]:1] "ECHO" ` + quote(text) + "\n"
		got, skipped := readAll(t, strings.NewReader(log))
		if want := whole(1, 2, "[::1]:1", "ECHO", text); len(got) == 0 || !reflect.DeepEqual(got[len(got)-1], want) {
			t.Fatalf("got %v, want it to end in %v", got, want)
		}
		if len(got)+int(skipped.Count) >= strings.Count(log, "\n") {
			t.Errorf("%d commands and %d skipped lines are more than the log has", len(got), skipped.Count)
		}
		for _, c := range got {
			if c.at < 0 || c.db < 0 || len(c.args) == 0 || len(c.args) == c.argc && c.size != len(resp.AppendCommand(nil, c.args...)) {
				t.Errorf("read %v", c)
			}
		}
	})
}
