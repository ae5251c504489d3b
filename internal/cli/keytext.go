package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"heatsink/detector"
	"heatsink/internal/text"
)

const (
	// maxLine holds the longest key that can be hot, with every byte escaped.
	maxLine = 64 << 10
	// maxListed bounds the keys of a list, which is checked whole before it is used.
	maxListed = 1_000_000
)

// readKeys returns the distinct keys of a list with one on each line. It ignores
// blank lines and the space around a key. The list is UTF-8, unless a byte order
// mark says UTF-16, as in a file that PowerShell has written. name is for errors.
func readKeys(r io.Reader, name string) (keys []string, err error) {
	lines := bufio.NewScanner(text.NewReader(r))
	lines.Buffer(nil, maxLine)
	lines.Split(text.ScanLines)
	seen, number := map[string]bool{}, 1
	for ; lines.Scan(); number++ {
		raw := lines.Bytes()
		if utf8.Valid(raw) { // or else parseKey must see these bytes, to refuse them
			raw = text.Decode(raw) // files that were joined have a mark in the middle
		}
		line := strings.TrimSpace(string(raw))
		if line == "" {
			continue
		}
		key, err := parseKey(line)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, number, err)
		}
		if !seen[key] {
			seen[key], keys = true, append(keys, key)
		}
		if len(keys) > maxListed {
			return nil, fmt.Errorf("%s has more than %d keys, and only %d can be hot at once", name, maxListed, detector.MaxPushed)
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, fmt.Errorf("%s:%d: the line is too long for a key; want one key on each line", name, number)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return keys, nil
}

// parseKey refuses what is more likely a table or another encoding than a key.
func parseKey(line string) (string, error) {
	if strings.Contains(line, "\x00") {
		return "", errors.New(`the line has a zero byte, so the file is probably UTF-16; save it as UTF-8, or write the key as "a\x00b"`)
	}
	if !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
		return "", errors.New(`want one key on each line, saved as UTF-8; write a key with other bytes as "a\tb\xff"`)
	}
	if line[0] != '"' {
		return line, nil
	}
	key, err := strconv.Unquote(line)
	if err != nil {
		return "", errors.New(`a line that starts with a quote must be one quoted key, such as "a \"b\"\xff"`)
	}
	return key, nil
}
