package filestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/retrypipe/retrypipe/internal/store"
)

// bbolt has no checksums for its pages, and trusts them. On a damaged page it can
// skip keys, recurse until the stack overflows, or crash on a goroutine of its own,
// and so can its own Check. So Open reads the tree once itself, before bbolt does.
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

// treeChecker checks the pages of one file.
type treeChecker struct {
	file     io.ReaderAt
	pageSize int64
	used     []bool // by page ID
}

// leafEntry is a key, and where its value is in the file.
type leafEntry struct {
	key      []byte
	at, size int64
}

// treeWalk is one pass over a bucket, in the order of its keys.
type treeWalk struct {
	*treeChecker
	flags   uint32 // what each leaf element must have
	visit   func(leafEntry) error
	lastKey []byte
}

// checkTree checks every page in use, and calls visit for each entry of each bucket.
// size is the number of bytes that the pages take up.
func checkTree(file io.ReaderAt, pageSize, size int64, root uint64, visit func(bucket string, e leafEntry)) error {
	c := &treeChecker{file, pageSize, make([]bool, size/pageSize)}
	buckets := treeWalk{treeChecker: c, flags: bucketFlag, visit: func(b leafEntry) error {
		name := string(b.key)
		return c.checkBucket(b, func(e leafEntry) error {
			visit(name, e)
			return nil
		})
	}}
	return buckets.checkPage(root, nil, 0)
}

func damagedAt(offset int64, problem string) error {
	return fmt.Errorf("%w: the page at byte %d %s", store.ErrDamaged, offset, problem)
}

func (c *treeChecker) read(at, size int64) ([]byte, error) {
	data := make([]byte, size)
	_, err := c.file.ReadAt(data, at)
	if errors.Is(err, io.EOF) {
		return nil, damagedAt(at, "goes past the end of the file")
	}
	return data, err
}

func (c *treeChecker) checkBucket(b leafEntry, visit func(leafEntry) error) error {
	if b.size < bucketHeaderSize || b.size > c.pageSize {
		return damagedAt(b.at, "is not a bucket")
	}
	value, err := c.read(b.at, b.size)
	if err != nil {
		return err
	}
	w := treeWalk{treeChecker: c, visit: visit}
	root, inline := native.Uint64(value), value[bucketHeaderSize:]
	switch {
	case root != 0 && len(inline) == 0:
		return w.checkPage(root, nil, 0)
	case root != 0 || len(inline) < headerSize || native.Uint64(inline) != 0 || native.Uint16(inline[8:]) != leafType:
		return damagedAt(b.at, "is not a bucket")
	}
	size := int64(len(inline))
	return w.checkNode(node{inline, b.at + bucketHeaderSize, size, size}, nil, 0)
}

// checkPage checks the node that starts on a page, and all below it. firstKey is
// what the parent says its first key is, or nil for a root.
func (w *treeWalk) checkPage(id uint64, firstKey []byte, depth int) error {
	pages := uint64(len(w.used))
	if id < headerPages || id >= pages || depth > maxTreeDepth {
		return fmt.Errorf("%w: it refers to page %d, which is out of reach", store.ErrDamaged, id)
	}
	at := int64(id) * w.pageSize
	start, err := w.read(at, w.pageSize)
	if err != nil {
		return err
	}
	extra := uint64(native.Uint32(start[12:]))
	if native.Uint64(start) != id || id+extra >= pages || native.Uint16(start[10:]) == 0 {
		return damagedAt(at, "has a wrong header")
	}
	for page := id; page <= id+extra; page++ {
		if w.used[page] {
			return damagedAt(at, "is used twice")
		}
		w.used[page] = true
	}
	full := int64(extra) * w.pageSize
	return w.checkNode(node{start, at, full + 1, full + w.pageSize}, firstKey, depth)
}

// node is a branch or a leaf.
type node struct {
	start            []byte // its first bytes, up to a page
	at               int64  // its offset in the file
	minSize, maxSize int64  // what the room that it was given allows
}

// bytesOf returns a part of a node. It reads no large values, only the keys between them.
func (c *treeChecker) bytesOf(n node, offset, size int64) ([]byte, error) {
	switch end := offset + size; {
	case end > n.maxSize:
		return nil, damagedAt(n.at, "is larger than its room")
	case end <= int64(len(n.start)):
		return n.start[offset:end], nil
	}
	return c.read(n.at+offset, size)
}

func (w *treeWalk) checkNode(n node, firstKey []byte, depth int) error {
	kind, count := native.Uint16(n.start[8:]), int64(native.Uint16(n.start[10:]))
	if kind != branchType && kind != leafType {
		return damagedAt(n.at, "is neither a branch nor a leaf")
	}
	elements, err := w.bytesOf(n, headerSize, count*elementSize)
	if err != nil {
		return err
	}
	next := headerSize + count*elementSize // where the next key must start
	for i := range count {
		e := readElement(elements[i*elementSize:], kind)
		keyAt := next
		next += e.keySize + e.valueSize
		if headerSize+i*elementSize+e.offset != keyAt || e.keySize == 0 || e.keySize > w.pageSize || next > n.maxSize {
			return damagedAt(n.at, "has an element that is out of place")
		}
		key, err := w.bytesOf(n, keyAt, e.keySize)
		switch {
		case err != nil:
		case i == 0 && firstKey != nil && !bytes.Equal(key, firstKey):
			err = damagedAt(n.at, "does not start with the key that its parent has for it")
		case kind == branchType:
			err = w.checkPage(e.child, key, depth+1)
		case e.flags != w.flags || bytes.Compare(w.lastKey, key) >= 0:
			err = damagedAt(n.at, "has a key of the wrong kind, or out of order")
		default:
			w.lastKey = key
			err = w.visit(leafEntry{key, n.at + keyAt + e.keySize, e.valueSize})
		}
		if err != nil {
			return err
		}
	}
	if next < n.minSize || next > n.maxSize {
		return damagedAt(n.at, "does not fit its room")
	}
	return nil
}

// element is an element of either kind of node.
type element struct {
	offset, keySize, valueSize int64
	flags                      uint32
	child                      uint64
}

func readElement(data []byte, kind uint16) element {
	field := func(n int) int64 { return int64(native.Uint32(data[4*n:])) }
	if kind == branchType {
		return element{offset: field(0), keySize: field(1), child: native.Uint64(data[8:])}
	}
	return element{flags: native.Uint32(data), offset: field(1), keySize: field(2), valueSize: field(3)}
}

// isUnfinished reports whether data, the whole of a file, is the beginning of what
// bbolt writes to make a new database: four pages, the first with transaction ID 0.
func isUnfinished(data []byte) bool {
	const magic, magicAt, pageSizeAt, transactionAt = 0xED0CDAED, 16, 24, 64
	return len(data) >= transactionAt+8 && native.Uint32(data[magicAt:]) == magic &&
		native.Uint64(data[transactionAt:]) == 0 && int64(len(data)) < 4*int64(native.Uint32(data[pageSizeAt:]))
}
