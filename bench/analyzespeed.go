package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"
)

// A million lines must be read within these.
const (
	millionLines   = 1_000_000
	longestAnalyze = 10 * time.Second
	analyzeMemory  = 100 * mebibyte
)

func (r *rig) timeAnalyze(out *table, lines int) error {
	path := filepath.Join(r.dir, "generated.log")
	size, err := generateLog(path, lines)
	if err != nil {
		return err
	}
	var output bytes.Buffer
	cmd := pinned(r.ctx, r.all, r.heatsink, "analyze", path, "--json")
	cmd.Stdout = &output
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	p := &process{cmd: cmd, done: make(chan struct{})}
	var took time.Duration
	go func() {
		defer close(p.done)
		err = cmd.Wait()
		took = time.Since(began)
	}()
	// The peak in a child's rusage includes that of its parent, so it is read while the child runs.
	var peak int64
	for ; !p.exited(); time.Sleep(5 * time.Millisecond) {
		now, _ := p.peakMemory() // it may have just exited
		peak = max(peak, now)
	}
	var found analysis
	if err := errors.Join(err, json.Unmarshal(output.Bytes(), &found)); err != nil {
		return fmt.Errorf("heatsink analyze: %w", err)
	}
	if found.Commands != lines {
		return fmt.Errorf("heatsink analyze found %d commands in %d lines", found.Commands, lines)
	}
	target, cpu := "", cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
	if lines == millionLines {
		target = verdict(fmt.Sprintf("%s and %d MiB", longestAnalyze, analyzeMemory/mebibyte), took < longestAnalyze && peak < analyzeMemory)
	}
	out.add(whole(lines), mebibytes(size), hundredths(took.Seconds()), hundredths(cpu.Seconds()), mebibytes(peak), target)
	return nil
}

// generateLog writes the log that analyzeMethod describes, and returns its size.
func generateLog(path string, lines int) (size int64, err error) {
	const clients, keys, gap = 200, 1_000_000, 50 * time.Microsecond
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	out, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))
	zipf, at := rand.NewZipf(random, 1.2, 1, keys-1), time.Now()
	for range lines {
		at = at.Add(gap)
		line := fmt.Appendf(out.AvailableBuffer(), "%d.%06d [0 10.0.0.%d:40000]", at.Unix(), at.Nanosecond()/1000, random.IntN(clients))
		for _, arg := range readOrWrite(random, numberedKey(int(zipf.Uint64())), 5) {
			line = fmt.Appendf(line, ` "%s"`, arg)
		}
		n, _ := out.Write(append(line, '\n')) // Flush gives the error
		size += int64(n)
	}
	return size, errors.Join(out.Flush(), file.Close())
}
