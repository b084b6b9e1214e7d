//go:build !android

package filestore

import (
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

// isUnchanged reports whether path still names the file of info, with the same size.
//
// It does not ask for the file's times, as os.Stat would. Once they have been read,
// Linux 6.13 and later update the inode on the next write, which can cost each commit
// one more write to the disk; see BenchmarkPutWhileRunning.
func isUnchanged(path string, info fs.FileInfo) bool {
	const wanted = unix.STATX_INO | unix.STATX_SIZE
	var now unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, wanted, &now)
	before := info.Sys().(*syscall.Stat_t)
	return err == nil && now.Mask&wanted == wanted && now.Ino == before.Ino && int64(now.Size) == info.Size() &&
		unix.Mkdev(now.Dev_major, now.Dev_minor) == uint64(before.Dev) //nolint:unconvert // Dev has 32 bits on MIPS.
}
