// Package analyze is heatsink analyze: it reads what MONITOR prints, and reports what
// a sidecar would have found in that traffic and kept off Redis.
//
// Package monitor reads the lines, and package replay plays them. No value is ever shown or stored.
package analyze

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"heatsink/internal/cli/analyze/monitor"
	"heatsink/internal/cli/analyze/replay"
	"heatsink/internal/config"
)

// Progress is where notices and progress go, apart from the report.
type Progress struct {
	io.Writer
	Terminal bool
}

// run is a Replay that several goroutines feed and look at.
type run struct {
	mu     sync.Mutex
	replay *replay.Replay
}

// source is a monitor.Reader or a monitor.Stream.
type source interface {
	Next() (*monitor.Line, error)
}

// feed plays the lines of one server, and returns what has ended them.
func (r *run) feed(server *replay.Server, lines source) error {
	for {
		line, err := lines.Next()
		if err != nil {
			return err
		}
		r.mu.Lock()
		server.Feed(line)
		r.mu.Unlock()
	}
}

// File analyzes a saved log. If ctx ends first, it reports on what it has read.
func File(ctx context.Context, cfg *config.Config, path string, progress Progress) (*Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Log(ctx, cfg, path, file, progress)
}

// Log is File for a log that is open. name is for errors. If ctx ends, a read of log may still be under way.
func Log(ctx context.Context, cfg *config.Config, name string, log io.Reader, progress Progress) (*Report, error) {
	played, err := replay.New(cfg, false)
	if err != nil {
		return nil, err
	}
	defer played.Close()

	// A read of standard input cannot be called off, so it is left to a goroutine.
	piped, pipe := io.Pipe()
	defer piped.Close()
	defer context.AfterFunc(ctx, func() { pipe.CloseWithError(errInterrupted) })()
	position := &position{Reader: log, size: sizeOf(log)}
	go func() {
		_, err := io.Copy(pipe, position)
		pipe.CloseWithError(err)
	}()

	r, lines := &run{replay: played}, monitor.NewReader(piped)
	stopShowing := r.showProgress(progress, position.share)
	err = r.feed(played.NewServer(), lines)
	stopShowing()
	if !errors.Is(err, io.EOF) && !errors.Is(err, errInterrupted) {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	report := newReport(cfg, played, lines.Skipped())
	if skipped := report.Unreadable; report.Commands+report.ScriptCommands == 0 && (skipped.Count > 0 || skipped.CutLastLine) {
		return nil, fmt.Errorf(`no line of %s is from MONITOR, whose lines start like 1700000000.123456 [0 10.0.0.7:51234] "GET"; `+
			"save a log with redis-cli monitor > FILE, see that Redis did not refuse that, and unpack one that is compressed", name)
	}
	if errors.Is(err, errInterrupted) {
		report.StoppedEarly = err.Error()
	}
	return report, nil
}

var errInterrupted = errors.New("it was interrupted")
