package rowfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"

	"github.com/sinkworker/sinkworker/internal/codec"
)

const byteOrderMark = "\uFEFF"

// NewTextReader returns a reader of a file's text, decompressed and in UTF-8. A
// byte order mark stays, as U+FEFF. Closing the reader leaves file open.
func NewTextReader(file io.Reader) (io.ReadCloser, error) {
	head, whole, err := sniff(file)
	if err != nil {
		return nil, err
	}
	content, err := decompress(head, whole)
	if err != nil {
		return nil, err
	}
	var text io.Reader
	head, whole, err = sniff(content)
	if err == nil {
		text, err = decode(head, whole)
	}
	if err != nil {
		_ = content.Close() // It only repeats what Read has reported.
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{text, content}, nil
}

// sniff returns the first bytes of r, and a reader that still starts with them.
func sniff(r io.Reader) (string, *bufio.Reader, error) {
	whole := bufio.NewReaderSize(&steadyReader{Reader: r}, 16) // Longer reads pass the buffer by.
	head, err := whole.Peek(4)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return string(head), whole, err
}

// steadyReader repeats its first error. A buffered reader reports an error once,
// and a failure that was met while looking ahead must not pass for the end later.
type steadyReader struct {
	io.Reader
	err error
}

func (r *steadyReader) Read(p []byte) (n int, err error) {
	if r.err == nil {
		n, r.err = r.Reader.Read(p)
	}
	return n, r.err
}

func decompress(head string, file io.Reader) (io.ReadCloser, error) {
	var c codec.Codec
	switch {
	case strings.HasPrefix(head, "\x1f\x8b"):
		c = codec.Gzip
	case head == "\x28\xb5\x2f\xfd", head == "\x50\x2a\x4d\x18": // pzstd starts with a skippable frame.
		c = codec.Zstd
	default:
		return io.NopCloser(file), nil
	}
	d := &decompressor{codec: c, file: steadyReader{Reader: file}}
	var err error
	d.ReadCloser, err = c.NewReader(&d.file)
	if err != nil {
		return nil, d.explain(err)
	}
	return d, nil
}

// decompressor words the errors of compressed data.
type decompressor struct {
	io.ReadCloser
	codec codec.Codec
	file  steadyReader
}

func (d *decompressor) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	return n, d.explain(err)
}

func (d *decompressor) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case d.file.err != nil && !errors.Is(d.file.err, io.EOF):
		return d.file.err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the %s data is cut short; copy or export the file again", d.codec)
	default:
		return fmt.Errorf("the %s data is damaged (%w); copy or export the file again", d.codec, err)
	}
}

// decode knows UTF-16 by its byte order mark or, since JSON starts with an ASCII
// character and holds no zero byte, by the zero in its first code unit.
func decode(head string, content *bufio.Reader) (io.Reader, error) {
	for magic, format := range otherFormats {
		if strings.HasPrefix(head, magic) {
			return nil, fmt.Errorf("the file is %s; give JSON text in UTF-8 or UTF-16, plain or compressed once with gzip or zstd", format)
		}
	}
	switch {
	case len(head) < 2:
		return content, nil
	case head[:2] == "\xff\xfe", head[0] != 0 && head[1] == 0:
		return newUTF16Reader(content, unicode.LittleEndian), nil
	case head[:2] == "\xfe\xff", head[0] == 0 && head[1] != 0:
		return newUTF16Reader(content, unicode.BigEndian), nil
	default:
		return content, nil
	}
}

// otherFormats names, by their first bytes, the files that come by mistake.
var otherFormats = map[string]string{
	"PK\x03\x04":       "a ZIP archive or a spreadsheet",
	"PAR1":             "Parquet",
	"BZh":              "compressed with bzip2",
	"\xfd7zX":          "compressed with xz",
	"\x1f\x8b":         "compressed twice",
	"\x28\xb5\x2f\xfd": "compressed twice",
	"\xff\xfe\x00\x00": "in UTF-32",
	"\x00\x00\xfe\xff": "in UTF-32",
}
