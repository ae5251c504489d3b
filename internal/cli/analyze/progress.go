package analyze

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"heatsink/internal/clock"
)

// Progress is shown each second in a terminal. Elsewhere each line stays, so they come ever more rarely.
const (
	progressInterval = time.Second
	longestInterval  = time.Minute
	eraseLine        = "\r\x1b[K"
)

// showProgress writes how far the run is, until stop is called. share is 0 if the end is not known.
func (r *run) showProgress(to Progress, share func() float64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var showing sync.WaitGroup
	showing.Go(func() {
		for interval := progressInterval; clock.Sleep(ctx, interval); {
			if text := r.progress(share()); to.Terminal {
				fmt.Fprint(to, eraseLine, text)
			} else {
				fmt.Fprintln(to, text)
				interval = min(2*interval, longestInterval)
			}
		}
		if to.Terminal {
			fmt.Fprint(to, eraseLine)
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}

func (r *run) progress(share float64) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, length := r.replay.Span()
	text := fmt.Sprintf("Read %s, %s of traffic", plural(r.replay.Totals().Commands, "command"), length.Round(time.Second))
	if share > 0 {
		text += fmt.Sprintf(" (%.0f%%)", 100*min(share, 1))
	}
	return text
}

// position counts the bytes that are read of a log.
type position struct {
	io.Reader
	size int64 // 0 if it is not known
	read atomic.Int64
}

func (p *position) Read(buf []byte) (int, error) {
	n, err := p.Reader.Read(buf)
	p.read.Add(int64(n))
	return n, err
}

func (p *position) share() float64 {
	if p.size == 0 {
		return 0
	}
	return float64(p.read.Load()) / float64(p.size)
}

func sizeOf(log io.Reader) int64 {
	if file, ok := log.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return 0
}
