package sim

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/model"
)

// afterDeletion labels the rows that are sent to a partition once it is deleted.
const afterDeletion = "afterDeletion."

// doomed sends a partition or a part of it, has it deleted, and sends it again.
func (x extractor) doomed(ctx context.Context, c *checker) error {
	e := x.partition
	e.unsure, e.doomed = true, true // The model knows nothing of deletion.
	_, script := model.Fetch(x.roll, "before.", 1, true, 16)
	if err := x.send(ctx, script[:len(script)-x.roll(0, 1)]); err != nil {
		return err
	}
	if err := sched.Sleep(ctx, x.process, x.process.kernel.between(0, 6*time.Second)); err != nil {
		return err
	}
	x.journal.inject(e.String(), "an operator deletes a partition")
	err := x.delete(ctx, c)
	for errors.Is(err, store.ErrUnsound) && sched.Sleep(ctx, x.process, time.Second) == nil {
		err = x.delete(ctx, c)
	}
	if err != nil {
		x.journal.fail("deleting %s: %v", e, err)
		return err
	}
	_, again := model.Fetch(x.roll, afterDeletion, 2, true, 16)
	return x.send(ctx, append(script, again...))
}

// delete takes the steps of sinkworker delete, but never waits for the workers, as if all
// seemed dead.
func (x extractor) delete(ctx context.Context, c *checker) error {
	id, files := x.partition.id, operatorsStore{c.store, c}
	s := sink.NewSite(files, sink.Options{Scheduler: x.process})
	if err := s.Endings().BeginDeletion(ctx, id); err != nil {
		return err
	}
	if _, err := ledger.NewWriter(files, x.process).Append(ctx, []ledger.Entry{{Action: ledger.Deleted, ID: id}}); err != nil {
		return err
	}
	if err := s.Endings().Delete(ctx, id); err != nil {
		return err
	}
	if err := x.send(ctx, []model.Message{model.AbortAt(events.MaxNumber)}); err != nil {
		return err
	}
	parked, err := parking.Open(ctx, files, id)
	if err != nil {
		return err
	}
	if err := parked.Delete(ctx); err != nil {
		return err
	}
	if err := s.RemoveDeleted(ctx, id); err != nil {
		return err
	}
	c.server.events.add(events.NewDeleted(events.Deleted{ID: id}, x.process.Now()), c.server.now())
	return s.Endings().EndDeletion(ctx, id)
}

// operatorsStore fails only with the disk, and shows the checker what is added to the ledger.
type operatorsStore struct {
	*memory.Store
	checker *checker
}

func (s operatorsStore) Create(ctx context.Context, name string, body store.Body) error {
	content, err := body.ReadAll()
	if err == nil {
		err = s.Store.Create(ctx, name, body)
	}
	if err == nil && strings.HasPrefix(name, ledger.Dir) {
		s.checker.extendedLedger(name, content)
	}
	return err
}
