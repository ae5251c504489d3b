package analyze

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.uber.org/zap"

	"heatsink/internal/app"
	"heatsink/internal/cli/analyze/monitor"
	"heatsink/internal/cli/analyze/replay"
	"heatsink/internal/config"
	"heatsink/internal/config/secrets"
)

// Limits say when Live stops.
type Limits struct {
	Length time.Duration
	MaxLag time.Duration // how long a line may wait in Redis's memory
}

const costNotice = `Running MONITOR on every primary of %s for %s. Ctrl-C stops sooner, and still reports.
That costs Redis: it copies each command to heatsink, values included, and a busy server can lose half
of its throughput or more. It also holds unread lines in memory, so heatsink stops if it falls %s behind.
`

var errTimeIsUp = errors.New("the time is up")

// Live analyzes what the upstream's primaries run from now on, for a time. It stops early, and
// reports on what it has read, if ctx ends, if it falls behind, or if it loses a primary.
func Live(ctx context.Context, cfg *config.Config, limits Limits, progress Progress) (*Report, error) {
	keys, err := secrets.Load(cfg)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(progress, costNotice, cfg.Upstream, limits.Length, limits.MaxLag)
	streams, cluster, err := monitor.Connect(ctx, app.UpstreamTopology(cfg, keys, zap.NewNop()))
	if err != nil {
		return nil, fmt.Errorf("cannot use Redis at %s: %w", cfg.Upstream, err)
	}
	defer monitor.Close(streams)
	played, err := replay.New(cfg, cluster)
	if err != nil {
		return nil, err
	}
	defer played.Close()
	for _, stream := range streams {
		user, password := keys.Upstream()
		if err := stream.Start(user, password, cfg.ConnectTimeout, limits.MaxLag); err != nil {
			return nil, err
		}
	}
	fmt.Fprintf(progress, "Listening to %s.\n", english.Plural(len(streams), "primary", "primaries"))

	r, began := &run{replay: played}, time.Now()
	stopShowing := r.showProgress(progress, func() float64 { return float64(time.Since(began)) / float64(limits.Length) })
	stopped := r.listen(ctx, streams, limits.Length)
	stopShowing()

	var skipped monitor.Skipped // their numbers would lead nowhere
	for _, stream := range streams {
		skipped.Count += stream.Skipped().Count
	}
	report := newReport(cfg, played, skipped)
	if !errors.Is(stopped, errTimeIsUp) {
		report.StoppedEarly = stopped.Error()
	}
	return report, nil
}

// listen feeds all the streams until one fails, and returns why it has stopped.
func (r *run) listen(parent context.Context, streams []*monitor.Stream, length time.Duration) error {
	ctx, stop := context.WithCancelCause(context.WithoutCancel(parent))
	defer stop(nil)
	defer context.AfterFunc(parent, func() { stop(errInterrupted) })()
	defer time.AfterFunc(length, func() { stop(errTimeIsUp) }).Stop()

	var feeding sync.WaitGroup
	for _, stream := range streams {
		r.mu.Lock()
		server := r.replay.NewServer()
		r.mu.Unlock()
		feeding.Go(func() {
			err := r.feed(server, stream)
			if !errors.Is(err, monitor.ErrBehind) {
				err = fmt.Errorf("the connection to %s was lost (%w)", stream.Address, err)
			}
			stop(err)
		})
	}
	<-ctx.Done()
	monitor.Close(streams)
	feeding.Wait()
	return context.Cause(ctx)
}
