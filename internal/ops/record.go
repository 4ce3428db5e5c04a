package ops

import (
	"context"
	"iter"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Recording yields the folders of a walk, each after it has tried to add it to the ledger. An event that
// came first would have a worker record the partition as of now. It tells report how each batch went,
// and after a failure only walks.
func Recording(ctx context.Context, s *sink.Site, walk iter.Seq2[sink.Folder, error], report func(ledger.Filled, error)) iter.Seq2[sink.Folder, error] {
	const batch = 8192 // It fills one file of the ledger.
	writer := ledger.NewWriter(s.Store, sched.System{})
	var failed bool
	return iterate.Flatten(iterate.OneByOne(iterate.Batches(walk, batch), func(folders []sink.Folder) ([]sink.Folder, error) {
		if !failed {
			filled, err := writer.Fill(ctx, s, iterate.Each(folders))
			failed = err != nil
			report(filled, err)
		}
		return folders, ctx.Err()
	}))
}
