package sink

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteback has the kernel begin to write part of a file to disk. It is a hint,
// and promises nothing.
func startWriteback(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
