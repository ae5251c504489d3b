package rules

import (
	"bytes"
	"encoding/binary"
	"math"
	"unicode/utf16"
	"unicode/utf8"
)

// Codec is how an application turns the text of a key into the bytes that Redis
// has. Rules match the text, and people read and write it.
type Codec uint8

const (
	// Plain keys are their text.
	Plain Codec = iota
	// Java keys are strings as ObjectOutputStream writes them, which is the default
	// of Spring's RedisTemplate: javaHeader, a length of two bytes, and the text in
	// Java's modified UTF-8. Any other key is still its own text.
	Java
)

// String returns the codec's name in the settings.
func (c Codec) String() string {
	if c == Java {
		return "java"
	}
	return "plain"
}

const (
	javaHeader = "\xac\xed\x00\x05t"
	javaStart  = len(javaHeader) + 2
	javaNUL    = "\xc0\x80"
)

// Text returns the text of a key. It borrows from key, and allocates only for Java
// text with a NUL or a character past U+FFFF.
func (c Codec) Text(key []byte) []byte {
	if c == Plain {
		return key // inlined into the caller
	}
	return javaText(key)
}

// isJava reports whether b is one serialized string.
func isJava(b []byte) bool {
	return len(b) >= javaStart && string(b[:len(javaHeader)]) == javaHeader &&
		int(binary.BigEndian.Uint16(b[len(javaHeader):])) == len(b)-javaStart
}

func javaText(key []byte) []byte {
	if !isJava(key) {
		return key
	}
	rest := key[javaStart:]
	if utf8.Valid(rest) {
		return rest
	}
	var text []byte
	for len(rest) > 0 {
		if pair := utf16.DecodeRune(surrogateAt(rest, 0), surrogateAt(rest, 3)); pair != utf8.RuneError {
			text, rest = utf8.AppendRune(text, pair), rest[6:]
		} else if bytes.HasPrefix(rest, []byte(javaNUL)) {
			text, rest = append(text, 0), rest[2:]
		} else {
			text, rest = append(text, rest[0]), rest[1:]
		}
	}
	return text
}

// surrogateAt reads three bytes as one UTF-16 unit, which package utf8 refuses to do.
func surrogateAt(b []byte, i int) rune {
	if len(b) < i+3 || b[i] != 0xed || b[i+1]&0xc0 != 0x80 || b[i+2]&0xc0 != 0x80 {
		return 0
	}
	return 0xd000 | rune(b[i+1]&0x3f)<<6 | rune(b[i+2]&0x3f)
}

// TextOf is Text for a string.
func (c Codec) TextOf(key string) string { return string(c.Text([]byte(key))) }

// Key returns the key that has this text. What cannot be a Java string of up to
// 65,535 bytes is taken to be a key already.
func (c Codec) Key(text string) string {
	if c == Plain || !utf8.ValidString(text) {
		return text
	}
	key := append([]byte(javaHeader), 0, 0)
	for _, unit := range utf16.Encode([]rune(text)) {
		switch {
		case unit == 0:
			key = append(key, javaNUL...)
		case utf16.IsSurrogate(rune(unit)):
			key = append(key, 0xed, 0x80|byte(unit>>6&0x3f), 0x80|byte(unit&0x3f))
		default:
			key = utf8.AppendRune(key, rune(unit))
		}
	}
	size := len(key) - javaStart
	if size > math.MaxUint16 {
		return text
	}
	binary.BigEndian.PutUint16(key[len(javaHeader):], uint16(size))
	return string(key)
}
