package filesystem

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// syncFilesystem is a variable so that tests can watch it.
var syncFilesystem = unix.Syncfs

// linuxVolume keeps a folder open, since syncfs reports the failures that followed the
// opening of its descriptor.
type linuxVolume struct {
	folder *os.File
	device uint64
}

// syncsWhole reports whether the syncfs of a folder's volume is known to be as good as fsync: on
// ext4 and XFS, and from Linux 5.8, which made it report failures.
func syncsWhole(folder string) bool {
	var system unix.Utsname
	var fs unix.Statfs_t
	if errors.Join(unix.Uname(&system), unix.Statfs(folder, &fs)) != nil || fs.Type != unix.EXT4_SUPER_MAGIC && fs.Type != unix.XFS_SUPER_MAGIC {
		return false
	}
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	return err == nil && (major > 5 || major == 5 && minor >= 8)
}

// openVolume returns the volume of a folder, or nil unless syncsWhole.
func openVolume(folder string) volume {
	if !syncsWhole(folder) {
		return nil
	}
	f, err := os.Open(folder)
	if err != nil {
		return nil
	}
	return linuxVolume{f, deviceOf(f)}
}

// deviceOf returns 0, which no disk has, if it cannot tell.
func deviceOf(f *os.File) uint64 {
	var stat unix.Stat_t
	_ = unix.Fstat(int(f.Fd()), &stat)
	return uint64(stat.Dev) //nolint:unconvert // Its type varies.
}

func (v linuxVolume) holds(f *os.File) bool { return v.device != 0 && deviceOf(f) == v.device }

func (v linuxVolume) sync() error { return syncVolumeOf(v.folder) }

func syncVolumeOf(folder *os.File) error {
	if err := syncFilesystem(int(folder.Fd())); err != nil {
		return err
	}
	// Without a journal, ext4 writes its last blocks after it has flushed the disk's
	// cache. This flushes it again.
	return syncFile(folder)
}

// volumeSpace returns the size of a folder's volume and how much of it is free, or zeros.
func volumeSpace(folder string) (total, free int64) {
	var fs unix.Statfs_t
	_ = unix.Statfs(folder, &fs)
	return int64(fs.Blocks) * int64(fs.Bsize), int64(fs.Bavail) * int64(fs.Bsize) //nolint:unconvert // Its type varies.
}

// allocate gives a file blocks up to a size, without writing them.
func allocate(f *os.File, size int64) error { return unix.Fallocate(int(f.Fd()), 0, 0, size) }
