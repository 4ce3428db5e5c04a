//go:build linux || darwin

package filesystem

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// attributes describes what a file got from where it was created: its mode, owner and
// group, and the extended attributes, which on Linux hold its ACL and security label.
func attributes(f *os.File) (string, error) {
	fd := int(f.Fd())
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return "", err
	}
	buffer := make([]byte, 4<<10)
	n, err := unix.Flistxattr(fd, buffer)
	if errors.Is(err, errors.ErrUnsupported) {
		n = 0
	} else if err != nil {
		return "", err
	}
	text := fmt.Sprintf("%o %d:%d", stat.Mode, stat.Uid, stat.Gid)
	for _, name := range slices.Sorted(strings.FieldsFuncSeq(string(buffer[:n]), func(r rune) bool { return r == 0 })) {
		if n, err = unix.Fgetxattr(fd, name, buffer); err != nil {
			return "", err
		}
		text += fmt.Sprintf(" %s=%x", name, buffer[:n])
	}
	return text, nil
}
