package spool

import (
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"sync/atomic"
)

// blockSize is how many bytes of a file each checksum covers. With one for each block,
// any range is checked as it is read, and staging new rows does not reread the old.
const blockSize = 16 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksums describe what was written to a file.
type checksums struct {
	size int64
	// blocks holds the CRC-32C of each block. The last may be short.
	blocks []uint32
}

func (c *checksums) add(p []byte) {
	for len(p) > 0 {
		filled := int(c.size % blockSize)
		if filled == 0 {
			c.blocks = append(c.blocks, 0)
		}
		n, last := min(len(p), blockSize-filled), len(c.blocks)-1
		c.blocks[last] = crc32.Update(c.blocks[last], castagnoli, p[:n])
		c.size += int64(n)
		p = p[n:]
	}
}

// checkedReader reads a spool's file and then its tail. It gives out no byte of the
// file that is not what was written.
type checkedReader struct {
	file    io.ReaderAt
	written checksums
	tail    []byte
	// failure is kept because a reader's error may not survive a trip through HTTP.
	failure atomic.Pointer[error]
}

type blockBuffer [9 * blockSize]byte // Enough for 128 KiB at any offset.

var blockBuffers = sync.Pool{New: func() any { return new(blockBuffer) }}

func (r *checkedReader) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) && offset < r.written.size {
		n, err := r.readBlocks(p[done:], offset)
		if err != nil {
			r.failure.Store(&err)
			return done, err
		}
		done += n
		offset += int64(n)
	}
	if inTail := offset - r.written.size; inTail >= 0 && inTail < int64(len(r.tail)) {
		done += copy(p[done:], r.tail[inTail:])
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}

// readBlocks fills the start of p from the whole blocks around it.
func (r *checkedReader) readBlocks(p []byte, offset int64) (int, error) {
	buffer := blockBuffers.Get().(*blockBuffer)
	defer blockBuffers.Put(buffer)
	from := offset - offset%blockSize
	to := (offset + int64(len(p)) + blockSize - 1) / blockSize * blockSize
	content := buffer[:min(to-from, r.written.size-from, int64(len(buffer)))]
	if n, err := r.file.ReadAt(content, from); n < len(content) {
		return 0, fmt.Errorf("%w: reading its spool: %v", ErrLost, err) //nolint:errorlint // An EOF must not pass for the end.
	}
	for start := 0; start < len(content); start += blockSize {
		block, at := content[start:min(start+blockSize, len(content))], from+int64(start)
		if crc32.Checksum(block, castagnoli) != r.written.blocks[at/blockSize] {
			return 0, fmt.Errorf("%w: bytes %d to %d of its spool are not those that were written", ErrLost, at, at+int64(len(block)))
		}
	}
	return copy(p, content[offset-from:]), nil
}
