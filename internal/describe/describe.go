// Package describe turns a stored partition into the data of its event. It joins the
// sink and the events, which know nothing of each other, for workers and operators alike.
package describe

import (
	"context"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Finalized returns the data of a partition's finalized event.
func Finalized(ctx context.Context, reader *sink.PartitionReader) (events.Finalized, error) {
	files, err := reader.Files(ctx)
	return events.Finalized{
		ID: reader.ID(), Attempt: reader.Attempt(), Path: reader.ID().Path(),
		RecordCount: reader.Metadata().RecordCount, Metadata: reader.MetadataObject(),
		PayloadBytes: files.PayloadBytes, PayloadSHA256: files.PayloadSHA256,
		PayloadURI: files.PayloadURI, MetadataURI: files.MetadataURI, MetadataSHA256: reader.MetadataSHA256(),
	}, err
}
