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
// came first would have a worker record the partition as of now. After a failure it only walks. In the
// end it tells report how many it has added, and the failure.
func Recording(ctx context.Context, s *sink.Site, walk iter.Seq2[sink.Folder, error], report func(added int, failure error)) iter.Seq2[sink.Folder, error] {
	const batch = 2048 // Each becomes a file of the ledger, while the next is listed.
	return func(yield func(sink.Folder, error) bool) {
		writer := ledger.NewWriter(s.Store, sched.System{})
		var added int
		var failure error
		batches := iterate.Ahead(ctx, func(context.Context) iter.Seq2[[]sink.Folder, error] { return iterate.Batches(walk, batch) })
		iterate.Flatten(iterate.OneByOne(batches, func(folders []sink.Folder) ([]sink.Folder, error) {
			if failure == nil {
				var filled ledger.Filled
				filled, failure = writer.Fill(ctx, s, iterate.Each(folders))
				added += filled.Recorded
			}
			return folders, ctx.Err()
		}))(yield)
		report(added, failure)
	}
}
