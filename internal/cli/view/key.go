package view

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"heatsink/internal/control/insight"
)

// timelineRows is how many periods of a key are printed. They are its busiest.
const timelineRows = 12

// KeyPage prints all that is known of one key.
func KeyPage(out io.Writer, k insight.KeyReport) error {
	fmt.Fprintf(out, "%s, in database %d\n", Name(k.Name), k.DB)
	if k.Accesses == 0 {
		_, err := fmt.Fprintln(out, "It was not among the busy keys in this time. Try another --since or --db, or --scope fleet.")
		return err
	}
	fmt.Fprintf(out, "%.0f accesses, %s of all, with a peak of %.0f a second at %s\n", k.Accesses, Percent(k.Share), k.PeakOpsPerSec, When(k.PeakAt))
	fmt.Fprintf(out, "%s kept off Redis; replies of %s, and at most %s; family %s\n",
		Percent(k.KeptOffRedis), Bytes(k.ReplyBytes.Mean), Bytes(k.ReplyBytes.Max), Key(k.Family))

	points := slices.SortedStableFunc(slices.Values(k.Timeline), func(a, b insight.PointReport) int { return cmp.Compare(b.PeakOpsPerSec, a.PeakOpsPerSec) })
	points = points[:min(len(points), timelineRows)]
	slices.SortFunc(points, func(a, b insight.PointReport) int { return a.Time.Compare(b.Time) })
	gap := func() io.Writer {
		fmt.Fprintln(out)
		return out
	}
	return errors.Join(
		Commands(gap(), k.Commands),
		Clients(gap(), k.Clients),
		Table(gap(), "FROM\tOPS/S\tPEAK OPS/S\tTO REDIS/S", "none", points, func(p insight.PointReport) string {
			return fmt.Sprintf("%s\t%.0f\t%.0f\t%.0f", When(p.Time), p.OpsPerSec, p.PeakOpsPerSec, p.SentPerSec)
		}),
		Advice(out, k.Advice))
}
