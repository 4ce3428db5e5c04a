package ledger

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// A writer folds the tail into the index once it has this many files or entries, which
// bounds what a reader fetches and holds. A view stops at four times as much.
const foldFiles, foldEntries = 16, 8192

// View is the ledger at one moment: the newest catalog, and the tail of files after it.
// It never changes, and is safe for concurrent use.
type View struct {
	store   store.Store
	catalog catalog
	// indexed is the catalog as it was listed, and tail the files after it.
	indexed numbered
	tail    []tailFile
	// recent has the tail's entries.
	recent []row
	tip    tip
	// behind means that the chain goes on after tip, since the index is being rebuilt.
	behind bool
	// tolerant means that the chain stands in for a damaged file of the index. Otherwise that is ErrIndex.
	tolerant bool
}

type tailFile struct {
	listed numbered
	// link is without its entries.
	link Link
}

// Open returns the ledger as it is now. A store without one has an empty View. It reads
// the chain in place of a damaged file of the index.
func Open(ctx context.Context, s store.Store) (*View, error) {
	return (&View{store: s, tolerant: true}).Refresh(ctx)
}

// OpenStrictly is Open for a check of the index, whose damage is then ErrIndex.
func OpenStrictly(ctx context.Context, s store.Store) (*View, error) {
	return (&View{store: s}).Refresh(ctx)
}

// Refresh is Open, but does not read again what v has read.
func (v *View) Refresh(ctx context.Context) (*View, error) {
	next, err := v.withNewestCatalog(ctx)
	if err != nil {
		return nil, err
	}
	files, err := listAfter(ctx, v.store, next.catalog.Through.Number)
	if err != nil {
		return nil, err
	}
	if len(files) < len(next.tail) || !slices.EqualFunc(next.tail, files[:len(next.tail)], tailFile.is) {
		// The store was restored from a backup, or tampered with.
		next.tail, next.recent, next.tip = nil, nil, next.catalog.Through
	}
	next.behind = false
	for _, listed := range files[len(next.tail):] {
		if len(next.tail) >= 4*foldFiles || len(next.recent) >= 4*foldEntries {
			next.behind = true
			break
		}
		f, err := readFile(ctx, v.store, listed.number)
		if err != nil {
			return nil, err
		}
		if err := next.extend(listed, f); err != nil {
			return nil, err
		}
	}
	return &next, nil
}

func (t tailFile) is(listed numbered) bool { return t.listed.same(listed) }

func (n numbered) same(other numbered) bool {
	return n.number == other.number && n.Size == other.Size && n.Modified.Equal(other.Modified)
}

// withNewestCatalog returns a copy of v if its catalog is still the newest, and otherwise
// a view of the newest without a tail.
func (v *View) withNewestCatalog(ctx context.Context) (View, error) {
	catalogs, err := listNumbered(ctx, v.store, catalogsDir, catalogName)
	if err != nil {
		return View{}, err
	}
	unindexed := View{store: v.store, tolerant: v.tolerant}
	next := unindexed
	if len(catalogs) > 0 {
		next.indexed = catalogs[len(catalogs)-1]
	}
	if next.indexed.same(v.indexed) {
		return *v, nil
	}
	if len(catalogs) > 0 {
		next.catalog, err = readCatalog(ctx, v.store, next.indexed.number)
		next.tip = next.catalog.Through
	}
	if errors.Is(err, store.ErrNotFound) || v.tolerant && errors.Is(err, ErrIndex) {
		return unindexed, nil // The index is being dropped, or a writer will drop it.
	}
	return next, err
}

// extend adds the chain's next file to a view that no one else has yet.
func (v *View) extend(listed numbered, f File) error {
	rows, err := rowsOf(f.Entries, f.Runs)
	if err != nil {
		return err
	}
	f.Entries, f.Runs = nil, nil
	joined := link(File{Number: v.tip.Number, SHA256: v.tip.SHA256}, f)
	v.tail = append(slices.Clip(v.tail), tailFile{listed, joined})
	v.recent = merge(v.recent, rows)
	v.tip = tip{f.Number, f.SHA256, f.header.Written, f.header.progress}
	if v.damage() != nil {
		v.startOver()
	}
	return nil
}

// damage returns what is wrong with the first damaged file of the tail, if it has one.
func (v *View) damage() error {
	for _, t := range v.tail {
		if err := cmp.Or(t.link.Damage, t.link.Break); err != nil {
			return fmt.Errorf("%s: %w", t.link.Name(), err)
		}
	}
	return nil
}

// startOver forgets how far the chain has got, since entries may have been lost with a damaged
// file. The view is then not Complete, and a recorder goes through the events and the store again.
func (v *View) startOver() { v.tip.Events = position{} }

// Complete reports whether the view has every partition of the store, as far as workers
// can know, apart from those whose events come after LastEvent. It is false until a new
// ledger has taken in what was there before it, and likewise after events or entries were lost.
func (v *View) Complete() bool {
	return !v.behind && !v.tip.Events.Created.IsZero() && v.tip.Scan.Since == 0
}

// HasLostEntries reports whether a file is damaged, and workers have yet to record its entries again.
func (v *View) HasLostEntries() bool { return v.damage() != nil && !v.Complete() }

// Whole reports whether the view has every entry of the chain. It has not while the index
// is being rebuilt.
func (v *View) Whole() bool { return !v.behind }

// Small reports whether the ledger has no more than some thousands of partitions.
func (v *View) Small() bool { return len(v.catalog.Pages) <= 1 && len(v.recent) <= maxPageRows }

// Last returns the number of the last file that the view has.
func (v *View) Last() uint64 { return v.tip.Number }

// Indexed returns the number of the last file that the view knows only through the index.
func (v *View) Indexed() uint64 { return v.catalog.Through.Number }

// Tail returns the files after Indexed, without their entries.
func (v *View) Tail() []Link {
	links := make([]Link, len(v.tail))
	for i, t := range v.tail {
		links[i] = t.link
	}
	return links
}

// section is a page, and the rows of the tail that belong in it. With no pages there is
// one section, whose page has no name.
type section struct {
	page   page
	recent []row
}

func (v *View) sections() []section {
	pages, recent := v.catalog.Pages, v.recent
	if len(pages) == 0 && len(recent) > 0 {
		return []section{{recent: recent}}
	}
	sections := make([]section, len(pages))
	for i, p := range slices.Backward(pages) {
		from := 0
		if i > 0 {
			from, _ = search(recent, p.First)
		}
		sections[i], recent = section{p, recent[from:]}, recent[:from]
	}
	return sections
}

// pageMayHold reports whether the section's page can have a key from first to last.
func (sec section) pageMayHold(first, last string) bool {
	return sec.page.Name != "" && sec.page.First <= last && first <= sec.page.Last
}

// read returns rows that are good until buffer is used again.
func (v *View) read(ctx context.Context, sec section, buffer *bytes.Buffer) ([]row, error) {
	if sec.page.Name == "" {
		return sec.recent, nil
	}
	rows, err := v.readPage(ctx, sec.page, buffer)
	return merge(rows, sec.recent), err
}
