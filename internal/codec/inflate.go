package codec

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// MaxInflated is the most that Inflate returns, in bytes.
const MaxInflated = 16 << 20

// ErrTooLarge means that data inflates past MaxInflated.
var ErrTooLarge = errors.New("inflates past the limit")

// wholeDecoder uses its output as its window, so a frame that asks for a huge
// window costs nothing extra.
var wholeDecoder = sync.OnceValue(func() *zstd.Decoder {
	return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(1<<31),
		zstd.WithDecoderMaxWindow(1<<31), zstd.WithDecodeAllCapLimit(true)))
})

// An Inflater decompresses whole messages into a buffer that it reuses, and enlarges
// when one does not fit. The zero value is ready, and serves one caller at a time.
type Inflater struct{ buf []byte }

// Inflate returns what data decompresses to, valid until the next call. It
// stops at MaxInflated with ErrTooLarge, however much more data holds.
func (in *Inflater) Inflate(c Codec, data []byte) ([]byte, error) {
	// The spare room lets the block that passes a size be decoded, so the error is "too large",
	// not "corrupt".
	const first, spare = MaxInflated / 16, 256 << 10
	for size := max(cap(in.buf)-spare, first); size <= MaxInflated; size *= 4 {
		if cap(in.buf) != size+spare {
			in.buf = make([]byte, 0, size+spare)
		}
		if out, err := in.inflate(c, data); len(out) <= size && !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return out, err
		}
	}
	// zstd notices the limit only after it has copied the buffer to a larger one. A run of such
	// messages would leave those copies faster than the collector takes them.
	runtime.GC()
	return nil, ErrTooLarge
}

func (in *Inflater) inflate(c Codec, data []byte) ([]byte, error) {
	if c == Zstd {
		return wholeDecoder().DecodeAll(data, in.buf)
	}
	r, err := c.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	out := in.buf
	for err == nil && len(out) < cap(out) {
		var n int
		n, err = r.Read(out[len(out):cap(out)])
		out = out[:len(out)+n]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return out, err
}
