package admin

import (
	"context"
	"fmt"
	"iter"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Soundness is the verdict on a folder of the store.
type Soundness string

// The verdicts. A payload without metadata is Unfinished, which is no damage.
const (
	Sound      Soundness = "ok"
	Damaged    Soundness = "damaged"
	Unfinished Soundness = "unfinished"
)

// Finding is the result of verifying one folder.
type Finding struct {
	Path     string    `json:"path"`
	Status   Soundness `json:"status"`
	Problems []string  `json:"problems,omitempty"`
}

// Verify reads each partition that sel picks whole. If sel is only a prefix, it also
// reports the folders below that which are no partition's.
func Verify(ctx context.Context, s *sink.RawSink, sel partition.Selection) iter.Seq2[Finding, error] {
	return overlap(ctx, Walk(ctx, s, sel), func(ctx context.Context, folder sink.Folder) (Finding, error) {
		switch problems, err := s.Verify(ctx, folder); {
		case err != nil:
			return Finding{}, fmt.Errorf("%q: %w", folder.Path, err)
		case len(problems) > 0:
			return Finding{folder.Path, Damaged, problems}, nil
		case !folder.Finalized():
			return Finding{Path: folder.Path, Status: Unfinished}, nil
		default:
			return Finding{Path: folder.Path, Status: Sound}, nil
		}
	})
}
