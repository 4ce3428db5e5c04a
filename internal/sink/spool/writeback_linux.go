package spool

import "golang.org/x/sys/unix"

// writeBehind has the kernel begin to write a file's bytes from and up to to. It is a
// hint, and promises nothing. The pages stay in the cache, since the file is read once
// more to check it.
func writeBehind(path string, from, to int64) {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	_ = unix.SyncFileRange(fd, from, to-from, unix.SYNC_FILE_RANGE_WRITE)
}
