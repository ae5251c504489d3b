// Package view prints reports in a terminal. Whatever clients have named is made harmless first.
package view

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"heatsink/internal/control/insight"
)

// Key writes a key so that it is harmless in a terminal, and so that a list of keys
// gives the same bytes back: as it is if that is safe, or else in Go's quotes.
func Key(key string) string {
	if key == "" || key[0] == '"' || key != strings.TrimSpace(key) {
		return quoted(key)
	}
	return Text(key)
}

// Text makes any text harmless in a terminal.
func Text(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	return quoted(text)
}

// quoted leaves the letters of a text readable. What looks like a letter in binary data is none.
func quoted(text string) string {
	if utf8.ValidString(text) {
		return strconv.Quote(text)
	}
	return strconv.QuoteToASCII(text)
}

// JSON escapes what JSON allows in a string but a terminal would obey,
// such as the C1 controls. The value stays the same.
func JSON(data []byte) string {
	var text strings.Builder
	for _, r := range string(data) {
		if r < 0x7f || unicode.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

// Name is Key for a key in a report. It gives its text, which under a codec is not its bytes, unless it has none.
func Name(n insight.Name) string {
	if raw, err := base64.StdEncoding.DecodeString(n.Base64); err == nil && len(raw) > 0 && strings.ContainsRune(n.Key, utf8.RuneError) {
		return Key(string(raw))
	}
	return Key(n.Key)
}

// Cut shortens text to a width, unless that is 0. It keeps both ends, since names often differ only at one.
func Cut(text string, width int) string {
	runes := []rune(text)
	if width == 0 || len(runes) <= width {
		return text
	}
	return string(runes[:width/2]) + "…" + string(runes[len(runes)-(width-1)/2:])
}
