package answers

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"heatsink/internal/testutil/redistest"
)

// scenario is a conversation between some clients and an empty server.
type scenario struct {
	name       string
	serverArgs []string
	steps      []step
}

// step is one line of a scenario. The package comment explains its parts.
type step struct {
	line                   string
	who, verb, text, until string
}

var stepLine = regexp.MustCompile(`^(\w+)(?: (\w+))?>\s*(.*?)(?:\s*=> (\S+))?$`)

func parseScenarios(t *testing.T, script string) []scenario {
	t.Helper()
	var all []scenario
	for line := range strings.Lines(script) {
		line = strings.TrimSpace(line)
		switch m := stepLine.FindStringSubmatch(line); {
		case line == "" || line[0] == '#':
		case line[0] == '[':
			all = append(all, scenario{name: strings.Trim(line, "[]")})
		case len(all) == 0:
			t.Fatalf("%q is in no scenario", line)
		case strings.HasPrefix(line, "--"):
			s := &all[len(all)-1]
			s.serverArgs = append(s.serverArgs, strings.Fields(line)...)
		case m != nil:
			s := &all[len(all)-1]
			s.steps = append(s.steps, step{line: line, who: m[1], verb: m[2], text: m[3], until: m[4]})
		default:
			t.Fatalf("%q is no step", line)
		}
	}
	return all
}

var (
	token  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)
	filler = regexp.MustCompile(`^<(\d+)([KM]?)>$`)
	series = regexp.MustCompile(`^<(\d+):(\w+)>$`)
)

// parseCommands splits text into commands, and those into arguments.
func parseCommands(text string) ([][]string, error) {
	var commands [][]string
	starts := true
	for _, word := range token.FindAllString(text, -1) {
		if word == "|" {
			starts = true
			continue
		}
		args, err := expand(word)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", word, err)
		}
		if starts {
			commands, starts = append(commands, nil), false
		}
		commands[len(commands)-1] = append(commands[len(commands)-1], args...)
	}
	return commands, nil
}

func expand(word string) ([]string, error) {
	if word[0] == '"' {
		arg, err := strconv.Unquote(word)
		return []string{arg}, err
	}
	if m := filler.FindStringSubmatch(word); m != nil {
		size, err := strconv.Atoi(m[1])
		size *= map[string]int{"": 1, "K": 1 << 10, "M": 1 << 20}[m[2]]
		// A period of 11 shows a piece that is lost, doubled or out of place.
		return []string{strings.Repeat("0123456789_", size/11+1)[:size]}, err
	}
	if m := series.FindStringSubmatch(word); m != nil {
		count, err := strconv.Atoi(m[1])
		args := make([]string, count)
		for i := range args {
			args[i] = m[2] + strconv.Itoa(i)
		}
		return args, err
	}
	return []string{word}, nil
}

func encodeAll(commands [][]string) string {
	var b strings.Builder
	for _, args := range commands {
		b.WriteString(redistest.Encode(args...))
	}
	return b.String()
}

var (
	clientID    = regexp.MustCompile(`(\r\n(?:id|tracking-redir-broken)\r\n:)\d+`)
	monitorLine = regexp.MustCompile(`^\+\d+\.\d+ \[(\d+) \S+\]`)
)

// normalize removes what two servers cannot agree on: the client id in HELLO's
// reply or a push, and the time and address in a line of MONITOR.
func normalize(reply string) string {
	switch {
	case strings.Contains(reply, "$5\r\nproto\r\n"), strings.HasPrefix(reply, ">"):
		return clientID.ReplaceAllString(reply, "${1}0")
	case strings.HasPrefix(reply, "+") && strings.Contains(reply, "] "):
		return monitorLine.ReplaceAllString(reply, "+[$1]")
	}
	return reply
}

// difference shows two unequal outputs from shortly before they part.
func difference(want, got string) string {
	at := 0
	for at < min(len(want), len(got)) && want[at] == got[at] {
		at++
	}
	from := max(0, at-60)
	return fmt.Sprintf("differs at byte %d\n  Redis   %.240q (%d bytes)\n  sidecar %.240q (%d bytes)",
		at, want[from:], len(want), got[from:], len(got))
}
