package sink

import (
	"context"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file is what dead letters need of the sink.

// Store returns the store, for files under store.PrivateDir that are not the sink's.
func (s *RawSink) Store() store.Store { return s.store }

// LastAbort returns the position of a partition's latest abort, or 0. An abort may be
// forgotten once the partition is finalized.
func (s *RawSink) LastAbort(ctx context.Context, id partition.ID) (uint64, error) {
	var last uint64
	// An abort is remembered before it leaves the staging, so this order cannot miss it.
	for _, dir := range []string{stagingDir(id), abortsDir(id)} {
		files, err := s.listFiles(ctx, dir)
		if err != nil {
			return 0, err
		}
		st, err := parseStaging(files)
		if err != nil {
			return 0, err
		}
		last = max(last, st.aborted)
	}
	return last, nil
}
