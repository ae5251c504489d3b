package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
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
	once, json, keys bool
	by, scope, since string
	limit, db        int
	interval         time.Duration
}

type keyRow struct {
	Key       string
	Bytes     []byte `json:"key_base64"`
	DB        int
	Hot       bool
	Source    string
	Reads     float64 `json:"reads_per_sec"`
	Writes    float64 `json:"writes_per_sec"`
	Traffic   float64 `json:"bytes_per_sec"`
	HitRatio  float64 `json:"hit_ratio"`
	Action    string
	Reason    string
	LastHotAt time.Time `json:"last_hot_at"`
	TimesHot  int       `json:"times_hot"`
}

// name is the key's text, which under a codec is not its bytes, unless it has none.
func (k keyRow) name() string {
	if k.Bytes != nil && strings.ContainsRune(k.Key, utf8.RuneError) {
		return string(k.Bytes)
	}
	return k.Key
}

func topCommand(p Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the hot keys of a running sidecar",
		Long:  "Shows the busiest keys of a running sidecar until it is interrupted.",
		Example: `  heatsink top --once --scope fleet
  heatsink top --keys --since 24h > hot.txt   # a list for heatsink prewarm`,
	}
	t, flags := &top{}, cmd.Flags()
	flags.BoolVar(&t.once, "once", false, "print one table")
	flags.BoolVar(&t.json, "json", false, "print the API's reply")
	flags.BoolVar(&t.keys, "keys", false, "print the hot keys of one database, a line each")
	flags.IntVar(&t.db, "db", 0, "database `N` for --keys")
	flags.StringVar(&t.since, "since", "", "list the keys that were hot within this `DURATION`, such as 24h")
	flags.StringVar(&t.scope, "scope", "", "`SCOPE` of the list: local or fleet")
	flags.StringVar(&t.by, "by", "ops", "`ORDER`: ops, reads, writes or bytes")
	flags.IntVar(&t.limit, "limit", 0, "list at most `N` keys")
	flags.DurationVar(&t.interval, "interval", time.Second, "`DURATION` between two tables")
	return withClient(cmd, p, t.run)
}

func (t *top) run(ctx context.Context, p Process, api *client, args []string) error {
	switch {
	case len(args) > 0:
		return Usagef("heatsink top takes only flags; the sidecar's address goes after --admin")
	case t.json && t.keys:
		return Usagef("give --json or --keys, not both")
	case t.interval < 100*time.Millisecond:
		return Usagef("--interval: must be at least 100ms")
	case t.once || t.json || t.keys || t.since != "":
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

// show prints one list, with keys cut to width unless that is 0.
func (t *top) show(ctx context.Context, p Process, api *client, width int) error {
	query := url.Values{}
	for name, value := range map[string]string{"by": t.by, "scope": t.scope, "since": t.since} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if t.limit != 0 {
		query.Set("limit", strconv.Itoa(t.limit))
	}
	var raw json.RawMessage
	if err := api.call(ctx, http.MethodGet, "/hotkeys?"+query.Encode(), nil, &raw); err != nil {
		return err
	}
	var list struct{ Keys []keyRow }
	switch err := json.Unmarshal(raw, &list); {
	case err != nil:
		return fmt.Errorf("reading the sidecar's reply: %w", err)
	case t.json:
		_, err := fmt.Fprintln(p.Stdout, printableJSON(raw))
		return err
	case t.keys:
		return t.printKeys(p, list.Keys)
	}
	return t.printTable(p.Stdout, list.Keys, width)
}

func (t *top) printKeys(p Process, rows []keyRow) error {
	elsewhere := 0
	for _, k := range rows {
		switch {
		case !k.Hot && t.since == "":
		case k.DB != t.db:
			elsewhere++
		default:
			if _, err := fmt.Fprintln(p.Stdout, keyText(k.name())); err != nil {
				return err
			}
		}
	}
	if elsewhere > 0 {
		fmt.Fprintf(p.Stderr, "%d keys of other databases are left out; see --db\n", elsewhere)
	}
	return nil
}

func (t *top) printTable(out io.Writer, rows []keyRow, width int) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if t.since == "" {
		fmt.Fprintln(table, "KEY\tDB\tHOT\tREADS/S\tWRITES/S\tBYTES/S\tHITS\tACTION")
	} else {
		fmt.Fprintln(table, "KEY\tDB\tHOT\tPEAK READS/S\tWRITES/S\tBYTES/S\tTIMES\tLAST HOT")
	}
	for _, k := range rows {
		name, source := []rune(keyText(k.name())), "-"
		if width > 0 && len(name) > width {
			name = append(name[:width-1], '…')
		}
		if k.Hot {
			source = printable(k.Source)
		}
		fmt.Fprintf(table, "%s\t%d\t%s\t%.0f\t%.0f\t%s\t", string(name), k.DB, source, k.Reads, k.Writes, humanize.IBytes(uint64(k.Traffic)))
		switch {
		case t.since != "":
			fmt.Fprintf(table, "%d\t%s\n", k.TimesHot, k.LastHotAt.Local().Format(time.DateTime))
		case k.Reason != "":
			fmt.Fprintf(table, "%.0f%%\t%s\n", 100*k.HitRatio, printable(k.Action+": "+k.Reason))
		default:
			fmt.Fprintf(table, "%.0f%%\t%s\n", 100*k.HitRatio, printable(k.Action))
		}
	}
	if len(rows) == 0 {
		fmt.Fprintln(table, "(no keys)")
	}
	return table.Flush()
}
