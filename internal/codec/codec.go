// Package codec compresses and decompresses streams with zstd and gzip, reusing
// coders and bounding the memory that a decoder can be made to take.
package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Codec is a kind of compression.
type Codec string

// The codecs. The zero value acts as None.
const (
	None Codec = "none"
	Zstd Codec = "zstd"
	Gzip Codec = "gzip"
)

// All lists the codecs.
var All = []Codec{None, Zstd, Gzip}

// UnmarshalText accepts a codec's name.
func (c *Codec) UnmarshalText(text []byte) error {
	for _, known := range All {
		if string(text) == string(known) {
			*c = known
			return nil
		}
	}
	return errors.New("it must be none, zstd or gzip")
}

// Compresses reports whether c changes what passes through it.
func (c Codec) Compresses() bool { return c == Zstd || c == Gzip }

// Suffix returns what the codec adds to a file's name.
func (c Codec) Suffix() string {
	switch c {
	case Zstd:
		return ".zst"
	case Gzip:
		return ".gz"
	default:
		return ""
	}
}

type encoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

var encoders = map[Codec]*sync.Pool{
	Zstd: {New: func() any { return newZstdEncoder(1) }},
	Gzip: {New: func() any { return must(gzip.NewWriterLevel(nil, gzip.BestSpeed)) }},
}

func newZstdEncoder(callers int) *zstd.Encoder {
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(callers),
		zstd.WithWindowSize(512<<10), zstd.WithZeroFrames(true)))
}

// wholeEncoder serves a caller for each core, so its memory is bounded however many there are.
var wholeEncoder = sync.OnceValue(func() *zstd.Encoder { return newZstdEncoder(runtime.GOMAXPROCS(0)) })

// Deflate compresses a whole message, which must not be empty.
func (c Codec) Deflate(data []byte) []byte {
	if c == Zstd {
		// A frame of one block needs no history, which makes it a fifth faster and a hundredth larger.
		const block = 64 << 10
		out := make([]byte, 0, len(data)/4)
		for frame := range slices.Chunk(data, block) {
			out = wholeEncoder().EncodeAll(frame, out)
		}
		return out
	}
	var out bytes.Buffer
	_ = c.Compress(&out, bytes.NewReader(data)) // Memory takes every write.
	return out.Bytes()
}

// Compress writes all of src to dst as one frame with a checksum, even if src
// is empty: stock tools refuse a compressed file of no bytes.
func (c Codec) Compress(dst io.Writer, src io.Reader) error {
	return c.Encode(dst, func(w io.Writer) error {
		_, err := io.Copy(w, src)
		return err
	})
}

// Encode is Compress for what write writes.
func (c Codec) Encode(dst io.Writer, write func(io.Writer) error) error {
	if !c.Compresses() {
		return write(dst)
	}
	enc := encoders[c].Get().(encoder)
	defer encoders[c].Put(enc)
	enc.Reset(dst)
	defer enc.Reset(io.Discard)
	if err := write(enc); err != nil {
		return err
	}
	return enc.Close()
}

// NewReader returns a reader of what src decompresses to. Closing it leaves src
// open.
func (c Codec) NewReader(src io.Reader) (io.ReadCloser, error) {
	switch c {
	case Zstd:
		dec := streamDecoders.Get().(*zstd.Decoder)
		return &zstdReader{dec}, dec.Reset(src)
	case Gzip:
		r, err := gzip.NewReader(src)
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
		return r, nil
	default:
		return io.NopCloser(src), nil
	}
}

var streamDecoders = sync.Pool{New: func() any {
	const stockToolsWindow = 128 << 20
	return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(stockToolsWindow)))
}}

type zstdReader struct{ dec *zstd.Decoder }

func (r *zstdReader) Read(p []byte) (int, error) { return r.dec.Read(p) }

func (r *zstdReader) Close() error {
	if r.dec == nil {
		return nil
	}
	err := r.dec.Reset(nil)
	streamDecoders.Put(r.dec)
	r.dec = nil
	return err
}

// must unwraps a constructor that fails only on bad options.
func must[T any](coder T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("codec: %v", err))
	}
	return coder
}
