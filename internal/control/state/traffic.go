package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"heatsink/internal/control/insight"
)

// The history of traffic is a file for each period, so that a save writes only the latest.
const trafficName = "%d-%d.cbor.gz" // its length in seconds, and its start

func (d Dir) traffic() Dir {
	return Dir(filepath.Join(string(d), fmt.Sprintf("traffic-v%d", insight.Version)))
}

// Traffic gives restore each period that SaveTraffic was given. It returns the first error, and goes
// on past it. A file that restore refuses is removed, or it would be reported at every start.
func (d Dir) Traffic(restore func(insight.Stored) error) error {
	files, err := os.ReadDir(string(d.traffic()))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	for _, file := range files {
		var step, start int64
		_, _ = fmt.Sscanf(file.Name(), trafficName, &step, &start) // any other name is no tier's
		for _, tier := range insight.Tiers() {
			if p := tier.PeriodAt(start); file.Name() == fileOf(p) {
				if failure := d.readTraffic(p, restore); err == nil {
					err = failure
				}
			}
		}
	}
	return err
}

func fileOf(p insight.Period) string { return fmt.Sprintf(trafficName, p.Step, p.Start) }

func (d Dir) readTraffic(p insight.Period, restore func(insight.Stored) error) error {
	path := filepath.Join(string(d.traffic()), fileOf(p))
	stored, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := restore(insight.Stored{Period: p, Bytes: stored}); err != nil {
		return errors.Join(fmt.Errorf("%s is damaged: %w", path, err), os.Remove(path))
	}
	return nil
}

// SaveTraffic replaces or removes the file of a period.
func (d Dir) SaveTraffic(past insight.Stored) error {
	if past.Bytes != nil {
		return d.traffic().write(fileOf(past.Period), past.Bytes)
	}
	if err := os.Remove(filepath.Join(string(d.traffic()), fileOf(past.Period))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
