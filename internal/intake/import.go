package intake

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
)

// ImportStatus is what Import did with a folder.
type ImportStatus string

// The statuses. All but the first three come with a problem.
const (
	ImportSent ImportStatus = "imported"
	// ImportPresent means that the store has the partition already, with the same rows and provenance.
	ImportPresent ImportStatus = "present"
	// ImportDeleted means that it was deleted from the store, and so stays out.
	ImportDeleted    ImportStatus = "deleted"
	ImportDamaged    ImportStatus = "damaged"
	ImportUnfinished ImportStatus = "unfinished"
	// ImportRefused means that the store has other rows or provenance, or that the partition was rejected.
	ImportRefused ImportStatus = "refused"
)

// Imported is a folder, and what was done with it.
type Imported struct {
	Path    string       `json:"path"`
	Status  ImportStatus `json:"status"`
	Problem string       `json:"problem,omitempty"`
}

// ImportRequest says what to import.
type ImportRequest struct {
	// Dir is the root of a tree in the contract's layout.
	Dir       string
	Selection partition.Selection
	// Unconfirmed means that the store may not be the workers', so what it has is sent all the same.
	Unconfirmed bool
	Client      *client.Client
	// Timeout limits each wait for the broker or a verdict, unless it is 0.
	Timeout time.Duration
}

// Import sends each finalized partition of a folder that s lacks, several at a time. It
// reads a partition whole before it sends any of it, and goes on past those with a problem.
func Import(ctx context.Context, s *sink.Site, req ImportRequest) iter.Seq2[Imported, error] {
	return func(yield func(Imported, error) bool) {
		source, sel, err := openImport(ctx, s, req)
		if err != nil {
			yield(Imported{}, err)
			return
		}
		folders := iterate.Only(query.Sightings(ctx, source, sel), func(f query.Sighting) bool {
			return f.Problem != nil || slices.ContainsFunc(f.Files, query.IsPartitionFile)
		})
		readers := make(chan struct{}, iterate.Overlapping)
		stored := iterate.OverlapBy(ctx, importsAtOnce, folders, func(ctx context.Context, f query.Sighting) (Imported, error) {
			readers <- struct{}{}
			one := importing{req, sync.OnceFunc(func() { <-readers })}
			defer one.doneReading()
			return one.run(ctx, s, f)
		})
		staged := iterate.OneByOne(query.ListUnfinished(ctx, source, sel), func(u sink.Staged) (Imported, error) {
			return Imported{u.ID.Path(), ImportUnfinished, "it has only staged rows"}, nil
		})
		iterate.Concat(stored, staged)(yield)
	}
}

func openImport(ctx context.Context, s *sink.Site, req ImportRequest) (*sink.Site, partition.Selection, error) {
	files, err := filesystem.Open(req.Dir)
	if err != nil {
		return nil, req.Selection, err
	}
	source := sink.NewSite(files, sink.Options{})
	if source.URI() == s.URI() {
		return nil, req.Selection, fmt.Errorf("%s is the store itself, whose partitions never change; import it into another store, or run `sinkworker announce` to give them events", req.Dir)
	}
	sel, err := query.System{Sink: source}.Latest(ctx, req.Selection)
	return source, sel, err
}

// Few partitions are read at once, which takes memory. Many wait for the broker and for their
// verdicts, so that they share syncs, and each of those holds at most heldWhileWaiting bytes of rows.
// It also holds several copies of its metadata, so one with more than smallMetadata keeps its turn to read.
const (
	importsAtOnce    = 512
	heldWhileWaiting = 32 << 10
	smallMetadata    = 16 << 10
)

// importing is the import of one folder.
type importing struct {
	ImportRequest
	// doneReading lets the next be read.
	doneReading func()
}

func (im importing) run(ctx context.Context, s *sink.Site, f query.Sighting) (Imported, error) {
	switch _, badPath := partition.ParsePath(f.Path); {
	case f.Problem != nil && !errors.Is(f.Problem, query.ErrMisnamed):
		return Imported{f.Path, ImportDamaged, f.Problem.Error()}, nil
	case badPath != nil && hasCustomerElsewhere(f.Path):
		return Imported{f.Path, ImportDamaged, "it is not where the layout has a partition; name the folder that directly holds SOURCE/customer_id=ID/"}, nil
	case badPath != nil:
		return Imported{f.Path, ImportDamaged, fmt.Sprintf("it is not where the layout has a partition: %v", badPath)}, nil
	case !f.Finalized():
		return Imported{f.Path, ImportUnfinished, "it has no " + partition.MetadataFile}, nil
	}
	p, damage := openForeign(im.Dir, f.ID)
	if damage != nil {
		return Imported{f.Path, ImportDamaged, damage.Error()}, nil
	}
	if im.Unconfirmed {
		return im.sendFolder(ctx, f.Path, p)
	}
	if deleted, err := s.IsDeleted(ctx, f.ID); deleted || err != nil {
		return Imported{Path: f.Path, Status: ImportDeleted}, err
	}
	stored, err := s.OpenPartition(ctx, f.ID)
	switch {
	case err == nil:
		return compareImported(ctx, stored, p)
	case errors.Is(err, sink.ErrDamaged):
		return Imported{f.Path, ImportRefused, "the store has it, but " + err.Error()}, nil
	case !errors.Is(err, sink.ErrNotFound):
		return Imported{}, err
	}
	return im.sendFolder(ctx, f.Path, p)
}

// hasCustomerElsewhere reports whether a path begins above or below the source's folder.
func hasCustomerElsewhere(path string) bool {
	before, _, found := strings.Cut("/"+path, "/"+partition.CustomerID.String()+"=")
	return found && strings.Count(before, "/") != 1
}

func (im importing) sendFolder(ctx context.Context, folder string, p foreign) (Imported, error) {
	refusal, err := im.send(ctx, p)
	switch rejected, _ := errors.AsType[*client.RejectedError](refusal); {
	case errors.Is(err, client.ErrNoVerdict) && errors.Is(err, errTimeout):
		return Imported{}, fmt.Errorf("%w: %s: %w; see `sinkworker status`", errTimeout, folder, client.ErrNoVerdict)
	case err != nil:
		return Imported{}, fmt.Errorf("%s: %w", folder, err)
	case rejected != nil && rejected.Reason == client.Deleted:
		return Imported{Path: folder, Status: ImportDeleted}, nil
	case refusal != nil:
		return Imported{folder, ImportRefused, refusal.Error()}, nil
	default:
		return Imported{Path: folder, Status: ImportSent}, nil
	}
}

// send returns once the partition is finalized, or with a refusal that is the partition's own,
// or with an error that would stop the others too.
func (im importing) send(ctx context.Context, p foreign) (refusal, err error) {
	if p.Metadata.ExtractedAt, refusal = asExtractedAt(p.Metadata.ExtractedAt); refusal != nil {
		return refusal, nil
	}
	attempt, err := Begin(ctx, im.Client, p.Metadata.ID, im.Timeout)
	if err != nil {
		return nil, err
	}
	if err = attempt.write(ctx, p.Rows()); err == nil && *p.Metadata.PayloadBytes > heldWhileWaiting {
		err = attempt.Flush(ctx)
	}
	if p.metadataSize <= smallMetadata {
		im.doneReading()
	}
	if err == nil {
		_, err = attempt.Finalize(ctx, p.Metadata)
	}
	if err != nil && !errors.Is(err, client.ErrNoVerdict) {
		_ = attempt.Abort(ctx, err) // The next attempt replaces any rows that stay.
	}
	if errors.As(err, new(*client.RejectedError)) || errors.Is(err, client.ErrTooLarge) {
		return err, nil
	}
	return nil, err
}

// compareImported reads the stored rows only if their digest does not settle it.
func compareImported(ctx context.Context, stored *sink.PartitionReader, p foreign) (Imported, error) {
	folder := p.Metadata.ID.Path()
	digest := stored.Metadata().PayloadSHA256
	if digest != p.Metadata.PayloadSHA256 {
		_, measured, err := measureRows(iterate.OneByOne(stored.Rows(ctx), jsonl.ParseRows))
		digest = measured.digest
		if errors.Is(err, sink.ErrDamaged) {
			return Imported{folder, ImportRefused, "the store has it, but " + err.Error()}, nil
		} else if err != nil {
			return Imported{}, err
		}
	}
	if digest != p.Metadata.PayloadSHA256 {
		return Imported{folder, ImportRefused, "the store has it with other rows, and it cannot change"}, nil
	}
	if other := partition.Difference(partition.ProvenanceOf(stored.Metadata()), partition.ProvenanceOf(p.Metadata)); other != "" {
		return Imported{folder, ImportRefused, "the store has it with " + other + ", and it cannot change"}, nil
	}
	return Imported{Path: folder, Status: ImportPresent}, nil
}
