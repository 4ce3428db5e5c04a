package endings

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file writes and reads deletions. Those of one run that are made together share a list.

// list is what the name of such a file says. Its range of customers spares a question about one
// partition the reading of the others.
type list struct{ firstCustomer, lastCustomer, digest, suffix string }

const deletedSuffix, prunedSuffix = "deleted", "pruned"

var listName = regexp.MustCompile(`^` + Root + `/deletions/([^/]+)/(\w+)\.(\w+)\.([0-9a-f]{32})\.(deleted|pruned)$`)

func parseList(file store.File) (Ending, bool) {
	match := listName.FindStringSubmatch(file.Name)
	if match == nil {
		return Ending{}, false
	}
	return Ending{
		ID: partition.ID{RunID: partition.RunID(match[1])}, Kind: Deletion, Position: lastPosition, Time: file.Modified,
		file: file.Name, list: &list{match[2], match[3], match[4], match[5]},
	}, true
}

func (l list) mayHold(sel partition.Selector) bool {
	customer := sel[partition.CustomerID]
	return customer == "" || l.firstCustomer <= customer && customer <= l.lastCustomer
}

// Delete keeps every later writer from the partitions, for good. It removes no file.
func (t *Tree) Delete(ctx context.Context, ids ...partition.ID) error {
	return t.addDeletions(ctx, ids, deletedSuffix)
}

// Prune is Delete for superseded partitions. They are far too many to be Watched, and are
// finalized, so that only a worker which has been frozen since before that can still be writing.
func (t *Tree) Prune(ctx context.Context, ids ...partition.ID) error {
	return t.addDeletions(ctx, ids, prunedSuffix)
}

func (t *Tree) addDeletions(ctx context.Context, ids []partition.ID, suffix string) error {
	byRun := map[partition.RunID][]partition.ID{}
	for _, id := range ids {
		byRun[id.RunID] = append(byRun[id.RunID], id)
	}
	const atOnce = 16
	places := sched.NewLimiter(t.scheduler, atOnce)
	runs, running := sched.NewGroup(ctx, t.scheduler)
	for _, run := range slices.Sorted(maps.Keys(byRun)) {
		if places.Acquire(running) != nil {
			break
		}
		runs.Go(func() error {
			defer places.Release()
			return t.addOfRun(running, byRun[run], suffix)
		})
	}
	return cmp.Or(runs.Wait(), ctx.Err())
}

// addOfRun gives a lone deletion a file of its own, whose name says all and cannot be damaged.
func (t *Tree) addOfRun(ctx context.Context, ids []partition.ID, suffix string) error {
	first := Ending{ID: ids[0], Kind: Deletion, Position: lastPosition}
	if len(ids) == 1 {
		return t.add(ctx, first)
	}
	content, err := encodeLines(ids)
	if err == nil && suffix != prunedSuffix {
		err = t.watch(ctx, first)
	}
	if err != nil {
		return err
	}
	byCustomer := func(a, b partition.ID) int { return strings.Compare(a.CustomerID, b.CustomerID) }
	name := fmt.Sprintf("%s/%s/%s.%s.%s.%s", Deletion.root(), first.ID.RunID,
		slices.MinFunc(ids, byCustomer).CustomerID, slices.MaxFunc(ids, byCustomer).CustomerID, digest(content), suffix)
	return store.CreateOnce(ctx, t.store, name, content)
}

// readLists puts in place of each list its deletions of the partitions that sel picks.
func (t *Tree) readLists(ctx context.Context, sel partition.Selector, found iter.Seq2[Ending, error]) iter.Seq2[Ending, error] {
	return func(yield func(Ending, error) bool) {
		for e, err := range found {
			ids := []partition.ID{e.ID}
			if e.IsList() {
				if ids, err = t.readList(ctx, e, sel); err != nil {
					ids = []partition.ID{{}}
				}
			}
			for _, id := range ids {
				if e.ID, e.list = id, nil; !yield(e, err) || endsListing(err) {
					return
				}
			}
		}
	}
}

func (t *Tree) readList(ctx context.Context, e Ending, sel partition.Selector) ([]partition.ID, error) {
	content, err := store.ReadFile(ctx, t.store, e.file)
	if err != nil {
		return nil, err
	}
	if digest(content) != e.list.digest {
		return nil, fmt.Errorf("the deletions in %s %w, since it is damaged; restore it, or remove it and run sinkworker delete on its partitions again, which `ledger ls` names",
			t.store.URI(e.file), store.ErrUnreadable)
	}
	return decodeLines(content, sel), nil
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:16])
}

// encodeLines gives each partition a line with its FlatPath.
func encodeLines(ids []partition.ID) (content []byte, err error) {
	for _, id := range ids {
		if err := id.Validate(); err != nil {
			return nil, err
		}
		content = append(append(content, id.FlatPath()...), '\n')
	}
	return content, nil
}

// decodeLines returns the partitions that sel picks, and passes over lines that name none.
func decodeLines(content []byte, sel partition.Selector) (ids []partition.ID) {
	prefix := []byte(sel.FlatDir())
	for line := range bytes.Lines(content) {
		if !bytes.HasPrefix(line, prefix) {
			continue
		}
		if id, ok := partition.ParseFlatPath(string(bytes.TrimSuffix(line, []byte{'\n'}))); ok && sel.Matches(id) {
			ids = append(ids, id)
		}
	}
	return ids
}
