package view

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"heatsink/internal/control/insight"
)

// nameWidth is where a table cuts a name.
const nameWidth = 80

// Table prints a row for each item, with tabs between its cells, or none if there are no items.
func Table[T any](out io.Writer, header, none string, items []T, row func(T) string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, header)
	for _, item := range items {
		fmt.Fprintln(table, row(item))
	}
	if len(items) == 0 {
		fmt.Fprintf(table, "(%s)\n", none)
	}
	return table.Flush()
}

// Percent writes a share.
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// Bytes writes a size.
func Bytes[N int | float64](n N) string { return humanize.IBytes(uint64(n)) }

// When writes a time in the local zone.
func When(t time.Time) string { return t.Local().Format(time.DateTime) }

func client(c insight.ClientName) string { return Text(cmp.Or(c.Name, c.Address, "-")) }

// mainUse gives two cells: the main command and the main client.
func mainUse(u insight.UsageReport) string {
	command, by := "-", "-"
	if len(u.Commands) > 0 {
		command = Text(u.Commands[0].Name) + " " + Percent(u.Commands[0].Share)
	}
	if len(u.Clients) > 0 {
		by = client(u.Clients[0].ClientName) + " " + Percent(u.Clients[0].Share)
	}
	return command + "\t" + by
}

// Keys prints a line for each key.
func Keys(out io.Writer, keys []insight.KeyReport) error {
	return Table(out, "KEY\tDB\tSHARE\tPEAK OPS/S\tKEPT OFF\tMAIN COMMAND\tMAIN CLIENT", "no key is busy", keys, func(k insight.KeyReport) string {
		return fmt.Sprintf("%s\t%d\t%s\t%.0f\t%s\t%s",
			Cut(Name(k.Name), nameWidth), k.DB, Percent(k.Share), k.PeakOpsPerSec, Percent(k.KeptOffRedis), mainUse(k.UsageReport))
	})
}

// Families prints a line for each family.
func Families(out io.Writer, families []insight.FamilyReport) error {
	return Table(out, "FAMILY\tSHARE\tOPS/S\tBYTES/S\tKEYS\tKEPT OFF\tMAIN COMMAND\tMAIN CLIENT", "no traffic", families, func(f insight.FamilyReport) string {
		return fmt.Sprintf("%s\t%s\t%.0f\t%s\t%.0f\t%s\t%s",
			Cut(Key(f.Pattern), nameWidth), Percent(f.Share), f.OpsPerSec, Bytes(f.BytesPerSec), f.Keys, Percent(f.KeptOffRedis), mainUse(f.UsageReport))
	})
}

// BigKeys prints a line for each big key.
func BigKeys(out io.Writer, keys []insight.BigReport) error {
	none := "no reply or write of " + Bytes(insight.BigBytes) + " or more"
	return Table(out, "KEY\tDB\tLARGEST\tCOMMAND\tCLIENT\tSEEN", none, keys, func(k insight.BigReport) string {
		return fmt.Sprintf("%s\t%d\t%s\t%s\t%s\t%s", Cut(Name(k.Name), nameWidth), k.DB, Bytes(k.MaxBytes), Text(k.Command), client(k.Client), When(k.SeenAt))
	})
}

// Commands prints a line for each command.
func Commands(out io.Writer, commands []insight.CommandReport) error {
	return Table(out, "COMMAND\tSHARE\tKEPT OFF", "none", commands, func(c insight.CommandReport) string {
		return Text(c.Name) + "\t" + Percent(c.Share) + "\t" + Percent(c.KeptOffRedis)
	})
}

// Clients prints a line for each client.
func Clients(out io.Writer, clients []insight.ClientReport) error {
	return Table(out, "CLIENT\tADDRESS\tUSER\tSHARE\tITS COMMANDS", "none", clients, func(c insight.ClientReport) string {
		var commands []string
		for _, command := range c.Commands[:min(len(c.Commands), 3)] {
			commands = append(commands, Text(command.Name)+" "+Percent(command.Share))
		}
		return fmt.Sprintf("%s\t%s\t%s\t%s\t%s",
			Text(cmp.Or(c.Name, "-")), Text(cmp.Or(c.Address, "-")), Text(cmp.Or(c.User, "-")), Percent(c.Share), strings.Join(commands, ", "))
	})
}

// Advice prints each piece after an empty line, with its rule ready to paste under rules:.
func Advice(out io.Writer, advice []insight.Advice) error {
	var text strings.Builder
	for _, a := range advice {
		if text.WriteString("\n"); a.Name != nil {
			text.WriteString(Cut(Name(*a.Name), nameWidth) + ": ")
		}
		text.WriteString(Text(a.Text) + "\n")
		for line := range strings.Lines(a.Rule) {
			text.WriteString("  " + Text(strings.TrimSuffix(line, "\n")) + "\n")
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
