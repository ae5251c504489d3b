package insight

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxShaped is how much of a key goes into its shape. A * stands for the rest.
	maxShaped = 160
	uuidLen   = 36
	hexDigits = "0123456789abcdefABCDEF"
)

// appendShape appends a pattern that matches text, with * for what looks like a number,
// a UUID, a hash or a date, and for all from the first segment that is not text.
func appendShape(dst, text []byte) []byte {
	text, whole := printableStart(text)
	for len(text) > 0 {
		n, literal := token(text)
		if dst = appendLiteral(dst, text[:literal]); literal < n {
			dst = appendStar(dst)
		}
		text = text[n:]
	}
	if !whole {
		dst = appendStar(dst)
	}
	return dst
}

func printableStart(text []byte) (start []byte, whole bool) {
	start = text[:min(len(text), maxShaped)]
	end := bytes.IndexFunc(start, func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) })
	if end < 0 && len(start) == len(text) {
		return text, true
	}
	if end >= 0 {
		start = start[:end]
	}
	return start[:bytes.LastIndexByte(start, ':')+1], false
}

// token returns the length of the word or other byte that text starts with, and how much of it is no id.
func token(text []byte) (n, literal int) {
	if isUUID(text) {
		return uuidLen, 0
	}
	for n < len(text) && (isLetter(text[n]) || isDigit(text[n])) {
		n++
	}
	for literal < n && isLetter(text[literal]) {
		literal++
	}
	switch word := text[:n]; {
	case n == 0:
		return 1, 1
	case len(bytes.TrimLeft(word, hexDigits)) == 0 && (n >= 8 || literal < n && n >= 4), literal == 0:
		return n, 0
	case literal == n, n <= 3 && literal == 1 && word[0] == 'v': // a version
		return n, n
	case len(bytes.TrimLeft(word[literal:], hexDigits[:10])) == 0: // user123
		return n, literal
	case n <= 5: // i18n
		return n, n
	}
	return n, 0
}

func isLetter(b byte) bool { return b|0x20-'a' < 26 }
func isDigit(b byte) bool  { return b-'0' < 10 }

func isUUID(t []byte) bool {
	return len(t) >= uuidLen && t[8] == '-' && t[13] == '-' && t[18] == '-' && t[23] == '-' &&
		len(bytes.TrimLeft(t[:uuidLen], hexDigits+"-")) == 0
}

// Literal returns the narrowest pattern that matches text. A pattern is text, so it has ? for a byte that is not.
func Literal(text string) string {
	var pattern []byte
	for len(text) > 0 {
		r, n := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && n == 1 {
			pattern = append(pattern, '?')
		} else {
			pattern = appendLiteral(pattern, []byte(text[:n]))
		}
		text = text[n:]
	}
	return string(pattern)
}

func appendLiteral(dst, text []byte) []byte {
	for _, b := range text {
		if b == '*' || b == '?' || b == '[' || b == '<' || b == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, b)
	}
	return dst
}

// appendStar makes one * of the parts of a date, an address or a decimal.
func appendStar(dst []byte) []byte {
	if n := len(dst); n > 1 && strings.IndexByte("-._+ ", dst[n-1]) >= 0 && endsInStar(dst[:n-1]) {
		return dst[:n-1]
	}
	if endsInStar(dst) {
		return dst
	}
	return append(dst, '*')
}

func endsInStar(pattern []byte) bool {
	return bytes.HasSuffix(pattern, []byte("*")) && !bytes.HasSuffix(pattern, []byte(`\*`))
}
