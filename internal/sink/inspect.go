package sink

import (
	"context"
	"io"
	"slices"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file answers an operator's questions. Nothing in it changes the store.

// Payload returns the folder's payload file, if it is a partition's and has one.
func (f Folder) Payload() (File, bool) {
	i := slices.IndexFunc(f.Files, func(file File) bool { return isPayload(file.Name) })
	if i < 0 || f.ID == (partition.ID{}) {
		return File{}, false
	}
	return f.Files[i], true
}

// MetadataFile returns metadata.json byte for byte.
func (r *PartitionReader) MetadataFile() []byte { return slices.Clone(r.file) }

// CopyPayload writes the uncompressed payload to w byte for byte, with whatever
// line ends and blank lines another tool gave it. It checks what Rows checks, so
// what it wrote is to be trusted only on nil.
func (r *PartitionReader) CopyPayload(ctx context.Context, w io.Writer) error {
	file, err := r.findPayload(ctx)
	if err != nil {
		return err
	}
	return asDamage(file.Name, r.sink.readPayload(ctx, r.ID(), file.Name, func(payload io.Reader) error {
		return r.scan(io.TeeReader(payload, w), func([]byte, error) bool { return true })
	}))
}
