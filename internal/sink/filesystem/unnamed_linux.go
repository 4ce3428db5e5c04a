package filesystem

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// openUnnamed creates a file that has no name yet, near those in folder.
func openUnnamed(folder string) (*os.File, error) {
	// O_NONBLOCK means nothing for a file, and spares the four calls in which Go sets and clears it.
	return os.OpenFile(folder, os.O_WRONLY|unix.O_TMPFILE|unix.O_NONBLOCK, 0o666)
}

// linkUnnamed gives such a file its name, unless that is taken.
func linkUnnamed(f *os.File, name string) error {
	source := "/proc/self/fd/" + strconv.Itoa(int(f.Fd()))
	if err := unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW); err != nil {
		return &os.PathError{Op: "link", Path: name, Err: err}
	}
	return nil
}
