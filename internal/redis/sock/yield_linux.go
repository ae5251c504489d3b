package sock

import (
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Yielder lets the goroutines run whose sockets have become ready. Gosched alone
// does not: the scheduler looks at the network only when nothing can run. So the
// caller parks on a descriptor that it has just made ready itself, and comes back
// with the next look. It never waits for anything to arrive.
//
// The zero Yielder is ready for one goroutine's use. Close it afterwards.
type Yielder struct {
	file     *os.File
	raw      syscall.RawConn
	step     func(fd uintptr) bool
	signaled bool
}

// Yield does nothing if there is no descriptor to be had.
func (y *Yielder) Yield() {
	if y.file == nil {
		fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
		if err != nil {
			return
		}
		y.file, y.step = os.NewFile(uintptr(fd), "yield"), y.signal
		y.raw, _ = y.file.SyscallConn()
	}
	y.signaled = false
	_ = y.raw.Read(y.step)
	runtime.Gosched() // to the back of those who came with it
}

// signal is called to try a read, and again once the descriptor is ready. Each
// write makes it ready anew, so it is never read.
func (y *Yielder) signal(fd uintptr) (done bool) {
	if y.signaled {
		return true
	}
	y.signaled = true
	one := uint64(1)
	_, _, errno := syscall.RawSyscall(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	return errno != 0
}

// Close releases the descriptor.
func (y *Yielder) Close() {
	if y.file != nil {
		y.file.Close()
	}
}
