package text

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestOnlyALeadingMarkChangesTheBytes(t *testing.T) {
	for data, want := range map[string]string{
		"":                      "",
		"a":                     "a",
		"\ufeff":                "",
		"\ufeffé\r\n":           "é\r\n",
		"a\ufeff":               "a\ufeff",
		"\xff\xfea\x00\xe9\x00": "aé",
		"\xfe\xff\x00a\x00\xe9": "aé",
		"\xff\xfea\x00b":        "a\ufffd",
		"a\x00b\x00":            "a\x00b\x00",
		"caf\xe9\xff":           "caf\xe9\xff",
		"\ufeffcaf\xe9\xff":     "caf\xe9\xff",
	} {
		if got := Decode([]byte(data)); string(got) != want {
			t.Errorf("Decode(%q) = %q, want %q", data, got, want)
		}
		if got, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(data)))); err != nil || string(got) != want {
			t.Errorf("%q as a stream: got %q, %v; want %q", data, got, err, want)
		}
	}
}

func TestEachKindOfLineEndEndsOneLine(t *testing.T) {
	const data = "a\rb\r\nc\n\r\rd\r"
	for _, r := range []io.Reader{strings.NewReader(data), iotest.OneByteReader(strings.NewReader(data))} {
		var got []string
		lines := bufio.NewScanner(r)
		for lines.Split(ScanLines); lines.Scan(); {
			got = append(got, lines.Text())
		}
		if want := []string{"a", "b", "c", "", "", "d"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
