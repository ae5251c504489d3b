package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"unicode/utf8"

	"heatsink/internal/control/insight"
	"heatsink/internal/text"
)

const maxBody = 1 << 20

// refusal is the one shape of every error response.
type refusal struct {
	status  int
	Message string `json:"error"`
}

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) *refusal {
	return refuse(http.StatusBadRequest, format, args...)
}

func (e *refusal) write(w http.ResponseWriter) {
	if e.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="heatsink"`)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.status)
	writeJSON(w, e)
}

func writeJSON(w http.ResponseWriter, body any) *refusal {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // fails only if the caller has gone
	return nil
}

// writeList writes an object with one list, which it never holds whole.
func writeList[T any](w http.ResponseWriter, name string, n int, item func(i int) T) *refusal {
	w.Header().Set("Content-Type", "application/json")
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	fmt.Fprintf(w, "{%q:[", name)
	for i := range n {
		if line.Reset(); i > 0 {
			line.WriteByte(',')
		}
		_ = encoder.Encode(item(i)) // it is plain data
		if _, err := w.Write(bytes.TrimSpace(line.Bytes())); err != nil {
			return nil // the caller has gone
		}
	}
	fmt.Fprintln(w, "]}")
	return nil
}

// readJSON decodes a body of exactly one object with no unknown fields. It
// ignores Content-Type, which curl -d sets to a form's.
func readJSON(r *http.Request, into any) *refusal {
	body, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "the body is over %d bytes", maxBody)
	}
	if err != nil {
		return badRequest("reading the body: %v", err)
	}
	if body = text.Decode(body); !utf8.Valid(body) { // the decoder would mend it, and so name another key
		return badRequest("the body is not UTF-8; give a binary key in base64")
	}

	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return badRequest("%s", explain(err))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return badRequest("the body goes on after its JSON object")
	}
	return nil
}

// explain words a decoding error without Go's type names.
func explain(err error) string {
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case errors.Is(err, io.EOF), isMismatch && mismatch.Field == "":
		return "the body must be a JSON object"
	case isMismatch:
		want := map[reflect.Kind]string{
			reflect.String: "a string", reflect.Int: "a whole number", reflect.Slice: "a list",
			reflect.Bool: "true or false", reflect.Struct: "an object",
		}
		field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		return fmt.Sprintf("%s: want %s, got %s", field, want[mismatch.Type.Kind()], mismatch.Value)
	}
	return "bad JSON: " + strings.TrimPrefix(err.Error(), "json: ")
}

func round(x float64) float64 { return insight.Round(x) }
