package loaders

import (
	"context"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file erases partitions from what loaders have set aside, since a reason may quote their rows.

// DropErased removes the entries about the finalized and rejected events of erased partitions,
// which must still be in the stream.
func DropErased(ctx context.Context, b *broker.Broker, erased func(partition.ID) bool) error {
	for entry, err := range advisories(ctx, b, "*", 1) {
		if err == nil {
			err = entry.dropIfErased(ctx, b, erased)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a advisory) dropIfErased(ctx context.Context, b *broker.Broker, erased func(partition.ID) bool) error {
	about, _, err := a.explain(ctx, b)
	if err != nil || about.id != (partition.ID{}) && !erased(about.id) {
		return err
	}
	switch event, err := a.event(ctx, b); {
	case err != nil:
		return err
	case event.Finalized != nil && event.Finalized.ID == about.id, about == name{} && event.Rejected != nil && erased(event.Rejected.AsMeant()):
		return removeAdvisory(ctx, b, a.at)
	}
	return nil
}

// EraseReasons takes the reason from each entry that is not known to be about another partition.
// The entry stays, since a loader may still need it: it can be about the deletion itself.
func EraseReasons(ctx context.Context, b *broker.Broker, erased func(partition.ID) bool) error {
	for entry, err := range advisories(ctx, b, "*", 1) {
		if err == nil {
			err = entry.eraseReason(ctx, b, erased)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a advisory) eraseReason(ctx context.Context, b *broker.Broker, erased func(partition.ID) bool) error {
	const noCause = "its reason was erased, since it may have quoted a deleted partition"
	about, cause, err := a.explain(ctx, b)
	if err != nil || cause == "" || cause == noCause || a.byStream() || about.id != (partition.ID{}) && !erased(about.id) {
		return err
	}
	if about == (name{}) { // So is the entry of a rejection, which cannot be sent again.
		if event, err := a.event(ctx, b); err != nil || event.Rejected != nil && !erased(event.Rejected.AsMeant()) {
			return err
		}
	}
	// The copy comes first, so that no failure loses the entry.
	a.Reason = about.before(noCause)
	if err := putAdvisory(ctx, b, a); err != nil {
		return fmt.Errorf("a reason of the loader %s remains, since its entry could not be written anew: %w; if the stream is full, "+
			"raise its limit, or make room with `sinkworker loaders retry` or `sinkworker loaders rm NAME --set-aside`", a.loader, err)
	}
	return removeAdvisory(ctx, b, a.at)
}
