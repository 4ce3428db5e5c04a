package sink

import (
	"context"
	"errors"
	"hash/fnv"
	"strings"
	"sync/atomic"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// stagedSet holds the partitions that may have staged files or a remembered abort. It is a
// fixed number of bits that partitions share by their hashes, so it can wrongly have one, which
// costs a listing, but cannot lose one.
type stagedSet [1 << 14]atomic.Uint64

// bit takes a folderName. It ignores case, as the store may.
func (s *stagedSet) bit(folder string) (word *atomic.Uint64, mask uint64) {
	hash := fnv.New64a()
	hash.Write([]byte(strings.ToLower(folder)))
	sum := hash.Sum64()
	return &s[sum/64%uint64(len(s))], 1 << (sum % 64)
}

func (s *stagedSet) add(folder string) {
	word, mask := s.bit(folder)
	word.Or(mask)
}

// Survey lists all of staging, after which MayBeStaged knows what was there.
func (s *RawSink) Survey(ctx context.Context) error {
	// An abort is remembered before it leaves the staging, so this order cannot miss it.
	for _, root := range []string{stagingRoot, abortsRoot} {
		for file, err := range s.store.List(ctx, root) {
			// A partition's folder that cannot be listed counts as staged. Any higher one ends the survey.
			levels := strings.Split(strings.TrimPrefix(file.Name, root), "/")
			if len(levels) > 2 && (err == nil || errors.Is(err, ErrUnreadable)) {
				s.staged.add(levels[1] + "/" + levels[2])
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// NoteStaged tells MayBeStaged of a partition that someone else may stage or delete.
func (s *RawSink) NoteStaged(id partition.ID) { s.staged.add(folderName(id)) }

// MayBeStaged is true of every partition that this sink has staged, aborted, or seen to be
// either, and of few others. It makes no request.
func (s *RawSink) MayBeStaged(id partition.ID) bool {
	word, mask := s.staged.bit(folderName(id))
	return word.Load()&mask != 0
}
