package filestore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
)

// bbolt has no checksums for its pages, and trusts them. On a damaged page it can
// skip keys, recurse until the stack overflows, or crash on a goroutine of its own,
// and so can its own Check. So Open reads the tree once itself, before bbolt does.
// Like bbolt, it reports damage by a panic; see guard.
//
// A node of the tree is a header, then one element for each key, then the keys and
// values with no gaps. Its numbers are in the machine's byte order.
//
//	header          page ID (8 bytes), type (2), elements (2), extra pages (4)
//	branch element  offset of the key (4), key size (4), child's page ID (8)
//	leaf element    flags (4), offset of the key (4), key size (4), value size (4)
//	bucket's value  root's page ID (8), sequence (8), and the root itself if that ID is 0
const (
	headerSize       = 16
	elementSize      = 16
	bucketHeaderSize = 16
	branchType       = 1
	leafType         = 2
	bucketFlag       = 1
	headerPages      = 2  // they hold bbolt's two copies of its own header
	maxTreeDepth     = 64 // a branch has two children or more
)

var native = binary.NativeEndian

// treeWalk is one pass over a bucket, in the order of its keys.
type treeWalk struct {
	file     io.ReaderAt
	pageSize int64
	used     []bool // by page ID; all buckets share it
	flags    uint32 // what each leaf element must have
	visit    func(key []byte, valueAt, valueSize int64)
	lastKey  []byte
}

// checkTree checks every page in use, and calls visit for each entry of each bucket.
// size is the number of bytes that the pages take up.
func checkTree(file io.ReaderAt, pageSize, size int64, root uint64, visit func(bucket string, key []byte, valueSize int64)) {
	buckets := treeWalk{file: file, pageSize: pageSize, used: make([]bool, size/pageSize), flags: bucketFlag}
	buckets.visit = func(key []byte, at, size int64) {
		w, name := treeWalk{file: file, pageSize: pageSize, used: buckets.used}, string(key)
		w.visit = func(key []byte, _, size int64) { visit(name, key, size) }
		w.checkBucket(at, size)
	}
	buckets.checkPage(root, nil, 0)
}

func check(ok bool, offset int64, problem string) {
	if !ok {
		panic(fmt.Sprintf("the page at byte %d %s", offset, problem))
	}
}

func (w *treeWalk) read(at, size int64) []byte {
	data := make([]byte, size)
	_, err := w.file.ReadAt(data, at)
	must(err)
	return data
}

func (w *treeWalk) checkBucket(at, size int64) {
	check(size >= bucketHeaderSize && size <= w.pageSize, at, "is not a bucket")
	value := w.read(at, size)
	root, inline := native.Uint64(value), value[bucketHeaderSize:]
	if root != 0 && len(inline) == 0 {
		w.checkPage(root, nil, 0)
		return
	}
	check(root == 0 && len(inline) >= headerSize && native.Uint64(inline) == 0 && native.Uint16(inline[8:]) == leafType, at, "is not a bucket")
	w.checkNode(node{inline, at + bucketHeaderSize, int64(len(inline)), int64(len(inline))}, nil, 0)
}

// checkPage checks the node that starts on a page, and all below it. firstKey is
// what the parent says its first key is, or nil for a root.
func (w *treeWalk) checkPage(id uint64, firstKey []byte, depth int) {
	at, pages := int64(id)*w.pageSize, uint64(len(w.used))
	check(id >= headerPages && id < pages && depth <= maxTreeDepth, at, "is out of reach")
	start := w.read(at, w.pageSize)
	extra := uint64(native.Uint32(start[12:]))
	check(native.Uint64(start) == id && id+extra < pages && native.Uint16(start[10:]) > 0, at, "has a wrong header")
	for page := id; page <= id+extra; page++ {
		check(!w.used[page], at, "is used twice")
		w.used[page] = true
	}
	full := int64(extra) * w.pageSize
	w.checkNode(node{start, at, full + 1, full + w.pageSize}, firstKey, depth)
}

// node is a branch or a leaf.
type node struct {
	start            []byte // its first bytes, up to a page
	at               int64  // its offset in the file
	minSize, maxSize int64  // what the room that it was given allows
}

// bytesOf returns a part of a node. It reads no large values, only the keys between them.
func (w *treeWalk) bytesOf(n node, offset, size int64) []byte {
	check(offset+size <= n.maxSize, n.at, "is larger than its room")
	if offset+size <= int64(len(n.start)) {
		return n.start[offset:][:size]
	}
	return w.read(n.at+offset, size)
}

func (w *treeWalk) checkNode(n node, firstKey []byte, depth int) {
	kind, count := native.Uint16(n.start[8:]), int64(native.Uint16(n.start[10:]))
	check(kind == branchType || kind == leafType, n.at, "is neither a branch nor a leaf")
	elements := w.bytesOf(n, headerSize, count*elementSize)
	next := headerSize + count*elementSize // where the next key must start
	for i := range count {
		element := elements[i*elementSize:]
		field := func(n int) int64 { return int64(native.Uint32(element[4*n:])) }
		offset, keySize, valueSize := field(1), field(2), field(3)
		if kind == branchType {
			offset, keySize, valueSize = field(0), field(1), 0
		}
		keyAt := next
		next += keySize + valueSize
		check(headerSize+i*elementSize+offset == keyAt && keySize > 0 && keySize <= w.pageSize && next <= n.maxSize, n.at, "has an element that is out of place")
		key := w.bytesOf(n, keyAt, keySize)
		check(i > 0 || firstKey == nil || bytes.Equal(key, firstKey), n.at, "does not start with the key that its parent has for it")
		if kind == branchType {
			w.checkPage(native.Uint64(element[8:]), key, depth+1)
			continue
		}
		check(native.Uint32(element) == w.flags && bytes.Compare(w.lastKey, key) < 0, n.at, "has a key of the wrong kind, or out of order")
		w.lastKey = key
		w.visit(key, n.at+keyAt+keySize, valueSize)
	}
	check(next >= n.minSize, n.at, "does not fill its room")
}

// isUnfinished reports whether data, the whole of a file, is the beginning of what
// bbolt writes to make a new database: four pages, the first with transaction ID 0.
func isUnfinished(data []byte) bool {
	const magic, magicAt, pageSizeAt, transactionAt = 0xED0CDAED, 16, 24, 64
	return len(data) >= transactionAt+8 && native.Uint32(data[magicAt:]) == magic &&
		native.Uint64(data[transactionAt:]) == 0 && int64(len(data)) < 4*int64(native.Uint32(data[pageSizeAt:]))
}
