//go:build !linux || android

package filestore

import "io/fs"

// isUnchanged is a shortcut that only Linux has. Android may kill a process that tries it.
func isUnchanged(string, fs.FileInfo) bool { return false }
