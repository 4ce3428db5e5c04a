package sink

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Files describes a partition's files for programs outside this one.
type Files struct {
	PayloadURI, MetadataURI string
	// PayloadSHA256 and PayloadBytes are of the uncompressed payload.
	PayloadSHA256 string
	PayloadBytes  int64
}

// Files describes the partition's files, or returns ErrDamaged if the payload is
// missing or has the wrong size. That takes a listing, unless the reader comes from
// Finalize. It reads and checks the payload only if the listing and the metadata do not suffice.
func (r *PartitionReader) Files(ctx context.Context) (Files, error) {
	payload := File{Name: r.record.Payload}
	var err error
	if !r.justFinalized {
		if payload, err = r.findPayload(ctx); err != nil {
			return Files{}, err
		}
	}
	id := r.ID()
	folder := id.Prefix()
	files := Files{
		PayloadURI:  r.sink.store.URI(folder + payload.Name),
		MetadataURI: r.sink.store.URI(folder + partition.MetadataFile),
	}
	if r.justFinalized || r.describes(payload) {
		files.PayloadSHA256, files.PayloadBytes = r.meta.PayloadSHA256, *r.meta.PayloadBytes
		return files, nil
	}
	found, err := r.sink.measure(ctx, id, payload.Name)
	if err != nil {
		return Files{}, asDamage(payload.Name, err)
	}
	files.PayloadSHA256, files.PayloadBytes = found.digest, found.size
	return files, r.checkPayload(found)
}

// Describe returns the data of the partition's finalized event. Its errors are those of Files.
func (r *PartitionReader) Describe(ctx context.Context) (events.Finalized, error) {
	files, err := r.Files(ctx)
	return events.Finalized{
		ID: r.ID(), Attempt: r.Attempt(), Path: r.ID().Path(),
		RecordCount: r.Metadata().RecordCount, Metadata: r.MetadataObject(),
		PayloadBytes: files.PayloadBytes, PayloadSHA256: files.PayloadSHA256,
		PayloadURI: files.PayloadURI, MetadataURI: files.MetadataURI, MetadataSHA256: r.MetadataSHA256(),
	}, err
}

// MetadataSHA256 returns the digest of metadata.json as it is stored.
func (r *PartitionReader) MetadataSHA256() string {
	sum := sha256.Sum256(r.file)
	return hex.EncodeToString(sum[:])
}

// describes reports whether the metadata has a digest and a size, and agrees with the
// payload's size in a listing.
func (r *PartitionReader) describes(payload File) bool {
	switch {
	case r.meta.PayloadSHA256 == "" || r.meta.PayloadBytes == nil:
		return false
	case payload.Name == partition.PayloadFile:
		return payload.Size == *r.meta.PayloadBytes
	default:
		return payload.Size > 0 && payload.Size == r.record.CompressedBytes
	}
}

// checkPayload compares the uncompressed payload with what the metadata says of it.
func (r *PartitionReader) checkPayload(found measured) error {
	switch {
	case found.rows != r.meta.RecordCount:
		return fmt.Errorf("%w: the payload has %d rows, and record_count is %d", ErrDamaged, found.rows, r.meta.RecordCount)
	case r.meta.PayloadBytes != nil && found.size != *r.meta.PayloadBytes:
		return fmt.Errorf("%w: the payload has %d bytes, and payload_bytes is %d", ErrDamaged, found.size, *r.meta.PayloadBytes)
	case r.meta.PayloadSHA256 != "" && found.digest != r.meta.PayloadSHA256:
		return fmt.Errorf("%w: the payload's SHA-256 is %s, and payload_sha256 is %s", ErrDamaged, found.digest, r.meta.PayloadSHA256)
	}
	return nil
}

// findPayload returns the payload that the metadata names or, failing that, any.
func (r *PartitionReader) findPayload(ctx context.Context) (File, error) {
	folder, err := r.sink.listFolder(ctx, r.ID())
	if err != nil {
		return File{}, err
	}
	if i := slices.IndexFunc(folder.Files, func(file File) bool { return file.Name == r.record.Payload }); i >= 0 {
		return folder.Files[i], nil
	}
	if payload, found := folder.Payload(); found {
		return payload, nil
	}
	return File{}, fmt.Errorf("%w: %s is missing", ErrDamaged, partition.PayloadFile)
}
