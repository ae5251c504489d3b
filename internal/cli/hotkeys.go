package cli

import (
	"fmt"
	"io"
	"time"

	"heatsink/internal/cli/view"
	"heatsink/internal/control/insight"
)

// keyRow is a line of the list of hot keys.
type keyRow struct {
	insight.Name
	Hot       bool
	Source    string
	Reads     float64  `json:"reads_per_sec"`
	Writes    float64  `json:"writes_per_sec"`
	Traffic   float64  `json:"bytes_per_sec"`
	HitRatio  float64  `json:"hit_ratio"`
	Kept      *float64 `json:"kept_off_redis"`
	Action    string
	Reason    string
	LastHotAt time.Time `json:"last_hot_at"`
	TimesHot  int       `json:"times_hot"`
}

// printKeys leaves out a key that is cut short, since its text names no key.
func (t *top) printKeys(p Process, rows []keyRow) error {
	elsewhere := 0
	for _, k := range rows {
		switch {
		case !k.Hot && !t.past() || k.Truncated:
		case k.DB != t.db:
			elsewhere++
		default:
			if _, err := fmt.Fprintln(p.Stdout, view.Name(k.Name)); err != nil {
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
	header := "KEY\tDB\tHOT\tREADS/S\tWRITES/S\tBYTES/S\tKEPT OFF\tHITS\tACTION"
	if t.past() {
		header = "KEY\tDB\tHOT\tPEAK READS/S\tWRITES/S\tBYTES/S\tKEPT OFF\tTIMES\tLAST HOT"
	}
	return view.Table(out, header, "no keys", rows, func(k keyRow) string {
		source, kept := "-", "-"
		if k.Kept != nil {
			kept = view.Percent(*k.Kept)
		}
		if k.Hot {
			source = view.Text(k.Source)
		}
		row := fmt.Sprintf("%s\t%d\t%s\t%.0f\t%.0f\t%s\t%s\t",
			view.Cut(view.Name(k.Name), width), k.DB, source, k.Reads, k.Writes, view.Bytes(k.Traffic), kept)
		switch {
		case t.past():
			return row + fmt.Sprintf("%d\t%s", k.TimesHot, view.When(k.LastHotAt))
		case k.Reason != "":
			return row + view.Percent(k.HitRatio) + "\t" + view.Text(k.Action+": "+k.Reason)
		}
		return row + view.Percent(k.HitRatio) + "\t" + view.Text(k.Action)
	})
}
