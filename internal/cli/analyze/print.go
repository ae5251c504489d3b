package analyze

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"heatsink/internal/cli/view"
)

// tableRows is how much of each list is printed as text.
const tableRows = 10

// manySteps is more logs than people join by hand.
const manySteps = 20

// PrintJSON writes the whole report.
func (r *Report) PrintJSON(out io.Writer) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, view.JSON(data))
	return err
}

// Print writes the report for a terminal.
func (r *Report) Print(out io.Writer) error {
	text := new(strings.Builder)
	r.printTotals(text)
	if r.Commands > 0 {
		section := func(title string) io.Writer {
			fmt.Fprintf(text, "\n%s\n", title)
			return text
		}
		if err := errors.Join(
			view.Keys(section("Busiest keys"), first(r.Keys)),
			view.Families(section("Families of keys"), first(r.Families)),
			view.Clients(section("Clients"), first(r.Clients)),
			view.BigKeys(section("Big keys"), first(r.BigKeys)),
			view.Advice(text, r.Advice),
		); err != nil {
			return err
		}
		fmt.Fprintf(section("What this cannot predict"), "- %s\n", strings.Join(r.CannotPredict, "\n- "))
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func first[T any](list []T) []T { return list[:min(len(list), tableRows)] }

func (r *Report) printTotals(out io.Writer) {
	if r.Commands == 0 {
		fmt.Fprintln(out, "No client sent a command.")
	} else {
		length := time.Duration(r.Seconds * float64(time.Second)).Round(time.Millisecond)
		fmt.Fprintf(out, "Clients sent %s in %s, from %s.\n", plural(r.Commands, "command"), length, view.When(r.From))
		fmt.Fprintf(out, "heatsink would keep %s of them off Redis: %s cached and %s merged, less %s of its own.\n",
			view.Percent(max(r.KeptOffRedis, 0)), humanize.Comma(r.Cached), humanize.Comma(r.Merged), plural(r.Added, "command"))
	}
	if r.ScriptCommands > 0 {
		fmt.Fprintf(out, "Scripts ran %s more, which always run in Redis.\n", humanize.Comma(r.ScriptCommands))
	}
	if r.KeylessCommands > r.Commands/20 {
		fmt.Fprintf(out, "%s named no key, and so count in none of the lists.\n", plural(r.KeylessCommands, "command"))
	}
	if r.ClockSteps > manySteps {
		fmt.Fprintf(out, "The log's clock goes back %s, so these figures cannot be trusted. Give each server a log of its own.\n", plural(r.ClockSteps, "time"))
	}
	if r.StoppedEarly != "" {
		fmt.Fprintf(out, "The analysis stopped early: %s.\n", view.Text(r.StoppedEarly))
	}
	if skipped := r.Unreadable; skipped.Count > 0 {
		fmt.Fprintf(out, "%s could not be read%s.\n", plural(skipped.Count, "line"), numbers(skipped.Lines, skipped.Count))
	}
	if r.Unreadable.CutLastLine {
		fmt.Fprintln(out, "The last line is cut short, and was left out.")
	}
}

func plural(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// numbers lists the first of so many lines.
func numbers(lines []int64, all int64) string {
	if len(lines) == 0 {
		return ""
	}
	var list []string
	for _, line := range lines {
		list = append(list, fmt.Sprint(line))
	}
	if int64(len(lines)) < all {
		list = append(list, "more")
	}
	return ": " + english.PluralWord(len(list), "line", "") + " " + english.WordSeries(list, "and")
}
