//go:build !unix

package filesystem

import "io/fs"

func inode(fs.FileInfo) uint64 { return 0 }

func device(fs.FileInfo) uint64 { return 0 }

func owner(fs.FileInfo) (user, group int) { return 0, 0 }
