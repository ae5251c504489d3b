package cli

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"heatsink/internal/cli/view"
	"heatsink/internal/control/insight"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
)

const (
	// screenRows is how many keys the live table has, unless --limit says otherwise.
	screenRows = 20
	// keyWidth is where the live table cuts a key.
	keyWidth    = 60
	clearScreen = "\x1b[H\x1b[2J"
)

type top struct {
	once, json, keys        bool
	families, big, advice   bool
	key                     *string // nil unless it was given
	by, scope, since, until string
	limit, db               int
	interval                time.Duration
}

func topCommand(p Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the hot keys, families and big keys of a running sidecar",
		Long:  "Shows the busiest keys of a running sidecar until it is interrupted.",
		Example: `  heatsink top --once --scope fleet
  heatsink top --families --since 2h --until 1h
  heatsink top --key product:7
  heatsink top --keys --since 24h > hot.txt   # a list for heatsink prewarm`,
	}
	t, flags := &top{}, cmd.Flags()
	flags.BoolVar(&t.once, "once", false, "print one table")
	flags.BoolVar(&t.json, "json", false, "print the API's reply")
	flags.BoolVar(&t.keys, "keys", false, "print the hot keys of one database, a line each")
	flags.BoolVar(&t.families, "families", false, "show all keys, by pattern")
	flags.BoolVar(&t.big, "big", false, "show the keys with the largest replies and writes")
	flags.BoolVar(&t.advice, "advice", false, "print why keys are not relieved, and the rules that would help")
	flags.Func("key", "print the commands, clients and timeline of the key `NAME`, with advice", func(name string) error {
		t.key = &name
		return nil
	})
	flags.IntVar(&t.db, "db", 0, "database `N` for --key and --keys")
	flags.StringVar(&t.since, "since", "", "show the past from this `TIME` on: a duration such as 24h, or 2030-01-01T12:00:00Z")
	flags.StringVar(&t.until, "until", "", "end the past at this `TIME`")
	flags.StringVar(&t.scope, "scope", "", "`SCOPE` of the list: local or fleet")
	flags.StringVar(&t.by, "by", "ops", "`ORDER`: ops, reads, writes or bytes")
	flags.IntVar(&t.limit, "limit", 0, "list at most `N` rows")
	flags.DurationVar(&t.interval, "interval", time.Second, "`DURATION` between two tables")
	return withClient(cmd, p, t.run)
}

func (t *top) run(ctx context.Context, p Process, api *client, args []string) error {
	switch {
	case len(args) > 0:
		return Usagef("heatsink top takes only flags; the sidecar's address goes after --admin")
	case t.json && t.keys:
		return Usagef("give --json or --keys, not both")
	case len(slices.DeleteFunc([]bool{t.keys, t.families, t.big, t.advice, t.key != nil}, func(given bool) bool { return !given })) > 1:
		return Usagef("give only one of --keys, --families, --big, --advice and --key")
	case t.interval < 100*time.Millisecond:
		return Usagef("--interval: must be at least 100ms")
	case t.once || t.json || t.keys || t.advice || t.key != nil || t.past():
		return t.show(ctx, p, api, 0)
	}
	if t.limit == 0 {
		t.limit = screenRows
	}
	for first := true; ; first = false {
		var frame bytes.Buffer // drawn at once, so that it does not flicker
		if p.Terminal {
			frame.WriteString(clearScreen)
		}
		fmt.Fprintf(&frame, "heatsink at %s, %s\n\n", api.base, time.Now().Format(time.TimeOnly))
		if err := t.show(ctx, Process{Stdout: &frame}, api, keyWidth); err != nil {
			if first {
				return err
			}
			fmt.Fprintln(&frame, err) // the sidecar may be restarting
		}
		if _, err := fmt.Fprintln(p.Stdout, frame.String()); err != nil {
			return err
		}
		select {
		case <-time.After(t.interval):
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *top) past() bool { return t.since != "" || t.until != "" }

// show prints one view, with hot keys cut to width unless that is 0.
func (t *top) show(ctx context.Context, p Process, api *client, width int) error {
	query := url.Values{}
	for name, value := range map[string]string{"scope": t.scope, "since": t.since, "until": t.until} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if t.limit != 0 && t.key == nil && !t.advice {
		query.Set("limit", strconv.Itoa(t.limit))
	}
	q := question{ctx, api, query, p.Stdout, t.json}
	switch {
	case t.families:
		return answer(q, "/families", func(r struct{ Families []insight.FamilyReport }) error { return view.Families(p.Stdout, r.Families) })
	case t.big:
		return answer(q, "/bigkeys", func(r struct{ Keys []insight.BigReport }) error { return view.BigKeys(p.Stdout, r.Keys) })
	case t.advice:
		return answer(q, "/advice", func(r struct{ Advice []insight.Advice }) error {
			fmt.Fprintln(p.Stdout, "Advice:", english.Plural(len(r.Advice), "finding", ""))
			return view.Advice(p.Stdout, r.Advice)
		})
	case t.key != nil:
		nameKey(query, *t.key, t.db)
		return answer(q, "/key", func(r insight.KeyReport) error { return view.KeyPage(p.Stdout, r) })
	}
	query.Set("by", t.by)
	return answer(q, "/hotkeys", func(r struct{ Keys []keyRow }) error {
		if t.keys {
			return t.printKeys(p, r.Keys)
		}
		return t.printTable(p.Stdout, r.Keys, width)
	})
}

// nameKey takes a name as the tables write it, so perhaps in quotes.
func nameKey(query url.Values, name string, db int) {
	if bytes, err := strconv.Unquote(name); err == nil && name[0] == '"' {
		name = bytes
	}
	if query.Set("db", strconv.Itoa(db)); utf8.ValidString(name) {
		query.Set("name", name)
	} else {
		query.Set("name_base64", base64.StdEncoding.EncodeToString([]byte(name)))
	}
}

// question is a request to the API, whose reply is printed as it is if json is set.
type question struct {
	ctx   context.Context
	api   *client
	query url.Values
	out   io.Writer
	json  bool
}

func answer[Reply any](q question, route string, show func(Reply) error) error {
	var raw json.RawMessage
	if err := q.api.call(q.ctx, http.MethodGet, route+"?"+q.query.Encode(), nil, &raw); err != nil {
		return err
	}
	var reply Reply
	if err := json.Unmarshal(raw, &reply); err != nil {
		return fmt.Errorf("reading the sidecar's reply: %w", err)
	}
	if q.json {
		_, err := fmt.Fprintln(q.out, view.JSON(raw))
		return err
	}
	return show(reply)
}
