package loaders

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// Recipient is the one loader that events are sent to.
type Recipient struct {
	Name string
	// Note, if set, is told what the operator should know on the way.
	Note func(string)
}

// line carries an operator's events to one loader, at a pace that pushes out none that any has pending.
type line struct {
	broker *broker.Broker
	to     Recipient
	loader Consumer
	room   room
	// patience is how long it waits for room, or 0 for no limit.
	patience time.Duration
	// awaited is the last loader that was said to hold up the room.
	awaited string
}

func openLine(ctx context.Context, b *broker.Broker, to Recipient, patience time.Duration) (_ *line, err error) {
	l := &line{broker: b, to: to, patience: patience}
	_, _ = Check(ctx, b) // A worker, if there is one, first gives the loader its subject and tidies its entries.
	if l.loader, err = Find(ctx, b, to.Name); err == nil && !l.loader.direct() {
		l.note("%s has no subject of its own, so other loaders may hear these events as repeats.", to.Name)
	}
	return l, err
}

func (l *line) send(ctx context.Context, all []events.Event) error {
	for len(all) > 0 {
		if err := l.awaitRoom(ctx); err != nil {
			return err
		}
		n := slices.IndexFunc(all, func(event events.Event) bool { return !l.room.take(event) })
		if n < 0 {
			n = len(all)
		}
		if err := l.broker.Resend(ctx, l.loader.recipient(), all[:n]); err != nil {
			return err
		}
		all = all[n:]
	}
	return nil
}

func (l *line) awaitRoom(ctx context.Context) error {
	for began := time.Now(); !l.room.left(); {
		slowest, err := l.measure(ctx)
		switch {
		case err != nil || l.room.left():
			return err
		case l.patience > 0 && time.Since(began) > l.patience:
			return fmt.Errorf("%s is full of events that %s has pending; run this again once it has caught up", broker.EventsStream, slowest)
		case slowest != l.awaited:
			l.awaited = slowest
			l.note("%s is full of events that %s has pending; waiting for it to catch up.", broker.EventsStream, slowest)
		}
		if err := sched.Sleep(ctx, sched.System{}, 200*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// measure sets the room, and names the loader that has the oldest pending event.
func (l *line) measure(ctx context.Context) (slowest string, _ error) {
	loaders, err := consumers(ctx, l.broker)
	if err != nil {
		return "", err
	}
	needed := uint64(broker.End)
	for _, loader := range loaders {
		if oldest, err := loader.oldestPending(ctx, l.broker); err != nil {
			return "", err
		} else if oldest.Sequence > 0 && oldest.Sequence < needed {
			needed, slowest = oldest.Sequence, loader.Name
		}
	}
	stream, err := l.broker.EventStream(ctx)
	l.room = roomIn(stream, needed)
	return slowest, err
}

func (l *line) note(format string, args ...any) {
	if l.to.Note != nil {
		l.to.Note(fmt.Sprintf(format, args...))
	}
}
