//go:build linux && (amd64 || arm64)

package sock

import (
	"syscall"
	"unsafe"
)

// The sockets never block, so the calls are made raw. An ordinary system call
// tells the scheduler that it may block, and a loopback write takes long enough
// for the scheduler to hand the processor to another thread, which costs more
// than the write. recvfrom and sendto also skip the file layer's checks.

func sysRead(fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

func sysWrite(fd uintptr, p []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), syscall.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}
