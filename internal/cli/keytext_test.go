package cli

import (
	"slices"
	"strings"
	"testing"

	"heatsink/internal/cli/view"
)

func TestKeyListsAreReadInTheFormsThatEditorsSave(t *testing.T) {
	for name, text := range map[string]string{
		"plain":               "a\né\n",
		"no last newline":     "a\né",
		"CR alone":            "a\r\ré\r",
		"CRLF and a mark":     "\ufeffa\r\né\r\n",
		"blank lines, spaces": "\n a\t\n\r\n\né \n\n",
		"joined, with twins":  "\ufeffa\n\ufeffé\na\n",
		"quoted":              `"a"` + "\n" + `"\u00e9"`,
		"UTF-16LE, marked":    "\xff\xfea\x00\r\x00\n\x00\xe9\x00",
		"UTF-16BE, marked":    "\xfe\xff\x00a\x00\n\x00\xe9",
	} {
		if keys, err := readKeys(strings.NewReader(text), "f"); err != nil || !slices.Equal(keys, []string{"a", "é"}) {
			t.Errorf("%s: got %q, %v", name, keys, err)
		}
	}
}

func TestABadListIsRefusedWithItsLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"a\x00\n\x00b\x00":                     "f:1: the line has a zero byte, so the file is probably UTF-16",
		"\x00a\x00\n\x00b":                     "f:1: the line has a zero byte, so the file is probably UTF-16",
		"a\n\ncaf\xe9\n":                       "f:3: want one key on each line, saved as UTF-8",
		"\ufeffcaf\xe9\n":                      "f:1: want one key on each line, saved as UTF-8",
		"a\n\xff\xfeab\n":                      "f:2: want one key on each line, saved as UTF-8",
		"key\t12\n":                            "f:1: want one key on each line",
		"a\r\nb\rc\x1b\r":                      "f:3: want one key on each line",
		"a\n\"b\",\"c\"\n":                     "f:2: a line that starts with a quote",
		"a\n" + strings.Repeat("b", maxLine+1): "f:2: the line is too long",
	} {
		if keys, err := readKeys(strings.NewReader(text), "f"); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.20q: got %q, %v", text, keys, err)
		}
	}
}

func TestTheLettersOfAQuotedKeyStayReadable(t *testing.T) {
	if got, want := view.Key("商品\u3000名称"), `"商品\u3000名称"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzKeyTextIsPrintableAndReadsBack(f *testing.F) {
	for _, key := range []string{"", "k", " k", `"`, "\x1b[0m", "\xff", "\ufeffk", "k\u00a0", "商品"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		key = key[:min(len(key), 1024)]
		text := view.Key(key)
		if keys, err := readKeys(strings.NewReader(text+"\n"), "f"); view.Text(text) != text || !slices.Equal(keys, []string{key}) {
			t.Errorf("%q is written %q, and read as %q, %v", key, text, keys, err)
		}
	})
}
