package gate

import (
	"bytes"
	"strings"
	"testing"

	"heatsink/internal/redis/command"
)

func TestFieldsAreToldFromValuesAndOptions(t *testing.T) {
	for line, want := range map[string]string{
		"HGET k a":                         "a",
		"HINCRBY k a 1":                    "a",
		"HMGET k a b":                      "a b",
		"HSET k a 1 b 2":                   "a b",
		"HEXPIRE k 10 NX fields 2 a b":     "a b",
		"HSETEX k EX 1 FIELDS 2 a 1 b 2":   "a b",
		"HGETEX k PERSIST FIELDS 1 fields": "fields",
		"HTTL k FIELDS":                    "",
		"HGET k":                           "",
		"HSCAN k 0 MATCH a":                "",
		"SET k a":                          "",
	} {
		args := bytes.Fields([]byte(line))
		fields, stride := fieldsOf(command.Lookup(args), args)
		var got []string
		for i := 0; i < len(fields); i += stride {
			got = append(got, string(fields[i]))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q", line, got)
		}
	}
}
