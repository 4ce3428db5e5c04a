package intake

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/intake/rowfile"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// foreign is a partition that another tool wrote in the contract's layout, and whose files agree with
// each other. Unlike the sink's, they may have any encoding and line ends that package rowfile reads.
type foreign struct {
	// Metadata has the digest and size of the rows as they will be stored.
	Metadata partition.Metadata
	// metadataSize is that of its text, in bytes.
	metadataSize int
	// payload is the file's path, or empty if a partition without rows has none.
	payload string
}

// openForeign reads a partition under root whole. Its error says what is wrong with it.
func openForeign(root string, id partition.ID) (foreign, error) {
	dir := filepath.Join(root, filepath.FromSlash(id.Path()))
	meta, size, err := readMetadata(filepath.Join(dir, partition.MetadataFile), id)
	if err != nil {
		return foreign{}, fmt.Errorf("%s: %w", partition.MetadataFile, err)
	}
	p := foreign{Metadata: meta, metadataSize: size}
	if p.payload, err = findPayload(dir); err != nil {
		return foreign{}, err
	}
	if p.payload == "" && meta.RecordCount > 0 {
		return foreign{}, fmt.Errorf("%s is missing, and record_count is %d", partition.PayloadFile, meta.RecordCount)
	}

	count, stored, err := measureRows(p.Rows())
	if err != nil {
		return foreign{}, err
	}
	if count != meta.RecordCount {
		return foreign{}, fmt.Errorf("the payload has %d rows, and record_count is %d", count, meta.RecordCount)
	}
	if !stored.fits(meta) && !p.fileFits() {
		return foreign{}, errors.New("the payload does not have the metadata's payload_sha256 or payload_bytes")
	}
	p.Metadata.PayloadSHA256, p.Metadata.PayloadBytes = stored.digest, &stored.size
	return p, nil
}

// Rows yields the rows, in runs. Each is valid until the next.
func (p foreign) Rows() iter.Seq2[jsonl.Rows, error] {
	return func(yield func(jsonl.Rows, error) bool) {
		if p.payload == "" {
			return
		}
		file, err := os.Open(p.payload)
		if err != nil {
			yield(jsonl.Rows{}, err)
			return
		}
		defer file.Close()
		for run, err := range rowfile.Rows(file) {
			if errors.Is(err, rowfile.ErrBlank) {
				return // openForeign holds the rows to record_count.
			}
			if err != nil {
				err = fmt.Errorf("%s, %w", filepath.Base(p.payload), err)
			}
			if !yield(run.Rows, err) {
				return
			}
		}
	}
}

func readMetadata(name string, id partition.ID) (meta partition.Metadata, size int, err error) {
	err = withBytes(name, func(file io.Reader) error {
		data, err := readMetadataText(file)
		if size = len(data); err == nil {
			meta, err = partition.ParseMetadata(id, data)
		}
		return err
	})
	return meta, size, err
}

func findPayload(dir string) (string, error) {
	var found []string
	for _, c := range codec.All {
		name := filepath.Join(dir, partition.PayloadFile+c.Suffix())
		if _, err := os.Lstat(name); err == nil {
			found = append(found, name)
		} else if !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	if len(found) > 1 {
		return "", errors.New("it has more than one payload file; keep one")
	}
	return append(found, "")[0], nil
}

type measure struct {
	digest string
	size   int64
}

// measureRows tells of rows as they will be stored.
func measureRows(runs iter.Seq2[jsonl.Rows, error]) (count int64, m measure, err error) {
	sum := sha256.New()
	for rows, err := range runs {
		if err != nil {
			return 0, measure{}, err
		}
		count += int64(rows.Len())
		m.size += int64(len(rows.Bytes())) + 1
		sum.Write(rows.Bytes())
		sum.Write([]byte{'\n'})
	}
	m.digest = hex.EncodeToString(sum.Sum(nil))
	return count, m, nil
}

func (m measure) fits(meta partition.Metadata) bool {
	return (meta.PayloadSHA256 == "" || meta.PayloadSHA256 == m.digest) && (meta.PayloadBytes == nil || *meta.PayloadBytes == m.size)
}

// fileFits reports whether the metadata describes the payload as its tool wrote it, with
// its own line ends, blank lines or byte order mark.
func (p foreign) fileFits() bool {
	for _, with := range []func(string, func(io.Reader) error) error{withBytes, withText} {
		var m measure
		err := with(p.payload, func(content io.Reader) (err error) {
			sum := sha256.New()
			m.size, err = io.Copy(sum, content)
			m.digest = hex.EncodeToString(sum.Sum(nil))
			return err
		})
		if err == nil && m.fits(p.Metadata) {
			return true
		}
	}
	return false
}

func withBytes(name string, use func(io.Reader) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}

// withText gives use a file decompressed, and in UTF-8.
func withText(name string, use func(io.Reader) error) error {
	return withBytes(name, func(file io.Reader) error {
		text, err := rowfile.NewTextReader(file)
		if err != nil {
			return err
		}
		defer text.Close()
		return use(text)
	})
}
