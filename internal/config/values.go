package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap/zapcore"

	"heatsink/internal/config/rules"
)

// value parses text into the field that it was made for. Its errors say what is
// wanted, not what was given.
type value struct {
	kind  string // what --help calls it
	set   func(text string) error
	clear func() // for a list, which set adds to; otherwise nil
}

// kindSwitch is pflag's name for a flag that needs no value.
const kindSwitch = "bool"

func (v value) isList() bool { return v.clear != nil }

// single ignores space around the text, such as the newline that ends a variable
// filled from a file.
func single[T any](kind string, field *T, parse func(string) (T, error)) value {
	return value{kind: kind, set: func(text string) (err error) {
		*field, err = parse(strings.TrimSpace(text))
		return err
	}}
}

func endpoints(field *[]Endpoint) value {
	add := func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			e, err := parseEndpoint(strings.TrimSpace(item))
			if err != nil {
				return err
			}
			*field = append(*field, e)
		}
		return nil
	}
	return value{kind: "ADDRESS", set: add, clear: func() { *field = nil }}
}

func path(field *string) value {
	return value{kind: "FILE", set: func(text string) error {
		*field = text
		return nil
	}}
}

func word(kind string, field *string) value {
	return single(kind, field, func(text string) (string, error) { return text, nil })
}

func pattern(field *string) value {
	return value{set: func(text string) error {
		*field = text
		return rules.CheckPattern(text)
	}}
}

// boolean also takes the yes and no of redis.conf.
func boolean(field *bool) value {
	return single(kindSwitch, field, func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			return true, nil
		case "false", "no", "off", "0":
			return false, nil
		}
		return false, errors.New("want true or false")
	})
}

func count(field *int) value { return countUpTo(field, math.MaxInt32) }

func countUpTo(field *int, most int) value {
	return single("N", field, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > most {
			return 0, fmt.Errorf("want a whole number from 1 to %d, in digits only", most)
		}
		return n, nil
	})
}

func duration(field *time.Duration, least, most time.Duration) value {
	return single("DURATION", field, func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		switch {
		case err != nil:
			return 0, errors.New("want a duration with its unit, such as 500ms, 30s or 1h")
		case d < least:
			return 0, fmt.Errorf("must be at least %v", least)
		case d > most:
			return 0, fmt.Errorf("must be at most %s", strings.TrimSuffix(most.String(), "0m0s"))
		}
		return d, nil
	})
}

func size(field *int, least uint64) value {
	return single("SIZE", field, func(text string) (int, error) {
		n, err := humanize.ParseBytes(text)
		// ParseBytes drops commas, and would read 1,5GiB as 15GiB.
		if err != nil || n > math.MaxInt || strings.Contains(text, ",") {
			return 0, errors.New("want a size such as 64MiB or 1.5GiB")
		}
		if n < least {
			return 0, fmt.Errorf("must be at least %s (%d bytes)", humanize.IBytes(least), least)
		}
		return int(n), nil
	})
}

func parseReadFrom(text string) (replica bool, err error) {
	role := strings.ToLower(text)
	if role != "primary" && role != "replica" {
		return false, errors.New("want primary or replica")
	}
	return role == "replica", nil
}

func parseLogLevel(text string) (zapcore.Level, error) {
	level, err := zapcore.ParseLevel(text)
	if err != nil || level > zapcore.ErrorLevel {
		return 0, errors.New("want debug, info, warn or error")
	}
	return level, nil
}

func parseLogFormat(text string) (string, error) {
	format := strings.ToLower(text)
	if format != "console" && format != "json" {
		return "", errors.New("want console or json")
	}
	return format, nil
}
