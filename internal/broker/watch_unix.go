//go:build linux || darwin

package broker

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func limitUnsent(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, writeStep) // Some sandboxes lack it.
	})
}
