//go:build !unix

package filesystem

import "io/fs"

func inode(fs.FileInfo) uint64 { return 0 }
