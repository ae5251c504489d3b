package analyze

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"heatsink/internal/config"
	"heatsink/internal/testutil/rig"
)

func defaults(t *testing.T) *config.Config {
	t.Helper()
	cfg, err := config.Load(nil, func(string) (string, bool) { return "", false })
	rig.Must(t, err)
	return cfg
}

// logOf returns a line for each command, 200 µs apart. A command starts with its client's port.
func logOf(commands ...string) string {
	var log strings.Builder
	for i, command := range commands {
		port, args, _ := strings.Cut(command, " ")
		fmt.Fprintf(&log, "%d.%06d [0 10.0.0.1:%s] \"%s\"\n", 1700000000+i/5000, i%5000*200, port, strings.ReplaceAll(args, " ", `" "`))
	}
	return log.String()
}

func analyzeText(t *testing.T, log string) (r *Report, text, asJSON string) {
	t.Helper()
	r, err := Log(t.Context(), defaults(t), "the log", strings.NewReader(log), Progress{Writer: io.Discard})
	rig.Must(t, err)
	var forPeople, forPrograms strings.Builder
	rig.Must(t, r.Print(&forPeople))
	rig.Must(t, r.PrintJSON(&forPrograms))
	return r, forPeople.String(), forPrograms.String()
}

func TestReportExplainsAnIncident(t *testing.T) {
	commands := []string{"1 CLIENT SETNAME web", "2 CLIENT SETNAME job", "2 SET export " + strings.Repeat("v", 2<<20)}
	for i := range 1000 {
		commands = append(commands, "1 HGETALL cart", "1 HGETALL cart", "2 HGET cart total", fmt.Sprintf("2 GET sku:%d:price", i), fmt.Sprint(2+i%2, " ZINCRBY top 1 a"))
	}
	log := logOf(commands...)
	r, text, asJSON := analyzeText(t, "OK\nnoise\n"+log+"1700")

	cart := r.Keys[0]
	rig.Equal(t, fmt.Sprintln(cart.Key, cart.Commands[0].Name, cart.Clients[0].Name, cart.Clients[0].Share), "cart HGETALL web 0.6667\n")
	rig.Between(t, int(100*cart.KeptOffRedis), 95, 97)
	rig.Between(t, int(100*r.KeptOffRedis), 57, 58)
	rig.Contains(t, text, "5,003 commands in 1s", "58% of them off Redis", "sku:*:price", "export", "2.0 MiB", "merge: approximate",
		"1 line could not be read: line 2.", "The last line is cut short", "What this cannot predict")

	var fields struct {
		Commands   int
		Keys       []struct{ Key string }
		Families   []struct{ Pattern string }
		Advice     []struct{ Key, Rule string }
		Unreadable struct{ Lines []int }
	}
	rig.Must(t, json.Unmarshal([]byte(asJSON), &fields))
	rig.Equal(t, fmt.Sprintln(fields.Commands, fields.Keys[0], fields.Families[1], fields.Advice[0].Key, fields.Unreadable), "5003 {cart} {sku:*:price} top {[2]}\n")

	_, _, again := analyzeText(t, "OK\nnoise\n"+strings.ReplaceAll(log, "\n", "\r\n")+"1700")
	rig.Expect(t, "the report is the same each time", again == asJSON, true)
}

func TestReportHasNoValueAndCannotDriveATerminal(t *testing.T) {
	const name = `\x1b[2J\r\n\xc2\x9b\xe2\x80\xae\xff`
	_, text, asJSON := analyzeText(t, "not a line, but secret\n"+logOf(
		"1 AUTH secret secret", "1 HELLO 3 AUTH secret secret SETNAME "+name, "1 SET "+name+" secret", "1 HSET h secret secret",
		"1 GET "+name, "1 secret secret", "1 CLIENT secret", "1 EVAL secret 0 secret", "1 PUBLISH news secret"))
	for _, out := range []string{text, asJSON} {
		if strings.Contains(strings.ToLower(out), "secret") || strings.ContainsAny(out, "\x1b\r\u009b\u202e") {
			t.Errorf("printed %q", out)
		}
	}
	rig.Contains(t, text, `\x1b[2J\r\n\u009b\u202e\xff`)
}

func TestAnEmptyLogHasEmptyLists(t *testing.T) {
	_, text, asJSON := analyzeText(t, "OK\n")
	rig.Contains(t, text, "No client sent a command")
	rig.Expect(t, "the JSON has a null", strings.Contains(asJSON, "null"), false)
}

func TestAFileOfAnotherKindIsRefused(t *testing.T) {
	for _, log := range []string{"1:M 01 Jan 2026 00:00:00.000 * Ready to accept connections\n", "\x1f\x8b\x08"} {
		_, err := Log(t.Context(), defaults(t), "the log", strings.NewReader(log), Progress{Writer: io.Discard})
		rig.Contains(t, fmt.Sprint(err), "no line of the log is from MONITOR")
	}
}

func TestProgressShowsAndAnInterruptedPipeStillReports(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	log, redis := io.Pipe()
	defer redis.Close()
	go fmt.Fprint(redis, logOf("1 GET a", "1 GET a"))
	screen, progress := io.Pipe()
	defer progress.Close()
	go func() {
		line := make([]byte, 100)
		for n, err := 0, error(nil); err == nil; n, err = screen.Read(line) {
			if strings.HasPrefix(string(line[:n]), "Read 1 command") {
				interrupt()
			}
		}
	}()
	r, err := Log(ctx, defaults(t), "the log", log, Progress{Writer: progress})
	rig.Must(t, err)
	rig.Equal(t, fmt.Sprintln(r.Commands, r.StoppedEarly), "2 it was interrupted\n")
}

func TestAKeyThatOnlyAScriptNamesIsItsCallers(t *testing.T) {
	var log strings.Builder
	for i := range 100 {
		for j, line := range []string{`10.0.0.1:1] "EVALSHA" "abc" "1" "named"`, `lua] "INCR" "named"`, `lua] "INCR" "made-up"`, `10.0.0.1:2] "PUBLISH" "c" "m"`} {
			fmt.Fprintf(&log, "1700000000.%06d [0 %s\n", 1000*i+100*j, line)
		}
	}
	r, text, _ := analyzeText(t, log.String())
	rig.Equal(t, len(r.Keys), 2)
	for _, k := range r.Keys {
		rig.Equal(t, fmt.Sprintln(k.Accesses, k.Commands[0].Name, k.Clients[0].Address), "100 EVALSHA 10.0.0.1:1\n")
	}
	rig.Contains(t, text, "100 commands named no key")
}
