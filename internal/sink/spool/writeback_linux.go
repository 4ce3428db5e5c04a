package spool

import "golang.org/x/sys/unix"

// writeBehind has the kernel begin to write a file's bytes from and up to to, and
// forget those before them that it has written. Reusing a few pages of cache is much
// cheaper than filling new ones. These are hints, and promise nothing.
func writeBehind(path string, from, to int64) {
	const lag = 16 << 20
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if oldest := max(from-lag, 0); from > 0 {
		_ = unix.Fadvise(fd, oldest, from-oldest, unix.FADV_DONTNEED)
	}
	_ = unix.SyncFileRange(fd, from, to-from, unix.SYNC_FILE_RANGE_WRITE)
}
