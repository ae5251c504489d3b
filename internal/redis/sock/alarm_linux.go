package sock

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm is a descriptor that the scheduler polls, and nobody reads.
type alarm struct {
	file *os.File
	fd   int
}

// set does nothing if there is no descriptor to be had.
func (a *alarm) set(d time.Duration) {
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return
		}
		a.file, a.fd = os.NewFile(uintptr(fd), "alarm"), fd
	}
	_ = unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
}

// Close releases the descriptor.
func (a *alarm) Close() {
	if a.file != nil {
		a.file.Close()
	}
}
